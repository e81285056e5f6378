"""`pilotd replay`."""

import math
import os
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..core.errors import InputError
from . import options
from .devices import describe_lsl_scope
lazy from ..bus.publisher import Publisher
lazy from ..daemon.config.bus_settings import BusSettings
lazy from ..daemon.config.loader import load_config, load_deployments
lazy from ..daemon.engine.sinks import JsonLinesSink
lazy from ..daemon.replay.factory import RecordingPlayer, create_player, map_tracks
lazy from ..daemon.replay.verify import verify_results
lazy from ..drivers.files.recording import Track
lazy from ..drivers.files.registry import list_recording_files
lazy from ..drivers.lsl.outlets import LINGER_SECONDS, LslPlayer

SUBSCRIBER_WAIT_SECONDS = 0.5
"""Seconds for subscribers that are already waiting to connect, since ZeroMQ keeps nothing for them."""


def replay(
    files: options.RecordingPaths,
    config: Annotated[Path | None, Option(help="Take sources, models and the bus from here.")] = None,
    model: options.ModelPaths = None,
    speed: Annotated[
        str | None, Option(metavar="N|max", help="Times real time. Default: 1, or max with --out.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.jsonl", help="Write JSON lines; - prints.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the --out file if it exists.")] = False,
    lsl: Annotated[bool, Option("--lsl", help="Send the streams out over LSL, once read.")] = False,
    network: Annotated[bool, Option("--network", help="With --lsl, let other hosts read them.")] = False,
    verify: Annotated[bool, Option("--verify", help="Compare with the recorded results.")] = False,
    endpoint: Annotated[str | None, Option(help="Publish here.")] = None,
    kind: options.KindOption = None,
    rate: options.RateOption = None,
    time_column: options.TimeColumnOption = None,
) -> None:
    """Play a recording through the engine, to the bus or a file, or out as LSL streams."""
    speed_factor = _parse_speed(speed or ("max" if out else "1"))
    if lsl + verify + bool(out) + bool(endpoint) > 1 or (lsl and model):
        raise InputError("Give only one of --lsl, --verify, --out and --endpoint. --lsl runs no model.")
    if verify and len(files) > 1:
        raise InputError("--verify compares one recording with its own results. Give one file.")
    if network and not lsl:
        raise InputError("--network applies only to --lsl. Add --lsl, or omit --network.")
    if rate is not None and not rate > 0:
        raise InputError(f"--rate {rate:g} is not a rate. Give samples per second, above 0.")
    if out and str(out) != "-" and out.is_file():
        _check_overwrite(out, files, force)
    settings = load_config(config) if config else None
    recording = options.load_recording(files, rate, time_column, kind)
    if lsl:
        tracks = {id(track): track for track, _ in map_tracks(recording, settings).values()}
        _broadcast_tracks(list(tracks.values()), speed_factor, network)
        return
    player = create_player(recording, settings, load_deployments(settings, model or ()))
    if verify:
        verdict = verify_results(player, recording)
        print("\n".join(verdict.lines))
        raise typer.Exit(0 if verdict.passed else 1)
    if out:
        _write_json_lines(player, out, speed_factor)
    else:
        bus = BusSettings(endpoint) if endpoint else settings.bus if settings else BusSettings()
        with Publisher(bus.publish, keys=bus.key_directory, lossless=speed_factor == math.inf) as publisher:
            typer.echo(f"Replaying {recording.path} on {bus.publish}", err=True)
            time.sleep(SUBSCRIBER_WAIT_SECONDS)
            player.run(publisher, speed_factor)


def _parse_speed(text: str) -> float:
    try:
        speed = math.inf if text.lower() == "max" else float(text.lower().removesuffix("x"))
    except ValueError:
        speed = math.nan
    if not speed >= 0.001:
        raise InputError(f"--speed {text!r} is not a speed. Give a factor such as 1 or 20, or max.")
    return speed


def _check_overwrite(out: Path, recording_paths: list[Path], force: bool) -> None:
    """Raise `InputError` unless the existing file `out` may be replaced."""
    if out.suffix.lower() not in (".jsonl", ".json", ".ndjson") and out.stat().st_size:
        raise InputError(f"--out {out} exists, and is not JSON lines. Choose a name that ends in .jsonl.")
    if any(map(out.samefile, list_recording_files(recording_paths))):
        raise InputError(f"--out {out} is part of the recording. Choose another name.")
    if not force:
        raise InputError(f"--out {out} exists. Choose another name, or give --force to replace it.")


def _write_json_lines(player: RecordingPlayer, out: Path, speed: float) -> None:
    # Results are as sensitive as the recording, so only the owner and group may read them.
    opener = partial(os.open, mode=0o640)
    with nullcontext(sys.stdout.buffer) if str(out) == "-" else open(out, "wb", opener=opener) as file:
        sink = JsonLinesSink(file)
        player.run(sink, speed, sink.flush)
    typer.echo(f"Wrote {sink.message_count} messages", err=True)


def _broadcast_tracks(tracks: list[Track], speed: float, network: bool) -> None:
    broadcast = LslPlayer(tracks, network=network)
    typer.echo(f"Sending to {describe_lsl_scope(network)}.", err=True)
    names = ", ".join(repr(track.stream.name) for track in tracks)
    typer.echo(f"Waiting for a consumer of {names}", err=True)
    typer.echo(f"Playing to consumers of {', '.join(map(repr, broadcast.wait_for_consumers()))}", err=True)
    broadcast.play(speed)
    time.sleep(LINGER_SECONDS)
