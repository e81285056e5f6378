"""Reads the text files of OpenSignals, the program for BITalino and biosignalsplux devices."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from ....bus.streams import MAX_RATE, Channel, Kind, Stream
from ....core.errors import InputError
from ....dsp.units import UnitConverter
from ...kinds import guess_kind
from ...serial.bitalino import COUNTER_WRAP, BitalinoDriver
from ...stream_xml import make_unique_names
from ..recording import Recording
from ..spool import TrackSpool
from .frame_counter import FrameCounter, FrameParser, create_counted_track, describe_losses
from .table import TableLayout, read_first_lines

_KINDS_BY_SENSOR: dict[str, Kind] = {"ECG": "ecg", "EDA": "eda", "PZT": "resp", "RESP": "resp", "RIP": "resp"}
_KINDS_BY_SENSOR |= {"BVP": "ppg", "PPG": "ppg"}
_PLUX_ECG_GAIN = 1.019
"""Relative to a BITalino's, which spans 3 mV. Their other sensors have the same spans."""

_Bits = Annotated[int, msgspec.Meta(ge=1, le=32)]


class _Device(msgspec.Struct):
    rate: Annotated[float, msgspec.Meta(gt=0, le=MAX_RATE)] = msgspec.field(name="sampling rate")
    label: list[str]
    resolution: _Bits | list[_Bits]
    sensor: list[str] = []
    column: list[str] = []
    device: str = ""
    position: int = 0
    converted: int = msgspec.field(name="convertedValues", default=0)

    @property
    def is_bitalino(self) -> bool:
        return self.device.lower().startswith("bitalino")


def read_opensignals(path: Path, kinds: Mapping[str, Kind]) -> Recording:
    """Return a track for each device. `kinds` also selects the conversion of a channel recorded as RAW."""
    _, header, _, first_row = (read_first_lines(path, 4) + [""] * 3)[:4]
    devices = _parse_devices(path, header, len(first_row.split()))
    columns = [name for device in devices.values() for name in device.column]
    frames = FrameParser(TableLayout(path, "\t", ".", columns, [""] * len(columns), 0, 4, []), set())
    overrides: dict[str, Kind] = {name.casefold(): kind for name, kind in kinds.items()}
    outputs, start = [], 0
    names = make_unique_names(device.device or "OpenSignals" for device in devices.values())
    for name, (address, device) in zip(names, devices.items(), strict=True):
        stream = Stream(name, _create_channels(name, device, overrides), device.rate, source_id=address)
        counter = FrameCounter(COUNTER_WRAP if device.is_bitalino else None)
        outputs.append((stream, start, counter, TrackSpool()))
        start += len(device.column)
    for rows in frames.read_arrays():
        for stream, start, counter, spool in outputs:
            device_rows = rows[np.isfinite(rows[:, start]), start : start + 1 + len(stream.channels)]
            if len(device_rows):
                timestamps = counter.compute_indices(device_rows[:, 0]) / stream.rate
                spool.append(timestamps, UnitConverter(stream.channels).process(device_rows[:, 1:]))
    tracks = [create_counted_track(spool, _to_physical_stream(stream)) for stream, _, _, spool in outputs]
    warnings = [*frames.warnings.values(), *(text for track in tracks for text in describe_losses(track))]
    return Recording(path, "OpenSignals", tracks, warnings)


def _parse_devices(path: Path, header: str, column_count: int) -> dict[str, _Device]:
    """Return the devices in the JSON `header` by address, in the order of their columns."""

    def create_error(cause: object) -> InputError:
        return InputError(f"{path}, line 2: the OpenSignals header is damaged ({cause}). Copy it again.")

    try:
        devices = msgspec.json.decode(header.lstrip("# "), type=dict[str, _Device], strict=False)
    except msgspec.DecodeError as error:
        raise create_error(error) from None
    if not devices:
        raise create_error("it lists no device")
    # Old headers do not list the columns. Digital ones lie between the counter and the channels.
    digital_count = (column_count - sum(1 + len(device.label) for device in devices.values())) // len(devices)
    for device in devices.values():
        device.column = device.column or ["nSeq", *(f"D{n + 1}" for n in range(digital_count)), *device.label]
        count = len(device.label)
        if isinstance(device.resolution, int):
            device.resolution = [device.resolution] * count
        if not 0 < count < len(device.column) or len(device.resolution) < count:
            raise create_error("its labels, columns and resolutions do not match")
    return dict(sorted(devices.items(), key=lambda item: item[1].position))


def _create_channels(stream_name: str, device: _Device, overrides: Mapping[str, Kind]) -> tuple[Channel, ...]:
    """Return a channel for every column but the counter, in stored units."""
    count = len(device.label)
    names = make_unique_names([*device.column[1:-count], *device.label])
    bits = np.ravel(device.resolution)[-count:].tolist()
    channels = [Channel(name) for name in names[:-count]]
    for name, sensor, bit_count in zip(names[-count:], device.sensor + [""] * count, bits, strict=False):
        kind = overrides.get(f"{stream_name}.{name}".casefold()) or overrides.get(name.casefold())
        kind = kind or _get_sensor_kind(sensor) or guess_kind(Stream("", (), device.rate), Channel(name))
        channels.append(_create_sensor_channel(name, kind, sensor, bit_count, device))
    return tuple(channels)


def _get_sensor_kind(sensor: str) -> Kind | None:
    return next((kind for name, kind in _KINDS_BY_SENSOR.items() if sensor.upper().startswith(name)), None)


def _create_sensor_channel(name: str, kind: Kind, sensor: str, bits: int, device: _Device) -> Channel:
    if device.converted:
        return Channel(name, kind)
    revision = "original" if sensor.upper() == "EDABIT" else "revolution"
    template = BitalinoDriver(port="", channels={"A1": kind}, eda_sensor=revision).create_stream().channels[0]
    if template.rails is None:
        return replace(template, name=name)
    gain = _PLUX_ECG_GAIN if kind == "ecg" and not device.is_bitalino else 1.0
    scale = template.scale * (template.rails[1] + 1) / 2**bits / gain
    rails = 0.0, 2.0**bits - 1
    return replace(template, name=name, scale=scale, offset=template.offset / gain, rails=rails)


def _to_physical_stream(stream: Stream) -> Stream:
    """Return the description of `stream` after its values are converted to physical units."""
    channels = []
    for channel in stream.channels:
        converter = UnitConverter([channel])
        rails = channel.rails and tuple(converter.process(np.array([channel.rails]).T)[:, 0].tolist())
        channels.append(Channel(channel.name, channel.kind, channel.unit, rails=rails))
    return replace(stream, channels=tuple(channels))
