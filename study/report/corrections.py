"""The section on the corrections in a recording's sidecar."""

from collections import Counter

from ..data.corrections import BEATS, describe_applied_corrections
from .charts import TimeAxis, render_figure, render_span_row
from .elements import render_note, render_table
from .flight import FlightSummary
from .formatting import format_duration
from .section import Card, Section
from .traces import BoundedLog, SpanGroups


def build_correction_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the counts, labelled intervals and excluded spans, or None if the flight has no corrections."""
    corrector, corrections = flight.corrector, flight.corrector.corrections
    if not corrections.count_by_type():
        return None
    labels, excluded, entries = SpanGroups(), SpanGroups(), []
    for interval in sorted(corrections.intervals, key=lambda interval: interval.start):
        labels.add(interval.label.strip(), corrector.origin + interval.start, corrector.origin + interval.end)
        entries.append((interval.start, interval.end, "Label", interval.label))
    for span in sorted(corrections.exclusions, key=lambda span: span.start):
        excluded.add(
            name := span.channel or "all signals", corrector.origin + span.start, corrector.origin + span.end
        )
        entries.append((span.start, span.end, f"Excluded: {name}", span.reason))
    chart_rows = [render_span_row(axis, name, "", intent=group.spans) for name, group in labels.items()]
    chart_rows += [
        render_span_row(axis, "Excluded", name, excluded=group.spans) for name, group in excluded.items()
    ]
    log = BoundedLog[tuple[str, ...]]()
    for start, end, *texts in sorted(entries):
        log.add((format_duration(start), format_duration(end), *texts))
    unused_count = len(corrections.beats) - corrector.count_applied()[BEATS]
    counts = corrections.count_by_type() - Counter({BEATS: unused_count})
    channels = [
        (name, channel.name) for name, source in flight.sources.items() for channel in source.health.channels
    ]
    notes = [*describe_applied_corrections(counts), *corrector.list_warnings(channels)]
    body = [render_note(" ".join(notes))]
    if entries:
        legend = "Excluded spans are shaded. A value whose window overlaps one is in no trace or mean."
        table = render_table(("Start", "End", "Type", "Label or reason"), log.rows)
        omitted_count = log.total_count - len(log.rows)
        overflow = (
            render_note(f"{omitted_count:,} later ones are only in the corrections file.")
            if omitted_count
            else None
        )
        body += render_note(legend), render_figure(axis, chart_rows), table, overflow
    return Section("Corrections", body, [Card("Corrections", str(counts.total()), "made after the flight")])
