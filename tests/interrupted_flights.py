"""Writes synthetic recordings as the daemon does, with dropouts, crashes and reboots at known times."""

import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from harness import make_stream

from pilotd.bus.streams import TEXT
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import StateChange
from pilotd.daemon.engine.sinks import NullSink
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import EngineSetup, RecordingEnd, RecordingStart
from pilotd.drivers.files.xdf.repair import repair_in_place
from pilotd.drivers.inputs import ClockOffset, Notice, Opened, Samples
from pilotd.drivers.settings import SourceSettings

UNIX_TIME = 1_799_000_000.0
"""The wall clock at flight time 0: 3 January 2027, 18:13:20 UTC."""
UPTIME = 5000.0
"""The daemon's clock at flight time 0."""


@dataclass
class Source:
    """A device. All times are seconds of flight time. At `rate` 0, it sends at `event_times`."""

    name: str
    kind: str
    rate: float = 0.0
    outages: list = field(default_factory=list)
    flat_spans: list = field(default_factory=list)
    event_times: list = field(default_factory=list)
    signal: object = np.sin
    remote_uptime: float | None = None
    """The sender's clock at flight time 0, if it is on another host."""

    def create_inputs(self, start, end, clock):
        """Return (flight time, input) pairs for a daemon that runs from `start` to `end`, with `clock` at time 0."""
        stream = make_stream(self.name, self.kind, self.rate, dtype=TEXT if self.kind == "marker" else "<f8")
        sender_clock, items = self.remote_uptime or clock, []
        edges = np.clip([-math.inf, *np.ravel(self.outages), math.inf], start, end).reshape(-1, 2)
        for first, last in edges[edges[:, 0] < edges[:, 1]].tolist():
            items += [(first, Opened(stream)), (first, Notice(""))]
            if self.remote_uptime:
                items.append((first, ClockOffset(clock - sender_clock)))
            if self.rate:
                times = np.arange(math.ceil(first * self.rate), math.ceil(last * self.rate)) / self.rate
            else:
                times = np.array([t for t in self.event_times if first <= t < last])
            for chunk in np.split(times, np.flatnonzero(np.diff(times // 1)) + 1) if len(times) else ():
                items.append((chunk[-1], Samples(chunk + sender_clock, self._compute_values(chunk)[:, None])))
            if last < end:
                items += [(last, Notice("Unplugged.", True)), (last, StateChange(last + clock, "stale", ""))]
        return items

    def _compute_values(self, times):
        if self.kind == "marker":
            return np.array([f"mark{t:g}" for t in times], object)
        values = self.signal(times)
        for start, end in self.flat_spans:
            values[(times >= start) & (times < end)] = 0.123
        return values


def write_flight(
    directory, sources, part_spans, *, reboots=(), is_legacy=False, first_run=1, participant="P07"
):
    """Write a file for each of `part_spans`, and return the paths. All parts but the last end in a crash.

    The host reboots before each part whose index is in `reboots`. With `is_legacy`, the journal has only the
    fields of pilotd 0.2.0.
    """
    paths, clock, boot_id = [], UPTIME, "boot0"
    labels = {"participant": participant, "session": "1", "task": "circuit"}
    settings = {source.name: SourceSettings() for source in sources}
    setup = EngineSetup.from_engine(Engine(settings, {}, NullSink()))
    for index, (start, end) in enumerate(part_spans):
        if index in reboots:
            clock, boot_id = 20.0 - start, f"boot{index}"
        fields = {"flight_id": f"{participant}-{first_run}", "part_index": index, "boot_id": boot_id}
        begin = RecordingStart(labels, **({} if is_legacy else {**fields, "unix_time": UNIX_TIME + start}))
        items = [(start, "", begin), (start, "", setup)]
        items += [(t, s.name, item) for s in sources for t, item in s.create_inputs(start, end, clock)]
        is_last = index == len(part_spans) - 1
        items = sorted(items + [(end, "", RecordingEnd())] * is_last, key=lambda item: item[0])
        encoder, data = RecordingEncoder(settings), b""
        for now in np.r_[np.arange(start, end, 1.0), end].tolist():
            count = sum(t <= now for t, _, _ in items)
            data += encoder.encode([(t + clock, *rest) for t, *rest in items[:count]], now + clock)
            del items[:count]
        created_at = datetime.fromtimestamp(UNIX_TIME + start, UTC).strftime("%Y-%m-%dT%H:%M:%S%z").encode()
        data = re.sub(rb"(?<=<datetime>)[^<]*", created_at, data, count=1)
        path = directory / f"sub-{participant}_ses-1_task-circuit_run-{first_run + index:03}_physio.xdf"
        path.write_bytes(data + (encoder.encode_footers() if is_last else b"\x04\xff\x01"))
        repair_in_place(path)
        paths.append(path)
    return paths
