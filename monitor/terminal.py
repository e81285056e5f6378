"""A live view of the bus for a terminal."""

import time
from collections import Counter, deque
from collections.abc import Callable

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from ..bus import Message, Subscriber, messages
from ..bus.messages import GradeResult, IconFeature, Intent, OperationIntent, WarningIntent, WindowIntent
from ..bus.topics import SIGNAL, get_family, get_sender
from ..dsp.kinds import flight
from ..dsp.kinds.registry import get_kind, load_outputs
from .kinds import format_unit

_BARS = "▁▂▃▄▅▆▇█"
_CLOSE_UP_SECONDS, _TRACE_SECONDS = 4.0, 12.0
_INSTRUMENTS = ("airspeed", "height", "heading", "roll", "throttle", "flaps")


class TerminalView:
    """The latest state of the bus, which renders as a panel or as a line of text."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.message_counts: Counter[str] = Counter()
        """By name of a topic family."""
        self.valid_intent_count = 0
        self.grades: dict[str, GradeResult] = {}
        self._sources: dict[str, messages.SourceHealth] = {}
        self._intents: dict[str, Intent] = {}
        self._icons: dict[str, Text] = {}
        self._last_event = ""
        self._alerts: deque[str] = deque(maxlen=3)
        self._unprinted_alerts: deque[str] = deque(maxlen=20)
        self._instruments: dict[str, str] = {}
        self._features: dict[tuple[str, str, str], str] = {}
        self._traces: dict[str, deque[tuple[float, np.ndarray]]] = {}

    def add_message(self, message: Message) -> None:
        """Update the state from `message`."""
        family, sender = get_family(message.topic), get_sender(message.topic)
        self.message_counts[family.name if family else "unknown"] += 1
        if message.values is not None:
            if family is SIGNAL:
                self._add_samples(sender, message.t, message.values)
            return
        # A `StateAlert` is ignored, since the table of sources shows the state.
        match header := message.parse_header():
            case messages.HealthReport():
                self._sources = header.sources
            case Intent():
                self._intents[sender] = header
                self.valid_intent_count += header.valid
            case GradeResult():
                self.grades[header.exercise] = header
            case messages.Alert() | messages.UnscannedAlert():
                self._alerts.append(f"alert: {header.text}")
                self._unprinted_alerts.append(self._alerts[-1])
            case IconFeature():
                cells = _format_sparkline(np.array(header.icon), 56) if header.valid else header.reason
                self._icons[header.name] = Text(f"icon {header.name:<12} {cells}")
            case messages.Feature(kind=kind) if kind in load_outputs():
                self._add_feature(sender, kind, message)
            case messages.LabelledEvent():
                self._last_event = f"{sender}: {header.label}"

    def _get_channels(self, source: str) -> list[messages.ChannelHealth]:
        return self._sources[source].channels if source in self._sources else []

    def _add_feature(self, source: str, kind: str, message: Message) -> None:
        output, name = load_outputs()[kind], message.header.get("channel", "")
        channel_units = {channel.name: channel.unit for channel in self._get_channels(source)}
        unit = format_unit(output.get_displayed_unit(channel_units.get(name, "")))
        value = message[output.displayed_field]
        text = f"{value:.{output.decimals}f} {unit}" if message.valid and value is not None else "invalid"
        self._features[source, kind, name] = f"{output.short_title} {text}".strip()

    def _add_samples(self, source: str, t: float, values: np.ndarray) -> None:
        channels = self._get_channels(source)
        display = get_kind(channels[0].kind).display if channels else None
        trace = self._traces.setdefault(source, deque())
        trace.append((t, values[:, 0]))
        while trace[0][0] < t - (_CLOSE_UP_SECONDS if display and display.needs_close_up else _TRACE_SECONDS):
            trace.popleft()
        if any(channel.kind == flight.KIND.name for channel in channels):
            for channel, value in zip(channels, values[-1], strict=False):
                if channel.name in _INSTRUMENTS:
                    text = f"{value:z.0f} {channel.unit}" if channel.unit else f"{value:z.0%}"
                    self._instruments[channel.name] = f"{channel.name} {text}"

    def render_lines(self) -> str:
        """Return a line for each alert since the previous call, and then one line with the current state."""
        states = ", ".join(f"{name} {source.state}" for name, source in self._sources.items())
        intents = (f"{name}: {_format_intent(intent)}" for name, intent in self._intents.items())
        parts = [", ".join(self._instruments.values()), *intents, *map(_format_grade, self.grades.values())]
        parts += [self._last_event, ", ".join(self._features.values()), states or "waiting for the daemon"]
        alerts = list(self._unprinted_alerts)
        self._unprinted_alerts.clear()
        return "\n".join([*alerts, " | ".join(filter(None, parts))])

    def render_panel(self, width: int) -> Panel:
        """Return a panel of `width` columns. Results come first, since a short terminal cuts off the end."""
        lines = [Text(", ".join(self._instruments.values()), "bold")] if self._instruments else []
        for name, intent in self._intents.items():
            lines.append(Text(f"{name}: {_format_intent(intent)}", "bold" if intent.valid else "dim"))
            if isinstance(intent, WindowIntent):
                for label, score in (intent.scores or {}).items():
                    lines.append(Text(f"  {label:<14} {'█' * round(30 * score):<30} {score:.2f}"))
        for grade in self.grades.values():
            lines.append(Text(_format_grade(grade), "bold" if grade.valid else "dim"))
        lines += [Text(alert, "bold red") for alert in self._alerts]
        lines += [Text(self._last_event, "yellow"), Text(", ".join(self._features.values()))]
        table = Table("Source", "State", "Rate", "Signal", box=None, pad_edge=False)
        for name, source in self._sources.items():
            rate = f"{source.rate:.0f} Hz" if source.rate else ""
            if not source.valid:
                table.add_row(Text(name), Text(source.state, "bold red"), rate, Text(source.reason or ""))
            elif trace := [values for _, values in self._traces.get(name, ())]:
                sparkline = _format_sparkline(np.concatenate(trace), max(10, width - 42))
                table.add_row(Text(name), Text(source.state, "green"), rate, Text(sparkline, "cyan"))
        return Panel(Group(*lines, table, *self._icons.values()), title=Text(self.title))


def _format_intent(intent: Intent) -> str:
    prefix = f"{intent.area or 'the'} warning " if isinstance(intent, WarningIntent) else ""
    if not intent.valid:
        return f"{prefix}invalid ({intent.reason})"
    if isinstance(intent, messages.MultiscaleIntent) and intent.is_regression:
        return f"{intent.value:.3g}"
    # "pending" and "unknown" need not have a score.
    score = (intent.scores or {}).get(intent.label or "")
    text = f"{prefix}{intent.label}" + ("" if score is None else f" ({score:.2f})")
    if not isinstance(intent, OperationIntent):
        return text
    if intent.finished:
        return f"{text}, finished"
    if intent.expected:
        return f"{text}, {intent.progress:.0%} done, next {' or '.join(intent.expected)}"
    return f"{text} after {intent.operation}"


def _format_grade(grade: GradeResult) -> str:
    if not grade.valid:
        return f"grade of {grade.exercise}: invalid ({grade.reason})"
    if not grade.abnormal:
        return f"grade of {grade.exercise}: {grade.label}, normal"
    causes = " and ".join(parameter["name"] for parameter in grade.details.get("parameters", [])[:2])
    return f"grade of {grade.exercise}: {grade.label}, abnormal" + (f" in {causes}" if causes else "")


def _format_sparkline(values: np.ndarray, width: int) -> str:
    """Each of up to `width` characters shows the maximum of its bin of `values`, so that R peaks survive."""
    peaks = np.maximum.reduceat(np.nan_to_num(values), np.unique(np.arange(width) * len(values) // width))
    heights = (peaks - peaks.min()) / (np.ptp(peaks) or 1)
    return "".join(_BARS[round(7 * height)] for height in heights)


def show_view(subscriber: Subscriber, view: TerminalView, is_running: Callable[[], bool]) -> None:
    """While `is_running()`, redraw a panel in a terminal, or write a line each second to a pipe or a file."""
    console = Console()
    with Live(console=console, auto_refresh=False) as live:
        while is_running():
            deadline = time.monotonic() + (0.1 if console.is_terminal else 1.0)
            while (timeout := deadline - time.monotonic()) > 0 and (message := subscriber.receive(timeout)):
                view.add_message(message)
            if console.is_terminal:
                live.update(view.render_panel(console.width), refresh=True)
            else:
                print(view.render_lines(), flush=True)
