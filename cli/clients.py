"""Commands that talk to a running daemon."""

import json
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer
from typer import Argument, Option

from ..core.errors import InputError
from .options import AsJson
lazy from ..bus import Control, Subscriber
lazy from ..bus.keys import create_keys
lazy from ..bus.messages import HealthReport
lazy from ..bus.topics import INTENT
lazy from ..bus.wire import encode_json_line
lazy from ..daemon.config.bus_settings import read_bus_settings

EndpointOption = Annotated[str | None, Option(help="Default: the local daemon's.")]
ConfigPath = Annotated[Path | None, Option("--config", help="Take the endpoint from this configuration.")]
BusEndpoint = Annotated[str | None, Option(help="The daemon's bus. Default: the local one's.")]
ControlEndpoint = Annotated[str | None, Option("--control", help="Its control socket.")]
KeyPath = Annotated[Path | None, Option("--key", help="A client's file from `pilotd keys`.")]


def resolve_endpoint(
    socket_name: str, endpoint: str | None, config: Path | None, key: Path | None
) -> tuple[str | None, Path | None]:
    """Return the endpoint and key of `socket_name`, "publish" or "control": those given, or else those of `config`."""
    if endpoint or not config:
        return endpoint, key
    endpoint, configured_key = read_bus_settings(config).get_client_endpoint(socket_name)
    return endpoint, key or configured_key


def create_control_client(
    endpoint: str | None, config: Path | None, key: Path | None, timeout: float = 15.0
) -> Control:
    """Return a client for the control socket that the options name. `timeout` is in seconds."""
    endpoint, key = resolve_endpoint("control", endpoint, config, key)
    return Control(endpoint, key=key, timeout=timeout)


def sub(
    topics: Annotated[list[str] | None, Argument(metavar="[TOPIC]...", help="Default: all.")] = None,
    count: Annotated[int | None, Option("--count", "-n", min=1, help="Stop after this many.")] = None,
    timeout: Annotated[float | None, Option(min=0, max=1e6, help="Stop after this long a silence.")] = None,
    samples: Annotated[bool, Option("--samples", help="Print stamps and values too.")] = False,
    endpoint: EndpointOption = None,
    config: ConfigPath = None,
    key: KeyPath = None,
) -> None:
    """Print messages from the bus as JSON lines."""
    endpoint, key = resolve_endpoint("publish", endpoint, config, key)
    received_count = 0
    subscriber = Subscriber(endpoint, topics or (), timeout=timeout, key=key)
    with subscriber, suppress(KeyboardInterrupt):
        if sys.stderr.isatty():
            typer.echo(f"Listening on {subscriber.endpoint}", err=True)
        for message in islice(subscriber, count):
            received_count += 1
            if message.lost:
                typer.echo(f"Missed {message.lost} messages on {message.topic}", err=True)
            if samples and message.stamps is not None and message.values is not None:
                message.header.update(stamps=message.stamps.tolist(), values=message.values.tolist())
            sys.stdout.buffer.write(encode_json_line(message.topic, message.header))
            sys.stdout.buffer.flush()
    if timeout is not None and received_count < (count or 1):
        error = f"Nothing came from {subscriber.endpoint} for {timeout:g} s. Is the daemon running?"
        typer.echo(error, err=True)
        raise typer.Exit(1)


def status(
    as_json: AsJson = False, endpoint: EndpointOption = None, config: ConfigPath = None, key: KeyPath = None
) -> None:
    """Show the sources, the recording and the last results."""
    reply = create_control_client(endpoint, config, key, timeout=5).request("status")
    if as_json:
        print(json.dumps(reply))
        return
    print(f"pilotd {reply['version']}, process {reply['pid']}, up for {reply['uptime']:.0f} s")
    health, record = msgspec.convert(reply, HealthReport), reply["record"]
    print(f"Recording: {_format_progress(record) if record['recording'] else 'no'}")
    if record["reason"]:
        print(f"  {record['reason']}")
    for name, source in health.sources.items():
        rate = f"{source.rate:.1f} Hz, " if source.rate else ""
        print(f"{name}: {source.state}, {rate}{source.samples} samples, {source.lost} lost")
        if source.reason:
            print(f"  {source.reason}")
    for name, model in health.models.items():
        last = reply["last"].get(INTENT.format_topic(name), {"reason": "no result yet"})
        reason = model.reason or last.get("reason")
        print(f"{name}: {f'invalid ({reason})' if reason else last['label'] or f'{last["value"]:.3g}'}")
        if model.warning:
            print(f"  {'' if reason else 'It runs on its other inputs. '}{model.warning}")


def _format_progress(record: dict[str, Any]) -> str:
    return f"{record['file']} ({record['seconds']:.0f} s, {record['bytes'] / 1e6:.1f} MB)"


def record(
    action: Literal["start", "stop"],
    participant: Annotated[str | None, Option("--participant", "-p", help="Letters and digits.")] = None,
    session: Annotated[str | None, Option("--session", "-s", help="Default: today's date.")] = None,
    task: Annotated[str | None, Option("--task", "-t", help="Default: flight.")] = None,
    as_json: AsJson = False,
    endpoint: EndpointOption = None,
    config: ConfigPath = None,
    key: KeyPath = None,
) -> None:
    """Start or stop recording."""
    daemon = create_control_client(endpoint, config, key)
    if action == "start":
        reply = daemon.request("record_start", participant=participant, session=session, task=task)
    elif participant or session or task:
        raise InputError("A recording is named when it starts. Stop it without those options.")
    else:
        reply = daemon.request("record_stop")
    if as_json:
        print(json.dumps(reply))
    else:
        print(f"Recording to {reply['file']}" if reply["recording"] else f"Saved {_format_progress(reply)}")
    for warning in reply.get("warnings", ()):
        typer.echo(f"Warning: {warning}", err=True)


def mark(
    text: str,
    as_json: AsJson = False,
    endpoint: EndpointOption = None,
    config: ConfigPath = None,
    key: KeyPath = None,
) -> None:
    """Put a marker on the bus and in the recording."""
    reply = create_control_client(endpoint, config, key).request("mark", text=text)
    destination = f"in {reply['file']}" if reply["recorded"] else f"on the bus only: {reply['reason']}"
    print(json.dumps(reply) if as_json else f"Marked at {reply['t']:.3f} s, {destination}")


def reload(endpoint: EndpointOption = None, config: ConfigPath = None, key: KeyPath = None) -> None:
    """Make the daemon read its models again, as SIGHUP does."""
    changes = create_control_client(endpoint, config, key, timeout=60).request("reload")["models"]
    print(f"Reloaded: {', '.join(map(' '.join, changes.items())) or 'no models'}")


def baseline(endpoint: EndpointOption = None, config: ConfigPath = None, key: KeyPath = None) -> None:
    """Tell the models that another person is wearing the sensors."""
    models = create_control_client(endpoint, config, key).request("baseline")["models"]
    print(f"Learning the baseline anew: {', '.join(models) or 'no models'}")


def keys(
    clients: Annotated[list[str] | None, Argument(metavar="[CLIENT]...", help="Default: client.")] = None,
    directory: Annotated[Path, Option(help="Where the daemon's keys live.")] = Path("keys"),
) -> None:
    """Create the keys that let named clients connect over the network."""
    for path in create_keys(directory, clients or ["client"]):
        print(f"Move {path} to that client, and use it there with --key.")
    print(f"Under [bus], set keys = {json.dumps(str(directory.absolute()), ensure_ascii=False)}")
