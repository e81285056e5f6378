import pytest

pytest.register_assert_rewrite("network.lab", "network.scenarios")
