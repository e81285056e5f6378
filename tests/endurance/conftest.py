import pytest

pytest.register_assert_rewrite("endurance.rig")
