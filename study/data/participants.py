"""Participants' names: the one that a recording stores, and which spellings denote one person."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from ...drivers.files.compression import open_decompressed
from ...drivers.files.recording import Recording
from ...drivers.files.registry import find_format
lazy from ...daemon.recording.journal_reader import JournalReader

log = logging.getLogger(__name__)

UNKNOWN_PARTICIPANT = "unknown"
MANIFEST_REMEDY = (
    "Write a manifest with `pilotd study DIRECTORY --write-manifest study.csv`, fill in its participant "
    "column, and use it as the study."
)
_PLACEHOLDER_CODE = re.compile(
    r"x*|0*|na|nn|none|null|unknown|undefined|unspecified|default|test|demo|anon|anonym(ous|i[sz]ed)?"
    r"|(no)?(patient|subject|participant|hospital)?(id|code|name)?"
)
"""Matches, in lower case and without punctuation, what programs write in place of a patient code."""


def normalize_participant(name: str) -> str:
    """Return a key that is equal for names that differ in case, separators or leading zeros, as P01 and p 1."""
    tokens = re.findall(r"[0-9]+|[^0-9\s_.-]+", normalize("NFKC", name).casefold())
    tokens = [f"<{token.lstrip('0')}>" if token.isdecimal() else token for token in tokens]
    return "".join(tokens) or name


def merge_participant_spellings[Item](items: Sequence[Item]) -> list[Item]:
    """Return the dataclasses `items` with the first spelling of each `participant`, and log each other one."""
    spellings, merged = {UNKNOWN_PARTICIPANT: UNKNOWN_PARTICIPANT}, {}
    instances: Sequence[Any] = items
    for name in dict.fromkeys(item.participant for item in instances):
        merged[name] = spellings.setdefault(normalize_participant(name), name)
        if merged[name] not in (name, UNKNOWN_PARTICIPANT):
            remedy = "If they are two people, rename one."
            log.warning("Participants %r and %r count as one person. %s", merged[name], name, remedy)
    return [replace(item, participant=merged[item.participant]) for item in instances]


def read_stored_participant(recording: Recording) -> str:
    """Return the label in pilotd's journal or the patient code of EDF+, or else `UNKNOWN_PARTICIPANT`."""
    if journal := JournalReader.from_recording(recording):
        return journal.begin.labels.get("participant") or UNKNOWN_PARTICIPANT
    file_format = find_format(recording.path)
    return (
        _read_patient_code(recording.path)
        if file_format and file_format.name == "EDF"
        else UNKNOWN_PARTICIPANT
    )


def _read_patient_code(path: Path) -> str:
    with open_decompressed(path) as file:
        fields = file.read(88)[8:].decode("latin-1").split()
    # EDF+ has the subfields code, sex, birth date and name. Any other content is free text.
    if (
        len(fields) < 4
        or fields[1] not in ("F", "M", "X")
        or not re.fullmatch(r"X|\d\d-\w{3}-\d{4}", fields[2])
    ):
        return UNKNOWN_PARTICIPANT
    is_placeholder = _PLACEHOLDER_CODE.fullmatch(re.sub(r"[\W_]", "", fields[0].casefold()))
    return UNKNOWN_PARTICIPANT if is_placeholder else fields[0]
