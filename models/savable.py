"""The `save` method of trained models."""

from pathlib import Path
from typing import Any, cast

lazy from .file import save_model


class SavableModel:
    """A base class for a registered model type."""

    def save(self, path: Path | str) -> None:
        """Write the model file `path`, which `load_model` and the daemon read. It replaces an existing file."""
        save_model(cast(Any, self), path)
