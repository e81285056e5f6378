"""Commands that read recordings."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .options import AsJson, KindOption, RateOption, RecordingPaths, TimeColumnOption, load_recording
lazy from ..drivers.files.summary import summarise_track
lazy from ..drivers.files.xdf.repair import write_repaired_copy
lazy from ..models.file import load_model, model_to_tree


def info(
    files: RecordingPaths,
    as_json: AsJson = False,
    kind: KindOption = None,
    rate: RateOption = None,
    time_column: TimeColumnOption = None,
) -> None:
    """Describe a recording, or a model (.npz)."""
    file = files[0]
    if file.suffix.lower() == ".npz" and len(files) == 1:
        tree = model_to_tree(load_model(file))
        print(json.dumps(tree, indent=None if as_json else 2, default=lambda array: {"shape": array.shape}))
        return
    recording = load_recording(files, rate or 0, time_column, kind)
    streams = [summarise_track(track) for track in recording.tracks]
    if as_json:
        summary = {"file": str(file), "format": recording.format, "warnings": recording.warnings}
        print(json.dumps({**summary, "streams": streams}))
    else:
        print(f"{file}: {recording.format}, {len(streams)} streams")
        for stream in streams:
            print(_format_stream(stream))


def _format_stream(stream: dict[str, Any]) -> str:
    facts = [f"{stream['samples']} samples", f"{stream['rate']:g} Hz" if stream["rate"] else "no fixed rate"]
    if stream["duration"] is not None:
        facts.append(f"{stream['duration']:.1f} s")
    if stream["real_rate"] and abs(stream["real_rate"] / stream["rate"] - 1) > 0.02:
        facts.append(f"really {stream['real_rate']:.4g} Hz")
    if stream["gaps"]:
        facts.append(f"{stream['gaps']} gaps")
    if stream["clock_steps"]:
        facts.append(f"{stream['clock_steps']} clock steps back, bridged")
    if stream["profiles"]:
        facts.append(f"profile {' + '.join(stream['profiles'])}")
    channels = [
        f"{name!r} ({', '.join(filter(None, details))})"
        for name, *details in zip(stream["names"], stream["kinds"], stream["units"], strict=True)
    ]
    suffix = f", and {len(channels) - 40} more" if channels[40:] else ""
    suffix += "".join(f"\n  {note}" for note in stream["notes"])
    return f"\n{stream['name']!r}: {', '.join(facts)}\n  {', '.join(channels[:40])}{suffix}"


def repair(
    file: Annotated[Path, Argument(metavar="FILE", help="An XDF file that was cut or damaged.")],
    out: Annotated[Path | None, Option("--out", "-o", help="Default: NAME.repaired.xdf beside it.")] = None,
) -> None:
    """Write a readable copy of a damaged XDF file. The original stays as it is."""
    out = out or file.with_name(f"{file.stem}.repaired.xdf")
    if not (changes := write_repaired_copy(file, out)):
        print(f"{file} is sound, so no copy was written.")
        return
    print(*changes, f"Wrote {out}", sep="\n")
