import numpy as np
import pytest
from harness import ROOT

from pilotd.core.errors import InputError
from pilotd.models.archive import pack_tree, unpack_tree
from pilotd.models.file import load_model, save_model


def test_corrupt_byte_raises_input_error_or_leaves_the_tree_intact():
    archive, error_count = pack_tree({"name": "a", "weights": np.arange(3.0)}), 0
    for offset in range(len(archive)):
        # As a member's compression method, the first three mean deflate, bzip2 and LZMA.
        for value in (8, 12, 14, 255):
            try:
                tree = unpack_tree(archive[:offset] + bytes([value]) + archive[offset + 1 :])
            except InputError as error:
                error_count += "damaged" in str(error)
            else:
                assert (tree["name"], tree["weights"].tolist()) == ("a", [0, 1, 2])
    assert error_count > len(archive)


@pytest.mark.parametrize("name", ["intent.npz", "workload.npz", "operations.npz", "seen.npz"])
def test_resaving_a_stored_model_keeps_every_key_and_value(name, tmp_path):
    stored_path = ROOT / "tests" / "stored" / "v2" / name
    save_model(load_model(stored_path), tmp_path / name)
    saved = unpack_tree((tmp_path / name).read_bytes())
    recipes = [saved["model"].get("recipe", {})] if "model" in saved else [saved.get("recipe", {})]
    for feature in recipes[0].get("features", ()):
        assert not feature.pop("ignore_jitter", False)  # The absent key is now written out.
    np.testing.assert_equal(saved, unpack_tree(stored_path.read_bytes()))
