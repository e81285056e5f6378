"""Keeps one source connected to its sender, through restarts and outages."""

import math
import time
from collections.abc import Callable, Iterator

from ...bus.streams import Stream
from ...core.errors import InputError
from ..inputs import Demand, Input, Lost, Notice, Opened, Samples, SampleSink
from .discovery import DISCOVERY
from .identity import SenderIdentity
from .inlet import Inlet
from .protocol import fetch_stream
from .receiver import SenderClosedError
from .sender import Sender

READ_TIMEOUT = 0.2
IDLE_TIMEOUT = 5.0
"""Seconds without a sample, after which the thread wakes only for a sample, a clock probe or a scan."""
SILENCE_TIMEOUT = 1.0
"""Seconds without a sample, after which a sender that scans do not list may be unreachable."""
PING_TIMEOUT = 0.5
MAX_MISSED_SCANS = 2
MAX_HALF_OPEN_SCANS = 4
"""Consecutive scans at which the connection is half-open, before it is replaced."""

_AMBIGUITY_REMEDY = "Add source_id or hostname to choose one."


class SourceReader:
    """Reads the one sender whose stream `selects` accepts. `selection` describes that filter in notices."""

    def __init__(self, selects: Callable[[Stream], bool], selection: str, identity: SenderIdentity) -> None:
        self._selects = selects
        self._selection = selection
        self._identity = identity
        self._inlet: Inlet | None = None
        self._is_selected_by_uid: dict[str, bool] = {}
        self._missed_scan_count = self._half_open_scan_count = 0
        self._closed_uid: str | None = None
        self._is_settled = False
        """Whether the last scan left no notice and listed no other matching outlet, so an equal one is redundant."""
        self._last_timestamp = math.nan
        """Of the current outlet's last sample before its connection ended, until the loss is reported."""

    def read_inputs(self, sink: SampleSink | None = None) -> Iterator[Input | None]:
        """Yield the source's inputs without end, and `None` after each wait. Steady samples go to `sink`, if any."""
        last_scan, started_at = None, time.monotonic()
        while True:
            if (senders := DISCOVERY.senders) is not last_scan and senders is not None:
                last_scan = senders
                yield from self._process_scan(senders)
            active_at = max(started_at, self._inlet.received_at) if self._inlet else started_at
            is_idle = time.monotonic() - active_at > IDLE_TIMEOUT
            timeout = DISCOVERY.get_remaining_seconds() if is_idle else READ_TIMEOUT
            is_flowing = self._inlet and self._inlet.is_flowing(time.monotonic())
            if sink and self._inlet and is_flowing and (demand := sink.get_demand()) != "yielded":
                items = self._forward_samples(self._inlet, sink, demand, last_scan)
                if self._is_redundant(senders := DISCOVERY.senders, last_scan):
                    last_scan = senders
                yield from items
            elif self._inlet:
                yield from self._read_inlet(self._inlet, timeout)
            else:
                DISCOVERY.wait_for_scan(last_scan, timeout)
            yield None

    def drain(self) -> Iterator[Input]:
        """Yield the samples that have already arrived, without waiting."""
        while inlet := self._inlet:
            received_at = inlet.received_at
            items = self._read_inlet(inlet, 0.0)
            if not self._inlet or (not items and inlet.received_at == received_at):
                return
            yield from items

    def close(self) -> None:
        """Close the connection, if there is one."""
        if inlet := self._inlet:
            self._inlet = None
            inlet.close()
            if not math.isnan(inlet.last_timestamp):
                self._last_timestamp = inlet.last_timestamp

    def _read_inlet(self, inlet: Inlet, timeout: float) -> list[Input]:
        try:
            items = inlet.read(timeout)
        except OSError as error:
            return [self._close_after_error(inlet, error)]
        if not math.isnan(self._last_timestamp):
            self._insert_loss(items, inlet.stream.sample_rate)
        return items

    def _forward_samples(
        self, inlet: Inlet, sink: SampleSink, demand: Demand, last_scan: list[Sender] | None
    ) -> list[Input]:
        try:
            inlet.forward_samples(sink, demand, lambda: self._is_redundant(DISCOVERY.senders, last_scan))
        except OSError as error:
            return [self._close_after_error(inlet, error)]
        return []

    def _is_redundant(self, scan: list[Sender] | None, last_scan: list[Sender] | None) -> bool:
        """Return whether `scan` would add nothing to `last_scan`."""
        return scan is last_scan or (self._is_settled and scan == last_scan)

    def _close_after_error(self, inlet: Inlet, error: OSError) -> Notice:
        self.close()
        if isinstance(error, SenderClosedError):
            self._closed_uid = inlet.sender.uid
        return Notice(f"The LSL connection ended: {error.strerror or error}.", disconnected=True)

    def _insert_loss(self, items: list[Input], rate: float) -> None:
        """Report the samples that the outlet pushed between two connections, before the first new one."""
        for index, item in enumerate(items):
            if isinstance(item, Samples):
                lost_count = (item.stamps.item(0) - self._last_timestamp) * rate - 1
                if 0.5 < lost_count < 2**53:
                    items.insert(index, Lost(round(lost_count), estimated=True))
                self._last_timestamp = math.nan
                return

    def _process_scan(self, senders: list[Sender]) -> Iterator[Input]:
        matches = self._find_matches(senders)
        uid = self._identity.sender.uid if self._identity.sender else None
        others = [sender for sender in matches if sender.uid != uid]
        self._is_settled = False
        # The first scan after an outlet closed may have started before.
        has_closed, self._closed_uid = self._closed_uid is not None, None
        if not has_closed and (current := next((sender for sender in matches if sender.uid == uid), None)):
            yield from self._keep_sender(current, others)
            return
        self._missed_scan_count, self._half_open_scan_count = self._missed_scan_count + 1, 0
        if self._inlet and self._missed_scan_count < MAX_MISSED_SCANS:
            return
        if self._inlet and _is_reachable(self._inlet):
            self._is_settled = not others
            yield Notice("")
            return
        successors = [sender for sender in others if self._identity.is_successor(sender)]
        if len(successors) == 1:
            yield from self._connect(successors[0])
        elif successors:
            text = f"{len(successors)} LSL streams match: {_format_senders(successors)}. {_AMBIGUITY_REMEDY}"
            yield Notice(text, disconnected=uid is not None)
        elif others:
            yield Notice(
                f"The LSL stream {self._identity.sender} is gone, and {_format_senders(others)} is another "
                "device or at another address. To read that one, select it and restart the daemon.",
                disconnected=True,
            )
        elif not has_closed:
            yield Notice(
                f"No LSL stream has {self._selection}. Check that the sender is running, and that no firewall "
                f"blocks UDP 16571 or TCP and UDP 16572-16603. Seen: {_format_senders(senders) or 'none'}.",
                disconnected=True,
            )

    def _find_matches(self, senders: list[Sender]) -> list[Sender]:
        # Every source filters every scan, so the result is cached per outlet.
        cache = self._is_selected_by_uid
        self._is_selected_by_uid = {
            sender.uid: cache[sender.uid] if sender.uid in cache else self._selects(sender.stream)
            for sender in senders
        }
        return [sender for sender in senders if self._is_selected_by_uid[sender.uid]]

    def _keep_sender(self, sender: Sender, others: list[Sender]) -> Iterator[Input]:
        """Handle a scan that lists the current outlet.

        A connection that survived an outage is kept however late its sender retransmits, since only that
        connection can deliver the samples that the sender queued.
        """
        self._identity.record_sender(sender, others)
        self._missed_scan_count = 0
        is_half_open = self._inlet and _is_half_open(self._inlet, sender)
        self._half_open_scan_count = self._half_open_scan_count + 1 if is_half_open else 0
        if not self._inlet or self._half_open_scan_count >= MAX_HALF_OPEN_SCANS:
            yield from self._connect(sender)
        elif others:
            yield Notice(f"Reading {sender}, but {_format_senders(others)} also matches. {_AMBIGUITY_REMEDY}")
        elif not is_half_open:
            self._is_settled = True
            yield Notice("")

    def _connect(self, sender: Sender) -> Iterator[Input]:
        """Subscribe to `sender`, and only then close the present connection."""
        try:
            inlet = Inlet(sender)
        except InputError as error:
            yield Notice(str(error), disconnected=True)
            return
        except OSError as error:
            yield Notice(
                f"{sender} is visible but does not answer: {error.strerror or error}. "
                "Check the firewall for TCP 16572-16603.",
                disconnected=True,
            )
            return
        is_same_outlet = self._identity.sender is not None and self._identity.sender.uid == sender.uid
        # What the old connection to the same outlet delivers from now on could repeat the new one's samples.
        items = [] if is_same_outlet else list(self.drain())
        self.close()
        if not is_same_outlet:
            self._last_timestamp = math.nan
        self._identity.record_sender(sender, [])
        self._inlet, self._closed_uid = inlet, None
        self._missed_scan_count = self._half_open_scan_count = 0
        yield from items
        yield Opened(inlet.stream)
        yield Notice("")


def _is_silent(inlet: Inlet) -> bool:
    return time.monotonic() - inlet.received_at > SILENCE_TIMEOUT


def _is_reachable(inlet: Inlet) -> bool:
    """Return whether the outlet still answers over TCP, as it does when only UDP is blocked."""
    return not _is_silent(inlet) or (inlet.is_peer_responding() and _ping_outlet(inlet.sender))


def _is_half_open(inlet: Inlet, sender: Sender) -> bool:
    """Return whether `sender` answers a new connection promptly, but not the keepalives of `inlet`.

    A congested link delays both, and its connection still holds the sender's backlog.
    """
    if not _is_silent(inlet) or inlet.is_peer_responding():
        return False
    return _ping_outlet(sender) and not inlet.is_peer_responding()


def _ping_outlet(sender: Sender) -> bool:
    try:
        fetch_stream(sender, PING_TIMEOUT)
    except OSError, InputError:
        return False
    return True


def _format_senders(senders: list[Sender]) -> str:
    return "; ".join(map(str, senders[:10])) + ("; ..." if senders[10:] else "")
