"""The model file: a model's type, settings and weights, as arrays and JSON."""

from pathlib import Path
from typing import Any, cast

from ..core.atomic_write import write_atomically
from ..core.errors import InputError
from .archive import MAX_BYTES, pack_tree, unpack_tree
from .procedures.model import ProcedureModel
from .registry import MODEL_TYPES, Model, RecognizerFactory, find_type_name

FORMAT = "pilotd-model"
VERSION = 1


def get_type_name(model: RecognizerFactory) -> str | None:
    """Return the name of the model's type, or None if it is not registered."""
    return find_type_name(type(model))


def model_to_tree(model: RecognizerFactory) -> dict[str, Any]:
    """Return the content of the model's file. Raise `InputError` if its type is not registered."""
    if (type_name := get_type_name(model)) is None:
        remedy = "Add it to the entry-point group pilotd.models."
        raise InputError(f"Cannot store {type(model).__name__}: it is not a registered model type. {remedy}")
    return {"format": FORMAT, "version": VERSION, "method": type_name, **cast(Model, model).to_tree()}


def model_from_tree(tree: dict[str, Any]) -> Model:
    """Return the model that `tree` describes. Raise `InputError` if it is invalid or of an unknown type."""
    if tree.get("format") != FORMAT:
        raise InputError(f"It is not a pilotd model: format={tree.get('format')!r} (expected {FORMAT!r}).")
    if (version := tree.get("version")) != VERSION:
        raise InputError(f"It has version={version} (expected {VERSION}), and needs a newer pilotd.")
    if (type_name := str(tree.get("method"))) not in MODEL_TYPES.loaders:
        detail = f"method={type_name!r} (expected one of {', '.join(MODEL_TYPES.loaders)})"
        raise InputError(f"It has {detail}, and needs a newer pilotd or the package that adds the type.")
    model_type = MODEL_TYPES.load(type_name)
    try:
        return model_type.from_tree(tree)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"Its contents are inconsistent ({error}).") from None


def save_model(model: Model, path: Path | str) -> None:
    """Replace `path` atomically, so that a daemon never reads a partial file."""
    with write_atomically(Path(path).expanduser(), 0o666) as temporary_path:
        temporary_path.write_bytes(pack_tree(model_to_tree(model)))


def load_model(path: Path | str) -> Model:
    """Read a model file, or a procedure file if `path` ends in `.toml`."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".toml":
        return ProcedureModel.read_toml_file(path)
    remedy = "Give a file written by `pilotd train`."
    try:
        with path.open("rb") as file:
            return model_from_tree(unpack_tree(file.read(min(path.stat().st_size, MAX_BYTES))))
    except OSError as error:
        raise InputError(f"{path}: cannot read this model: {error.strerror}. {remedy}") from None
    except InputError as error:
        raise InputError(f"{path}: cannot use this model. {error} {remedy}") from None
