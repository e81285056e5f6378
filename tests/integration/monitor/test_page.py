"""The page in real Chromium, with a real daemon and real LSL behind it."""

import re
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import pyxdf
from harness import CLI_COMMAND, wait_until
from playwright.sync_api import expect
from ports import allocate_port
from screen import CHROMIUM_PATH, MonitorProcess, expect_notices, launch_chromium

from pilotd.bus import Control, messages
from pilotd.bus.publisher import Publisher
from pilotd.monitor.warning_plan import WarningPlan

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on the PATH: apt install chromium")


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, a CSP violation or a request to another host."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    page.on(
        "request", lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url)
    )
    yield page
    context.close()
    assert not errors


def get_tile(page, name):
    return page.locator(f".tile[data-name={name}]")


def start_recording(page):
    page.get_by_label("Participant").fill("P07")
    page.locator("#record").get_by_label("Task").fill("circuit")
    page.get_by_role("button", name="Start recording").click()
    expect(page.locator("#recording")).to_contain_text(re.compile("● Recording .* P07 · circuit"))


def list_markers(daemon):
    return [message["label"] for message in daemon.get_messages("event/operator/")]


def expect_traces_to_move(page):
    caption = page.locator(".chart-row small").first
    expect(caption).to_contain_text(" to ")
    screenshot, values = page.locator("#chart").screenshot(), caption.inner_text()
    expect(caption).not_to_have_text(values)
    wait_until(lambda: page.locator("#chart").screenshot() != screenshot)


def test_traces_scroll_and_a_closed_sender_turns_its_tile_red(page, monitor, sender):
    page.goto(monitor.url)
    expect(get_tile(page, "counter")).to_contain_text(re.compile(r"✓ GO[\d.]+ Hz · 0 lost"))
    expect(get_tile(page, "Disk")).to_contain_text("B free")
    expect_traces_to_move(page)
    sender.close()
    expect(get_tile(page, "counter")).to_contain_text("NO-GO")
    expect(get_tile(page, "counter")).to_contain_text("No samples are arriving")
    expect(get_tile(page, "counter")).to_have_css("background-color", "rgb(107, 22, 18)")
    expect(page.locator("#verdict")).to_have_text("✕ NO-GO: counter")
    expect(page.locator(".chart-row.invalid")).to_contain_text("stale")


def test_record_mark_and_stop_write_a_flight_and_markup_is_escaped(page, monitor, tmp_path):
    markup = "<img src=x onerror=\"document.title='run'\"> $$x$$ &amp;"
    page.goto(monitor.url)
    page.get_by_label("Participant").fill("P 07")
    page.get_by_role("button", name="Start recording").click()
    assert not Control().request("status")["record"]["recording"]
    start_recording(page)
    page.get_by_label("Time shown").focus()
    page.keyboard.press("2")
    page.keyboard.press("m")
    page.keyboard.type(f"{markup}\n")
    expect(page.locator("#events li").first).to_contain_text(markup)
    expect(page.locator(".chart-row")).to_contain_text("<b>one</b>")
    assert page.locator("img, .chart-row b").count() == 0

    page.get_by_role("button", name="Stop recording").click()
    page.get_by_role("button", name="Keep recording").click()
    assert Control().request("status")["record"]["recording"]
    page.get_by_role("button", name="Stop recording").click()
    with expect_notices(page, "Saved"):
        page.get_by_role("button", name="Stop and save").click()
    expect(page.locator("#recording")).to_contain_text("Not recording")
    [file] = tmp_path.rglob("sub-P07_*_task-circuit_*.xdf")
    [marker_stream], _ = pyxdf.load_xdf(file, select_streams=[{"name": "operator"}])
    assert marker_stream["time_series"] == [["landing"], [markup]]

    page.keyboard.press("1")
    expect(page.locator("#notices")).to_contain_text("“take-off” is not in a recording")
    page.get_by_role("button", name="Flights").click()
    with page.context.expect_page() as new_tab:
        page.get_by_role("link", name="Open debrief").click()
    expect(new_tab.value.locator("body")).to_contain_text(markup, timeout=120_000)


def test_panel_presses_change_the_intent(page, monitor, daemon):
    page.goto(f"{monitor.url}#panel")
    verdict = page.locator("#panel-models .verdict")
    for steps, procedure in (("44 7 10 11 45", "MCCCR"), ("7 38 7 41 8 39", "FMS-RCFO")):
        for step in steps.split():
            page.locator("#buttons").get_by_role("button", name=step, exact=True).click()
        expect(verdict).to_have_text(procedure)
    expect(page.locator("#panel-models")).to_contain_text("Next: 7")

    page.locator("#trial").get_by_label("Task").select_option("PIPT")
    page.locator("#trial").get_by_label("Practice").check()
    buttons_box = page.locator("#buttons").bounding_box()
    page.get_by_role("button", name="Start task").click()
    expect(page.locator("#countdown")).to_have_text(re.compile(r"2:5\d"))
    page.reload()
    expect(page.locator("#steps .next")).to_be_visible()
    expect(page.locator("#panel-models")).to_contain_text("No operation since the task began")
    page.get_by_role("button", name="Cancel task").dispatch_event("click", {"detail": 2})
    assert page.locator("#buttons").bounding_box() == buttons_box
    for step in page.locator("#steps li").all_inner_texts():
        page.locator("#buttons").get_by_role("button", name=step, exact=True).click()
    expect(page.locator("#results")).to_contain_text(
        re.compile(r"PIPTsegment, done, \d presses, not recorded")
    )
    wait_until(lambda: list_markers(daemon)[1:] == ["condition:segment", "task:PIPT", "task-done"])
    expect(page.locator("#panel-models")).to_contain_text("No operation since the task ended")

    page.set_viewport_size({"width": 820, "height": 1180})
    buttons_box = page.locator("#buttons").bounding_box()
    Control().request("record_start", participant="P" * 40, task="T" * 40)
    expect(page.locator("#recording")).to_contain_text("● Recording")
    assert page.locator("#buttons").bounding_box() == buttons_box


def test_resolved_alerts_leave_the_model_cards_in_view_on_a_tablet(page, monitor):
    def add_alerts(route):
        state = route.fetch().json()
        alerts = [
            {"topic": "alert/belt/", "state": alert_state, "text": "No samples", "age": 99}
            for alert_state in ("stale", "ok") * 20
        ]
        route.fulfill(json=state | {"messages": [*state["messages"], *alerts]})

    page.route("**/state", add_alerts, times=1)
    page.goto(monitor.url)
    expect(page.locator("#alerts li")).to_have_count(40)
    # The height of the signals card stands in for a rig with many channels.
    for width, height, signals_height in ((1024, 768, 900), (820, 1180, 520)):
        page.set_viewport_size({"width": width, "height": height})
        page.locator("#strip").evaluate(
            "(node, height) => { node.style.height = `${height}px`; }", signals_height
        )
        expect(page.locator("#models section")).to_be_in_viewport(ratio=0.99)


def test_late_monitor_shows_last_intent_keeps_request_order_and_detects_a_freeze(
    page, daemon, close_on_teardown
):
    control = Control()
    control.request("record_start")
    for step in ("7", "38", "7", "41"):
        control.request("operation", name=step)
    page.goto(close_on_teardown(MonitorProcess()).url)
    expect(page.locator("#models")).to_contain_text("FMS-RCFO Next: 8")

    blocked_routes = []
    page.route("**/mark", lambda route: blocked_routes.append(route), times=1)
    page.keyboard.press("1")
    page.keyboard.press("2")
    page.get_by_role("button", name="Stop recording").click()
    page.get_by_role("button", name="Stop and save").click()
    wait_until(lambda: page.wait_for_timeout(700) or blocked_routes)
    assert control.request("status")["record"]["recording"]
    with expect_notices(page, "Marked “take-off”.*Marked “landing”.*Saved"):
        blocked_routes[0].continue_()

    expect(page.locator("#frozen")).to_have_css("opacity", "0")
    page.evaluate("() => { window.setTimeout = () => {}; }")
    expect(page.locator("#frozen")).to_have_css("opacity", "1")


# Logs each frame's time and whether it showed the warning, and presses Space once the first warning is drawn.
LOG_FRAMES = """() => {
    const [warning, frameLog] = [document.getElementById("warning"), (window.frameLog = [])];
    let [previousTime, hasPressed] = [0, false];
    requestAnimationFrame(function logFrame(time) {
        frameLog.push([previousTime, !warning.hidden]);
        previousTime = time;
        requestAnimationFrame(logFrame);
    });
    new MutationObserver(() => {
        if (warning.hidden || hasPressed) return;
        hasPressed = true;
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: " ", code: "Space", bubbles: true }));
    }).observe(warning, { attributes: true });
}"""


def verify_frames(frames, plan, duration):
    """Assert that `frames` show each warning of `plan` for `duration` seconds, and return the onsets in seconds."""
    onsets_ms = []
    for time_ms, is_visible in frames:
        elapsed = (time_ms - onsets_ms[-1]) / 1000 if onsets_ms else duration
        if elapsed < duration:
            assert is_visible != ("flicker" in plan[len(onsets_ms) - 1]["coding"] and elapsed % 1.5 >= 1)
        elif is_visible:
            onsets_ms.append(time_ms)
    assert len(onsets_ms) == len(plan)
    return np.array(onsets_ms) / 1000


def test_the_presenter_marks_each_onset_and_acknowledgement(page, monitor, daemon):
    page.goto(monitor.url)
    start_recording(page)
    page.get_by_role("button", name="Warnings").click()
    for name, value in {"repeats": 1, "seconds": 1.6, "shortest": 0.3, "longest": 0.9, "seed": 3}.items():
        page.locator(f"#presenter [name={name}]").fill(str(value))
    page.evaluate(LOG_FRAMES)
    page.get_by_role("button", name="Start presenting").click()
    expect(page.locator("#presented")).to_contain_text("✓ after")
    assert page.locator("#presented").inner_text().count("✕ no") == 3

    wait_until(lambda: "presenter-end" in list_markers(daemon))
    plan = WarningPlan(3, 1, 0.3, 0.9).generate_warnings()
    assert [text for text in list_markers(daemon) if "coding:" in text] == [
        f"coding:{warning['coding']}" for warning in plan
    ]
    onsets, [ack] = (
        [event.t for event in daemon.get_messages("event/operator/") if event["label"] == label]
        for label in ("warning", "ack")
    )
    assert onsets[0] < ack < onsets[0] + 1.6
    drawn_onsets = verify_frames(page.evaluate("frameLog"), plan, 1.6)
    # A stall can only delay an onset, and it changes the marker intervals on both sides of that one.
    delays = np.diff(drawn_onsets) - [1.6 + warning["gap"] for warning in plan[1:]]
    assert 0 <= delays.min() < 0.5
    assert np.abs(np.diff(onsets) - np.diff(drawn_onsets)).min() < 0.25

    page.locator("#presenter [name=repeats]").fill("100")
    page.get_by_role("button", name="Start presenting").click()
    expect(page.locator("#overlay")).to_be_visible()
    Control().request("record_stop")
    expect(page.locator("#overlay")).to_be_hidden()


def test_page_reconnects_after_restarts_and_shows_a_replay(page, daemon, close_on_teardown):
    port = allocate_port()
    first = close_on_teardown(MonitorProcess(port=port))
    page.goto(first.url)
    start_recording(page)
    first.close()
    expect(page.locator("#recording")).to_contain_text("unknown")
    second = close_on_teardown(MonitorProcess(port=port))
    assert second.url == first.url and second.base_path != first.base_path
    expect(page.locator("#recording")).to_contain_text("● Recording")
    wait_until(lambda: Control().request("status")["record"]["seconds"] > 3)
    file = Path(Control().request("record_stop")["file"])

    daemon.process.kill()
    daemon.process.wait()
    expect(page.locator("#banner")).to_contain_text("stopped answering")
    expect(get_tile(page, "counter")).to_contain_text("UNKNOWN")
    with subprocess.Popen([*CLI_COMMAND, "replay", file, "--speed", "0.1"]) as replay:
        try:
            expect(page.locator("#recording")).to_contain_text("Replay")
            expect(page.get_by_role("button", name="Start recording")).to_be_disabled()
            expect_traces_to_move(page)
            wait_until(lambda: "replay" in second.post_json("mark", 409, text="x"))
        finally:
            replay.terminate()
    daemon.start()
    expect(page.locator("#recording")).to_contain_text("Not recording")
    expect(page.locator("#verdict")).to_contain_text("All sensors GO")


PLUGIN = """
from pilotd.bus.messages import Feature
from pilotd.dsp.kinds.base import Display, FeatureOutput, SignalKind

class GripFeature(Feature):
    kind: str = "grip"
    force: float | None = None

OUTPUT = FeatureOutput(message_type=GripFeature, units={"force": "N"}, title="Grip", short_title="Grip", decimals=2)
KIND = SignalKind(name="grip", outputs=(OUTPUT,), display=Display(order=1, row_count=1, color="#ff00ff"))
"""
COUNT_MAGENTA_PIXELS = """(canvas) => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return new Uint32Array(pixels.buffer).filter((pixel) => (pixel & 0xffffff) === 0xff00ff).length;
}"""


def test_installed_kind_and_model_type_are_shown(page, tmp_path, runtime, monkeypatch, close_on_teardown):
    (tmp_path / "grip.py").write_text(PLUGIN)
    (metadata := tmp_path / "grip-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: grip\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[pilotd.kinds]\ngrip = grip:KIND\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    kinds = {"heart": "ecg", "left": "grip", "right": "grip", "cue": "marker"}
    channels = [messages.ChannelHealth(name=name, kind=kind) for name, kind in kinds.items()]
    sources = {"yoke": messages.SourceHealth(state="ok", valid=True, nominal_rate=100, channels=channels)}
    models = {"tension": messages.ModelHealth(valid=True, reason=None, method="threshold", sources=["yoke"])}
    page.goto(close_on_teardown(MonitorProcess("--endpoint", endpoint := f"ipc://{runtime}/bus")).url)

    with Publisher(endpoint) as publisher:

        def publish_and_check_page():
            seq = next(sequence_numbers)
            t = seq + np.arange(100) / 100
            payload = t.tobytes() + np.sin(np.outer(t, [3, 4, 5, 6])).tobytes()
            feature = messages.Feature(seq=seq, t=seq, kind="grip").to_dict() | {"force": 1.234}
            publisher.send("health/", messages.HealthReport(seq=seq, t=seq, sources=sources, models=models))
            publisher.send("feature/yoke/", feature)
            publisher.send(
                "intent/tension/", messages.Intent(seq=seq, t=seq, label="tense", scores={"tense": 0.9})
            )
            header = messages.SampleHeader(seq=seq, t=seq + 0.99, n=100, channels=4, dtype="<f8")
            publisher.send("signal/yoke/", header, payload)
            # The page shows these values only while they keep arriving.
            return (
                page.locator("#chart").evaluate(COUNT_MAGENTA_PIXELS)
                and page.locator("#vitals").text_content() == "Grip 1.23 N"
                and re.search(
                    "Model tension.*tense.*90%", page.locator("[data-model=tension]").text_content()
                )
            )

        sequence_numbers = count()
        wait_until(publish_and_check_page)
    expect(page.locator(".chart-row span")).to_have_text(["yoke left", "yoke heart"])
