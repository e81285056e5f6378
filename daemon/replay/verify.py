"""Compares a replay with the recorded results, and decides whether `replay --verify` passes."""

from collections import Counter
from typing import NamedTuple

import msgspec

from ...bus.wire import decode_header
from ...core.errors import InputError
from ...drivers.files.recording import Recording
from ..recording.journal import JOURNAL, SoftwareVersion
from ..recording.journal_reader import JournalReader
from .exact import ExactComparator
from .factory import RecordingPlayer
from .journal_replay import JournalReplay
from .result_comparison import ResultSet, compare_results, format_comparison


class VerificationResult(NamedTuple):
    """The outcome of a verification, and the lines of text that explain it."""

    passed: bool
    lines: list[str]


class _Envelope(msgspec.Struct):
    """The fields that every stored result has."""

    topic: str
    seq: int
    t: float
    valid: bool


def verify_results(player: RecordingPlayer, recording: Recording) -> VerificationResult:
    """Run `player` and compare its results with those stored in `recording`.

    Within an engine version, identical results pass. A recording of another engine or package version also
    passes if `player` uses the recorded settings and models, and the file lacks no sample or result.
    Raises `InputError` if `recording` was not written by pilotd.
    """
    journal_tracks = [track for track in recording.tracks if track.stream.name == JOURNAL]
    if not any(track.sample_count for track in journal_tracks or recording.tracks):
        lines = ["It was cut before its first result, so there is nothing to compare."]
        return VerificationResult(True, lines)
    if not (journal := JournalReader.from_recording(recording)):
        raise InputError(f"{recording.path} holds no results. --verify needs a recording by pilotd.")
    recorded_by, replayed_by = next(journal.read_setups()).written_by, SoftwareVersion.get_installed()
    if recorded_by == replayed_by:
        return _verify_exactly(player, journal)
    heading = f"Recorded by {recorded_by}, replayed by {replayed_by}."
    verdict = _verify_exactly(player, journal) if recorded_by.engine == replayed_by.engine else None
    if not (verdict and verdict.passed):
        verdict = _verify_across_versions(player, journal)
    return VerificationResult(verdict.passed, [heading, *verdict.lines])


def _verify_exactly(player: RecordingPlayer, journal: JournalReader) -> VerificationResult:
    comparator, lines = ExactComparator(journal.read_results()), []
    player.run(comparator)
    problems = {"differ": comparator.different_counts}
    problems["were recorded but not replayed"] = comparator.count_missing()
    extra_counts, identical_counts = comparator.extra_counts, comparator.identical_counts
    if extra_counts and journal.has_backlog():
        lines.append(f"{extra_counts.total()} more results come from samples that arrived after the stop.")
    elif journal.has_ended():
        problems["were replayed but not recorded"] = extra_counts
    elif extra_counts:
        lines.append(f"The recording was cut before {extra_counts.total()} results were stored.")
    for description, counts in {"identical": identical_counts, **problems}.items():
        lines += [f"{topic}: {count} {description}" for topic, count in sorted(counts.items())]
    if comparator.first_difference:
        lines.append("First difference:\n  recorded {}\n  replayed {}".format(*comparator.first_difference))
    if passed := not any(problems.values()):
        lines.append(f"All {identical_counts.total()} recorded results are reproduced exactly.")
    return VerificationResult(passed, lines)


def _verify_across_versions(player: RecordingPlayer, journal: JournalReader) -> VerificationResult:
    recorded, damage = _read_results(journal)
    damage += _find_missing_samples(journal)
    replayed = ResultSet()
    player.run(replayed)
    comparisons = compare_results(recorded, replayed)
    lines = [line for key, comparison in comparisons.items() for line in format_comparison(*key, comparison)]
    matched_count = sum(comparison.matched for comparison in comparisons.values())
    recorded_count = sum(map(len, recorded.series.values()))
    lines.append(f"{matched_count} of {recorded_count} recorded results were matched by time and kind.")
    if damage:
        lines.append(f"The file is damaged: {'; '.join(damage)}. Use another copy.")
        return VerificationResult(False, lines)
    if not isinstance(player, JournalReplay):
        return VerificationResult(False, [*lines, "The settings or models differ from the recorded ones."])
    lines.append("No sample or result is missing. Differences are expected between versions.")
    return VerificationResult(True, lines)


def _read_results(journal: JournalReader) -> tuple[ResultSet, list[str]]:
    """Return the stored results, and a phrase for each sign of damage: invalid JSON, or a gap in `seq`."""
    results, unreadable_count = ResultSet(), 0
    next_seq: dict[str, int] = {}
    missing_counts: Counter[str] = Counter()
    for text in journal.read_results():
        try:
            header = decode_header(text)
            envelope = msgspec.convert(header, _Envelope)
        except msgspec.DecodeError:
            unreadable_count += 1
            continue
        # `seq` restarts from 0 when a reload adds a model again, so only a forward jump is a gap.
        missing_counts[envelope.topic] += max(0, envelope.seq - next_seq.get(envelope.topic, envelope.seq))
        next_seq[envelope.topic] = envelope.seq + 1
        results.add_result(envelope.topic, header)
    damage = [f"{topic} lacks {count} results" for topic, count in sorted(missing_counts.items()) if count]
    if unreadable_count:
        damage.append(f"{unreadable_count} results are unreadable")
    return results, damage


def _find_missing_samples(journal: JournalReader) -> list[str]:
    """Return a phrase for each source that has fewer samples than the journal counts.

    Samples are written before the journal entries that count them, so a truncated file has no such source.
    """
    expected_counts: dict[str, int] = {}
    for _, entry in journal.read_entries():
        expected_counts |= entry.sample_counts
    missing_counts = {name: count - journal.count_samples(name) for name, count in expected_counts.items()}
    return [f"source {name!r} lacks {count} samples" for name, count in missing_counts.items() if count > 0]
