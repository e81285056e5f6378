"""`pilotd check`: one go or no-go verdict over all sensors, from a few seconds of health reports."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from ...bus.messages import HealthReport
from ..config.loader import DaemonConfig
from ..engine.engine import Engine
from ..engine.sinks import NullSink
from .runner import LiveRunner
from .source_review import REPORT_INTERVAL, SourceReview

CONNECT_TIMEOUT = 6.0


def collect_reports(get_report: Callable[[], HealthReport], seconds: float) -> list[HealthReport]:
    """Wait up to `CONNECT_TIMEOUT` for all sources to connect, then take two reports a second for `seconds`."""
    deadline, reports = time.monotonic() + CONNECT_TIMEOUT, []
    while time.monotonic() < deadline:
        if not any(source.state in ("waiting", "missing") for source in get_report().sources.values()):
            break
        time.sleep(0.2)
    for _ in range(max(1, round(seconds / REPORT_INTERVAL))):
        time.sleep(REPORT_INTERVAL)
        reports.append(get_report())
    return reports


def compute_verdict(reports: list[HealthReport]) -> dict[str, Any]:
    """Return the JSON verdict: `go`, the time `checked`, and the `problems` of each source, model and recorder.

    `analysed`, `recorded_only` and `not_checked` also hold lines by name, which do not affect `go`.
    """
    last = reports[-1]
    reviews = {name: SourceReview([report.sources[name] for report in reports]) for name in last.sources}
    problems = {name: list(review.find_problems()) for name, review in reviews.items()}
    notes = {
        "analysed": {name: list(review.describe_analysed()) for name, review in reviews.items()},
        "recorded_only": {name: list(review.describe_recorded_only()) for name, review in reviews.items()},
        "not_checked": {name: list(review.describe_unchecked()) for name, review in reviews.items()},
    }
    for name, model in last.models.items():
        problems[f"model {name}"] = [model.reason] if model.reason else []
        if not model.reason:
            notes["not_checked"][f"model {name}"] = ["its results. Only its inputs were checked"]
        if model.warning and not model.reason:
            notes["analysed"][f"model {name}"] = [f"with only some of its inputs. {model.warning}"]
    if last.record:
        problems["recorder"] = [last.record.reason] if last.record.reason else []
    checked = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"go": not any(problems.values()), "checked": checked, "problems": problems, **notes}


@contextmanager
def open_sources(config: DaemonConfig) -> Iterator[Callable[[], HealthReport]]:
    """Read the sources without publishing or recording, and yield a function that returns their health."""
    runner = LiveRunner(Engine(config.sources, config.models, NullSink()), config.sources)
    ready = threading.Event()
    thread = threading.Thread(target=runner.run, args=(ready.set,))
    thread.start()
    try:
        while thread.is_alive() and not ready.wait(0.1):
            pass
        yield lambda: runner.health.create_report(time.monotonic())
    finally:
        runner.stop()
        thread.join()
