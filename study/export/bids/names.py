"""The entities in the names of BIDS files, and where each comes from."""

import re
import unicodedata
from typing import NamedTuple

from ....core.errors import InputError
from ....daemon.recording.directory import RecordingLabels
from ....daemon.recording.journal_reader import JournalReader
from ....drivers.files.recording import Recording

MAX_LABEL_LENGTH = 40


class Entities(NamedTuple):
    """The labels of one recording. An absent one is empty."""

    participant: str = ""
    session: str = ""
    task: str = ""
    run: str = ""

    def fill_from(self, other: Entities) -> Entities:
        """Return these labels, with each absent one taken from `other`."""
        return Entities(*(own or fallback for own, fallback in zip(self, other, strict=True)))

    @property
    def directory(self) -> str:
        """The parent of the data type directories, relative to the data set."""
        return f"sub-{self.participant}" + (f"/ses-{self.session}" if self.session else "")

    def format_stem(self, acquisition: str = "") -> str:
        """Return the start of a file name, up to and including the run."""
        acquisition_part = f"_acq-{acquisition}" if acquisition else ""
        return f"{self.directory.replace('/', '_')}_task-{self.task}{acquisition_part}_run-{self.run}"


_KEYS = Entities("sub", "ses", "task", "run")


def make_label(text: str) -> str:
    """Return the ASCII letters and digits of `text`, which are all that a label may hold."""
    return re.sub(r"[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", text))


def read_entities(recording: Recording) -> Entities:
    """Return the labels that the journal of `recording` states, or else its path."""
    path = recording.path.absolute()
    matches = []
    for key in _KEYS:
        # Only participants and sessions have directories.
        parts = reversed(path.parts[-4:]) if key in ("sub", "ses") else [path.name]
        pattern = rf"(?:^|_){key}-(\d+)(?=[_.]|$)" if key == "run" else rf"(?:^|_){key}-([^_.]+)"
        matches.append(next((match[1] for part in parts if (match := re.search(pattern, part))), ""))
    journal = JournalReader.from_recording(recording)
    labels = journal.begin.labels if journal else {}
    stored = Entities(*(labels.get(field, "") for field in Entities._fields))
    return clear_unknown_participant(stored).fill_from(clear_unknown_participant(Entities(*matches)))


def clear_unknown_participant(entities: Entities) -> Entities:
    """Return `entities` without the participant if that is the recorder's placeholder."""
    is_unknown = entities.participant == RecordingLabels().participant
    return entities._replace(participant="") if is_unknown else entities


def normalize_entities(entities: Entities) -> Entities:
    """Return `entities` as valid labels. Raise `InputError` if one has no valid form."""
    labels = []
    for field, key, text in zip(Entities._fields, _KEYS, entities, strict=True):
        labels.append(make_label(text.removeprefix(f"{key}-")))
        if text and not 0 < len(labels[-1]) <= MAX_LABEL_LENGTH:
            raise InputError(
                f"The {field} {text[:60]!r} must have 1 to {MAX_LABEL_LENGTH} letters (a-z) or digits."
            )
    return Entities(*labels)
