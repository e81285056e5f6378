"""Which of a study's flights exist, pass quality and are labelled, and the table of their features."""

import csv
import os
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ...core.atomic_write import write_atomically
from ...core.errors import InputError
from ...daemon.recording.parts import compute_spans, group_parts
from ...dsp.kinds.registry import get_kind
from ...models.windowed.recipe import Recipe
from ..evaluation.presentation import format_table
from ..evaluation.scoring import Report
from ..export.csv import format_csv_cell
from ..methods.elm.dataset import FlightWindows, extract_windows, read_inventories
from ..methods.elm.options import WindowOptions
from ..methods.elm.signals import (
    ChannelInventory,
    choose_kinds,
    create_signals,
    describe_missing_kind,
    requires_multiscale,
)
from ..options import LabelSource, create_options, split_names
from ..study import Study, StudySource, open_study
from .corrections import describe_applied_corrections
from .manifest import StudyFlight
from .panel_trials import describe_excluded_trials, has_panel_trials
from .participants import MANIFEST_REMEDY, UNKNOWN_PARTICIPANT
from .window_counts import WindowCounts, count_own_signal_windows, count_rows, count_windows

_TOO_SHORT = "too short for a window after warming up"
_INTERRUPTION = "Interrupted after {start:.0f} s, and continued in another file {duration:.0f} s later."
_NO_SIGNAL = "There is no signal to judge. Name one with --kind NAME=KIND or --signals."

_MISSING_SIGNAL_REMEDY = (
    "They are judged on their other signals, and the method elm and --out omit them. "
    "Name an unrecognised channel with --kind NAME=KIND, or join a flight's files with + in a manifest."
)


class Overview(NamedTuple):
    """A study's report, and the windows of each flight by path."""

    report: Report
    recipe: Recipe | None
    """`None` if no recording has a signal to take features from, or if the rows of `multiscale` were judged."""
    windows: dict[Path, FlightWindows]


def survey_study(study: StudySource, min_valid: float = 0.8, **options: Any) -> Overview:
    """Report which flights are readable and labelled, and have the fraction `min_valid` of valid windows."""
    with open_study(study, options) as study:
        return _survey_flights(study, create_options(WindowOptions, "study", options), min_valid)


def _survey_flights(study: Study, options: WindowOptions, min_valid: float) -> Overview:
    """Check each flight on `options.signals`, or else on the kinds that at least half of the flights have.

    The default method accepts a flight that lacks some of those kinds, so such a flight is checked on its own.
    """
    preset, sessions = options.get_preset(), study.list_sessions(options, require_files=False)
    runner, requested_kinds = study.runner, split_names(options.signals)
    inventories, controls = read_inventories(sessions, runner), options.labels == LabelSource.CONTROLS
    # Simulator logs in the same directory must not count towards that half.
    sensor_kinds = {kind for kind in preset.inputs if controls or not get_kind(kind).is_control_axis}
    with_sensors = [inventory for inventory in inventories.values() if inventory.kinds & sensor_kinds]
    recipe, windows, kinds = None, {}, []
    if inventories and _selects_multiscale(options, inventories.values()):
        signal_names, window, counts = count_rows(study, sessions, options)
    else:
        kinds = choose_kinds(preset, with_sensors, requested_kinds, controls, len(with_sensors) / 2)
        usable = {path: item for path, item in inventories.items() if kinds and item.kinds >= set(kinds)}
        incomplete = {path: item for path, item in inventories.items() if path not in usable}
        requires_all = requested_kinds or options.preset is not None or options.baseline is not None
        counts = {} if requires_all else count_own_signal_windows(study, sessions, options, incomplete)
        for path, inventory in incomplete.items():
            if path not in counts and str(path) not in study.excluded_files:
                runner.exclude_file(path, describe_missing_kind(path, inventory, kinds) or _NO_SIGNAL)
        recipe = options.create_recipe(create_signals(preset, usable, kinds)) if usable else None
        labeler = study.create_labeler(options, options.horizon)
        usable_sessions = [session for session in sessions if session.flight.path in usable]
        results = extract_windows(usable_sessions, recipe, labeler, runner) if recipe else []
        windows = {flight.path: result for flight, result in results}
        counts |= {path: count_windows(result) for path, result in windows.items()}
        signal_names = [signal.name for signal in recipe.signals] if recipe else []
        window = recipe and recipe.window
    flights = []
    for flight in study.flights:
        inventory, commands = inventories.get(flight.path), []
        # Other commands may use a flight without body signals. If signals were requested, their absence is a fault.
        if inventory and not (requested_kinds or inventory.kinds & sensor_kinds or flight.path in counts):
            can_evaluate = inventory.has_buttons or has_panel_trials(flight)
            commands = ["grade"] * inventory.has_simulator_data + ["evaluate"] * can_evaluate
        reason = study.excluded_files.get(str(flight.path), "")
        summary = _summarize_flight(flight, inventory, counts.get(flight.path), reason, min_valid, commands)
        present_kinds = inventory.kinds if inventory and flight.path in counts else kinds
        flights.append(summary | {"missing_signals": [kind for kind in kinds if kind not in present_kinds]})
    by_name: dict[str, list[Report]] = {}
    for flight in flights:
        by_name.setdefault(flight["participant"], []).append(flight)
    report = {
        "signals": signal_names,
        "window": window,
        "min_valid": min_valid,
        "total": _count_flights(flights),
        "participants": [{"participant": name, **_count_flights(by_name[name])} for name in by_name],
        "flights": flights,
    }
    return Overview(report, recipe, windows)


def _selects_multiscale(options: WindowOptions, inventories: Collection[ChannelInventory]) -> bool:
    """Return whether only the method `multiscale` takes these labels and signals."""
    if options.preset is not None or options.baseline is not None:
        return False
    if options.labels == LabelSource.EVENTS:
        return True
    if keys := split_names(options.signals):
        return not set(keys) <= options.get_preset().inputs.keys()
    return requires_multiscale(inventories, options.labels == LabelSource.CONTROLS)


def _summarize_flight(
    flight: StudyFlight,
    inventory: ChannelInventory | None,
    counts: WindowCounts | None,
    exclusion_reason: str,
    min_valid: float,
    other_commands: list[str],
) -> Report:
    valid = counts.valid_count if counts else 0
    invalid_counts = counts.invalid_counts if counts else Counter[str]()
    valid_fraction = valid / (valid + invalid_counts.total()) if valid or invalid_counts else None
    labels = counts.label_counts if counts else Counter[str]()
    passes = bool(valid and valid_fraction and valid_fraction >= min_valid)
    if counts is None:
        problems = [] if other_commands else [exclusion_reason]
    else:
        cause = max(invalid_counts, key=invalid_counts.__getitem__, default=_TOO_SHORT)
        unlabelled = counts.error or ("no valid window has a label" if valid and not labels else "")
        problems = list(filter(None, ["" if passes else cause, unlabelled]))
    return {
        "participant": flight.participant,
        "file": str(flight.path),
        "readable": inventory is not None or bool(flight.duplicate_of),
        "duplicate_of": flight.duplicate_of and str(flight.duplicate_of),
        "kinds": sorted(inventory.kinds) if inventory else [],
        "further_files": list(map(str, flight.companion_paths)),
        "interruptions": _list_interruptions(flight),
        "duration": counts.duration if counts else None,
        "valid_windows": valid,
        "invalid_windows": dict(invalid_counts),
        "valid_share": valid_fraction,
        "passes_quality": passes,
        "only_for": other_commands,
        "labelled": bool(labels),
        "labels": dict(sorted(labels.items())),
        "trials_left_out": dict(counts.excluded_trial_counts) if counts else {},
        "corrections": dict(counts.correction_counts) if counts else {},
        "problems": problems + [flight.conflict] * bool(flight.conflict),
        "warnings": inventory.warnings if inventory else [],
    }


def _list_interruptions(flight: StudyFlight) -> list[Report]:
    """Return the `start` and `duration` of each gap between two parts, in seconds from the recording's start."""
    spans = compute_spans(group_parts(flight.paths)[0])
    return [{"start": end - spans[0][0], "duration": start - end} for (_, end), (start, _) in pairwise(spans)]


def _count_flights(flights: list[Report]) -> Report:
    return {
        "flights": len(flights),
        **{key: sum(flight[key] for flight in flights) for key in ("readable", "passes_quality", "labelled")},
        "usable": sum(flight["passes_quality"] and flight["labelled"] for flight in flights),
        "labels": dict(sum((Counter(flight["labels"]) for flight in flights), Counter())),
    }


def describe_overview(report: Report) -> Iterator[str]:
    """Yield the lines of text for `Overview.report`."""

    def format_counts(labels: dict[str, int]) -> str:
        return ", ".join(f"{count} {label}" for label, count in labels.items()) or "-"

    rows = [["Participant", "File", "Minutes", "Valid", "Quality", "Labelled windows"]]
    for flight in report["flights"]:
        minutes = "-" if flight["duration"] is None else f"{flight['duration'] / 60:.1f}"
        valid = "-" if flight["valid_share"] is None else f"{flight['valid_share']:.0%}"
        verdict = "pass" if flight["passes_quality"] else "FAIL" if flight["readable"] else "UNREADABLE"
        verdict = f"for {', '.join(flight['only_for'])}" if flight["only_for"] else verdict
        verdict = "DUPLICATE" if flight["duplicate_of"] else verdict
        labels = format_counts(flight["labels"])
        rows.append([flight["participant"], flight["file"], minutes, valid, verdict, labels])
    yield from (*format_table(rows), "")
    rows = [["Participant", "Flights", "Pass quality", "Labelled", "Both", "Labelled windows"]]
    for participant in report["participants"]:
        numbers = (str(participant[key]) for key in ("flights", "passes_quality", "labelled", "usable"))
        rows.append([participant["participant"], *numbers, format_counts(participant["labels"])])
    yield from (*format_table(rows), "")
    remarks: list[tuple[str, str]] = []
    for flight in report["flights"]:
        corrections = describe_applied_corrections(flight["corrections"])
        gaps = map(_INTERRUPTION.format_map, flight["interruptions"])
        excluded_trials = describe_excluded_trials(flight["trials_left_out"])
        missing = [f"has no {kind} channel" for kind in flight["missing_signals"]]
        for line in (*gaps, *flight["problems"], *missing, *excluded_trials, *corrections):
            has_file = line.startswith(flight["file"])
            remarks.append((flight["file"], line.removeprefix(flight["file"]) if has_file else f": {line}"))
    yield from _format_remarks(remarks, len(report["flights"]))
    if count := sum(f["participant"] == UNKNOWN_PARTICIPANT and f["readable"] for f in report["flights"]):
        yield f"Flights with no participant: {count}. {MANIFEST_REMEDY}"
    if count := sum(bool(flight["missing_signals"]) for flight in report["flights"]):
        yield f"Flights that lack a signal: {count}. {_MISSING_SIGNAL_REMEDY}"
    known_count = sum(entry["participant"] != UNKNOWN_PARTICIPANT for entry in report["participants"])
    yield (
        "Participants: {participants}. Flights: {flights}, of which {readable} can be read, {passes_quality} pass "
        "quality, {labelled} are labelled, and {usable} are both."
    ).format(participants=known_count, **report["total"])
    if count := sum(bool(flight["only_for"]) for flight in report["flights"]):
        remedy = "If one does hold a body signal, name it with --kind NAME=KIND."
        yield f"Not judged: {count} with only simulator data or presses. {remedy}"
    if report["signals"]:
        length = f"{report['window']:g} s " if report["window"] else ""
        windows = f"{length}windows of {', '.join(report['signals'])}"
        yield f"To pass, {report['min_valid']:.0%} of a flight's {windows} must be valid."


def _format_remarks(remarks: list[tuple[str, str]], flight_count: int) -> Iterator[str]:
    """Yield a line for each pair of file and text. A text that all of several flights share is given once."""
    counts = Counter(text for _, text in set(remarks))
    shared = [text for text, count in counts.items() if count == flight_count > 3]
    yield from (f"Every flight{text}" for text in sorted(shared))
    yield from (file + text for file, text in remarks if text not in shared)


def write_manifest(overview: Overview, path: Path) -> int:
    """Write the file and participant of each readable flight, and return the number of blank participants.

    A duplicate is listed only if no copy of it is in use.
    """
    flights = overview.report["flights"]
    used_files = {flight["file"] for flight in flights if not flight["duplicate_of"]}
    rows = []
    for flight in flights:
        if flight["readable"] and flight["duplicate_of"] not in used_files:
            file = Path(flight["file"])
            name = os.path.relpath(file.parent.resolve() / file.name, path.parent.resolve())
            # "./" keeps a name such as "=a.xdf" from being a formula, and is still its path.
            name = name if format_csv_cell(name) == name else f"./{name}"
            is_known = flight["participant"] != UNKNOWN_PARTICIPANT
            rows.append((name, format_csv_cell(flight["participant"]) if is_known else ""))
    with (
        write_atomically(path, 0o640) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows([("file", "participant"), *rows])
    return sum(not participant for _, participant in rows)


def write_features(overview: Overview, path: Path) -> int:
    """Write a CSV row for each valid window, readable by its owner only, and return the row count."""
    if overview.recipe is None and overview.report["signals"]:
        remedy = "Omit it, or call pilotd.study.compute_features for those of multiscale."
        raise InputError(
            f"--out writes the features of elm, which does not take these signals or labels. {remedy}"
        )
    if (recipe := overview.recipe) is None:
        raise InputError("No recording gives features, so there is no table. See what is listed above.")
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        headings = ["participant", "file", "passes_quality", "start", "end", "label", *recipe.columns]
        writer.writerow(map(format_csv_cell, headings))
        for flight in overview.report["flights"]:
            if windows := overview.windows.get(Path(flight["file"])):
                flight_cells = [format_csv_cell(flight[key]) for key in headings[:3]]
                ends, rows = windows.extraction.ends.tolist(), windows.extraction.rows.tolist()
                for end, label, row in zip(ends, windows.labelling.labels, rows, strict=True):
                    times = round(end - recipe.window, 6), round(end, 6)
                    writer.writerow([*flight_cells, *times, format_csv_cell(label), *row])
    return sum(len(windows.extraction.ends) for windows in overview.windows.values())
