"""`pilotd correct`."""

from typing import Annotated

from typer import Option

from ..core.errors import InputError
from .options import RecordingPath
lazy from ..daemon.recording.parts import find_parts
lazy from ..drivers.files.tabular.times import parse_duration
lazy from ..dsp.beat_edits import BeatEdit
lazy from ..study.data.corrections import (
    ExcludedSpan,
    LabelledSpan,
    describe_correction_counts,
    edit_corrections,
    get_corrections_path,
    read_corrections,
    report_orphan_sidecars,
    require_recording,
)


def correct(
    file: RecordingPath,
    add_beat: Annotated[list[str] | None, Option(metavar="TIME", help="Add a missed beat.")] = None,
    remove_beat: Annotated[list[str] | None, Option(metavar="TIME", help="Remove a false beat.")] = None,
    ectopic: Annotated[list[str] | None, Option(metavar="TIME", help="Mark a beat as ectopic.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="START-END", help="Exclude a span.")] = None,
    label: Annotated[list[str] | None, Option(metavar="START-END=LABEL", help="Label a span.")] = None,
    channel: Annotated[
        str,
        Option(metavar="NAME", help="The signal. Default: each ECG for beats, and all signals for a span."),
    ] = "",
) -> None:
    """Add corrections to the sidecar of a recording, and count them. The recording never changes.

    Times are seconds or m:ss from the first sample. Each option is repeatable.
    """
    require_recording(file)
    if (first_part := find_parts(file)[0]) != file:
        raise InputError(
            f"{file} continues {first_part}. Correct that file, with times from its first sample."
        )
    beats = [BeatEdit(_parse_time(text), "add", channel) for text in add_beat or ()]
    beats += [BeatEdit(_parse_time(text), "remove", channel) for text in remove_beat or ()]
    beats += [BeatEdit(_parse_time(text), "ectopic", channel) for text in ectopic or ()]
    exclusions = [ExcludedSpan(*_parse_span(text), channel) for text in exclude or ()]
    intervals = [
        LabelledSpan(*_parse_span(span), name.strip())
        for span, _, name in (t.partition("=") for t in label or ())
    ]
    report_orphan_sidecars([file])
    if beats or exclusions or intervals:
        with edit_corrections(file) as corrections:
            corrections.beats = list(dict.fromkeys(corrections.beats + beats))
            corrections.exclusions = list(dict.fromkeys(corrections.exclusions + exclusions))
            corrections.intervals = list(dict.fromkeys(corrections.intervals + intervals))
    summary = describe_correction_counts(read_corrections(file).count_by_type())
    print(f"{get_corrections_path(file)}: {summary or 'no corrections'}.")


def _parse_time(text: str) -> float:
    try:
        return parse_duration(text.strip(), ".", 1.0)
    except ValueError as error:
        raise InputError(f"The time {error}. Give seconds, m:ss or h:mm:ss.") from None


def _parse_span(text: str) -> tuple[float, float]:
    start, separator, end = text.replace("\N{EN DASH}", "-").partition("-")
    if not (separator and start.strip() and end.strip()):
        raise InputError(f"{text!r} is not a span. Write START-END, such as 60-90 or 1:00-1:30.")
    return _parse_time(start), _parse_time(end)
