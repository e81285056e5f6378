"""Lets a model file recognise its training participants and recordings, without storing names or paths."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .data.participants import UNKNOWN_PARTICIPANT, normalize_participant

type TrainingRecord = dict[str, Any]


def get_training_record(model: object) -> TrainingRecord:
    """Return the mutable `training` of `model` or of its network, or a new dictionary if it has none."""
    records = (getattr(owner, "training", None) for owner in (model, getattr(model, "network", None)))
    return next((record for record in records if isinstance(record, dict)), {})


def get_label_options(record: TrainingRecord) -> dict[str, Any]:
    """Return the options `labels`, `marker` and `horizon` of the training, as far as `record` has them."""
    if "label_options" in record:
        return record["label_options"]
    match record.get("labels_from"):
        case {"FromMarkers": {"meanings": meanings}}:
            return {"labels": "markers", "marker": meanings}
        case {"FromControls": {"horizon": horizon}}:
            return {"labels": "controls", "horizon": horizon}
        case {"FromTasks": _}:
            return {"labels": "tasks"}
        case _:
            return {}


def strip_directories(reasons: Mapping[str, str], other_paths: Iterable[Path]) -> dict[str, str]:
    """Return `reasons` by file name instead of path. A repeated name gets a number, as in "flight.xdf (2)".

    The directories of its keys and of `other_paths` are also removed from the texts.
    """
    parents = {path.parent for path in (*map(Path, reasons), *other_paths)}
    directories = {str(form) for parent in parents for form in (parent, parent.absolute(), parent.resolve())}
    alternatives = "|".join(map(re.escape, sorted(directories, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w/])(?:{alternatives})/")
    stripped, counts = {}, Counter[str]()
    for path, reason in reasons.items():
        name = key = Path(path).name
        while key in stripped:
            counts[name] += 1
            key = f"{name} ({counts[name] + 1})"
        stripped[key] = pattern.sub("", reason)
    return stripped


def _hash_participant(name: str, salt: str) -> str:
    key = normalize_participant(name).encode(errors="replace")
    # Names have little entropy, so the hash is slow (about 10 ms) and short.
    return hashlib.scrypt(key, salt=salt.encode(), n=4096, r=8, p=1, dklen=4).hex()


def _hash_recording(sample_digest: str, salt: str) -> str:
    return hashlib.sha256((salt + sample_digest).encode()).hexdigest()[:16]


def add_provenance(
    record: TrainingRecord,
    participants: set[str],
    sample_digests: set[str],
    salt: str,
    is_update: bool = False,
) -> None:
    """Add salted hashes to `record["provenance"]`. With `is_update`, the model had earlier training data."""
    initial = {"salt": salt, "participants": [], "recordings": [], "complete": not is_update}
    stored = record.get("provenance", initial)
    salt = stored["salt"]
    names = (_hash_participant(name, salt) for name in participants - {UNKNOWN_PARTICIPANT})
    recordings = (_hash_recording(digest, salt) for digest in sample_digests if digest)
    record["provenance"] = {
        "salt": salt,
        "participants": sorted({*stored["participants"], *names}),
        "recordings": sorted({*stored["recordings"], *recordings}),
        "complete": stored["complete"] and UNKNOWN_PARTICIPANT not in participants,
    }


def find_training_participants(record: TrainingRecord, participants: Iterable[str]) -> tuple[list[str], bool]:
    """Return those of `participants` that `record` lists, and whether it lists everyone in its training."""
    names = sorted(set(participants) - {UNKNOWN_PARTICIPANT})
    if stored := record.get("provenance"):
        hashes = set(stored["participants"])
        return [name for name in names if _hash_participant(name, stored["salt"]) in hashes], stored[
            "complete"
        ]
    if isinstance(listed := record.get("participants"), list):
        keys = set(map(normalize_participant, listed))
        return [
            name for name in names if normalize_participant(name) in keys
        ], UNKNOWN_PARTICIPANT not in keys
    return [], False


def has_training_recording(record: TrainingRecord, sample_digest: str) -> bool:
    """Return whether `record` lists the recording with `sample_digest`."""
    stored = record.get("provenance")
    return bool(stored) and _hash_recording(sample_digest, stored["salt"]) in stored["recordings"]
