"""A sidecar of each released format still opens."""

from pathlib import Path

from pilotd.dsp.beat_edits import BeatEdit
from pilotd.study.data.corrections import ExcludedSpan, LabelledSpan, read_corrections


def test_format_1_opens():
    corrections = read_corrections(Path(__file__).parent / "corrections" / "format1.xdf")
    assert corrections.beats == [
        BeatEdit(12.5, "add"),
        BeatEdit(20.25, "remove", "chest.ECG"),
        BeatEdit(31, "ectopic"),
    ]
    assert corrections.exclusions == [ExcludedSpan(60, 90), ExcludedSpan(100, 110.5, "EDA", "électrode")]
    assert corrections.intervals == [LabelledSpan(0, 55, "rest")]
