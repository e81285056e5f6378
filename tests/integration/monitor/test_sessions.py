"""An operator's and an experimenter's sessions in Chromium. The tests share one daemon, whose gaze is synthetic."""

import json
import re
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from harness import DaemonProcess, create_outlet, run_cli, wait_until
from playwright.sync_api import expect
from ports import allocate_port
from screen import CHROMIUM_PATH, MonitorProcess, expect_notices, launch_chromium

from pilotd.bus import Control
from pilotd.models.perception.warning_tracker import WarningMarkers
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.execution.sessions import FlightSession
from pilotd.study.methods.perception.recordings import read_recorded_trials

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on the PATH: apt install chromium")

CONFIG = """
models.sop.file = "sop.toml"

[sources.eyes]
driver = "lsl"
name = "Eyes"
kind = "gaze"
gaze = { x = "x", y = "y", units = "normalised", areas.fuel = [0.1, 0.2, 0.3, 0.4] }
"""
STEPS = {"start": [1, 2, 12], "land": [4, 5, 6], "climb": [7, 8, 9], "taxi": [10, 11, 3]}


class GazeSender:
    """Sends synthetic gaze at 100 Hz for at most five minutes. It is NaN unless `is_tracking`."""

    def __init__(self):
        self.is_tracking, self._stop = True, threading.Event()
        self._thread = threading.Thread(target=self._send_samples)
        self._thread.start()

    def _send_samples(self):
        outlet, start, count = create_outlet("Eyes", 100, ("x", "y")), time.monotonic(), 0
        generator = np.random.default_rng(0)
        while not self._stop.wait(0.03) and count < 30_000:
            indices = np.arange(count, count := int(100 * (time.monotonic() - start)))
            values = 0.3 + 0.2 * (indices[:, None] // 40 % 2) + generator.normal(0, 5e-4, (len(indices), 2))
            outlet.push_chunk(values * (1 if self.is_tracking else np.nan), (start + indices / 100).tolist())

    def close(self):
        self._stop.set()
        self._thread.join()


class Rig:
    """A gaze sender, a daemon, a monitor on a fixed port, and a browser."""

    def __init__(self, directory, stack):
        procedures = (f"procedures.{name}.steps = {steps}\n" for name, steps in STEPS.items())
        (directory / "sop.toml").write_text("".join(procedures))
        self._stack, self.gaze = stack, stack.enter_context(closing(GazeSender()))
        self.daemon = stack.enter_context(
            closing(DaemonProcess(directory, CONFIG, ["health", "event/operator"]))
        )
        self._port = allocate_port()
        self.start_monitor()
        self.browser = stack.enter_context(launch_chromium())
        self.daemon.wait_for_state("eyes", "ok")
        self.send_command = Control().request

    def start_monitor(self):
        self.monitor = self._stack.enter_context(closing(MonitorProcess(port=self._port)))

    def list_markers(self):
        return [
            event["label"] for event in self.send_command("events")["events"] if "operator" in event["topic"]
        ]


@pytest.fixture(scope="module", autouse=True)
def runtime():
    """Overrides the fixture of each test, since the daemon outlives them."""
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PILOTD_RUNTIME_DIR", directory)
        yield Path(directory)


@pytest.fixture(scope="module")
def rig(runtime, tmp_path_factory):
    with ExitStack() as stack:
        yield Rig(tmp_path_factory.mktemp("rig"), stack)


@pytest.fixture
def open_page(rig):
    """A function that opens a view in a new tab. A script error fails the test."""
    context, errors = rig.browser.new_context(viewport={"width": 1366, "height": 768}, has_touch=True), []

    def open_view(view):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(f"{rig.monitor.url}#{view}")
        participant = rig.send_command("status")["record"].get("participant")
        expect(page.locator("#recording")).to_contain_text(participant or "Not recording")
        return page

    yield open_view
    context.close()
    rig.gaze.is_tracking = True
    if rig.send_command("status")["record"]["recording"]:
        rig.send_command("record_stop")
    assert not errors


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


# A short run may be over before a poll sees its overlay.
WATCH_OVERLAY = """() => {
    const overlay = document.getElementById("overlay");
    window.wasOverlayShown = false;
    new MutationObserver(() => (wasOverlayShown ||= !overlay.hidden)).observe(overlay, { attributes: true });
}"""


def start_presenter(page, **settings):
    for name, value in ({"repeats": 1, "shortest": 0, "longest": 0} | settings).items():
        page.locator(f"#presenter [name={name}]").fill(str(value))
    page.evaluate(WATCH_OVERLAY)
    expect(page.locator("#verdict")).to_contain_text("All sensors GO")
    get_button(page, "Start presenting").click()
    wait_until(lambda: page.evaluate("wasOverlayShown"))


def read_outcomes(page, count):
    """Wait for a run of `count` warnings, and return the last column of its table."""
    expect(page.locator("#overlay")).to_be_hidden()
    expect(page.locator("#presented td:last-child")).to_have_count(count)
    return page.locator("#presented td:last-child").all_inner_texts()


# Calls `actions[n]` in the frame in which warning n appears, so a busy machine cannot make it miss the warning.
SCRIPT_WARNINGS = """(seconds) => {
    const [warning, overlay] = ["warning", "overlay"].map((id) => document.getElementById(id));
    const acknowledge = (pointerType) => overlay.dispatchEvent(new PointerEvent("pointerdown", { pointerType }));
    const tapEndButton = () => {
        const button = document.getElementById("end-run");
        button.dispatchEvent(new PointerEvent("pointerdown", { pointerType: "touch", bubbles: true }));
        button.click();
    };
    const actions = ACTIONS;
    window.observer?.disconnect();
    let [index, wasHidden, shownAt] = [0, true, -Infinity];
    window.observer = new MutationObserver(() => {
        // A flickering warning reappears after 1.5 s.
        if (wasHidden && !warning.hidden && performance.now() - shownAt > 1000 * seconds - 100) {
            shownAt = performance.now();
            actions[index++]?.();
        }
        wasHidden = warning.hidden;
    });
    observer.observe(warning, { attributes: true });
}"""


def script_warnings(page, seconds, actions):
    page.evaluate(SCRIPT_WARNINGS.replace("ACTIONS", actions), seconds)


def test_presenter_table_equals_training_labels_at_several_durations(rig, open_page):
    file = Path(rig.send_command("record_start", participant="W1")["file"])
    page = open_page("warnings")
    script_warnings(page, 0.6, "[null, () => acknowledge('pen'), null, () => acknowledge('mouse')]")
    start_presenter(page, seconds=0.6)
    outcomes = read_outcomes(page, 4)
    assert [text[0] for text in outcomes] == list("✕✓✕✓")

    # This warning outlasts the model's window of 1 s, and is acknowledged after it.
    script_warnings(page, 2.5, "[() => (tapEndButton(), setTimeout(acknowledge, 1400, 'touch'))]")
    start_presenter(page, seconds=2.5)
    outcomes += read_outcomes(page, 1)

    hide_page = """() => {
        Object.defineProperty(document, "visibilityState", { value: "hidden", configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
        delete document.visibilityState;
    }"""
    script_warnings(page, 0.6, f"[() => acknowledge('pen'), {hide_page}]")
    onset_indices = iter(range(4))

    def drop_markers(route):
        text = route.request.post_data_json["text"]
        is_lost = text == "ack" or (text == "warning" and next(onset_indices) == 2)
        route.abort() if is_lost else route.continue_()

    page.route("**/mark", drop_markers)
    start_presenter(page, seconds=0.6)
    undelivered = "excluded: not fully marked"
    assert read_outcomes(page, 4) == [undelivered, "excluded: hidden", undelivered, "✕ no"]
    page.unroute("**/mark")
    page.reload()
    expect(page.locator("#presented")).to_contain_text("0 acknowledged, 1 missed, 3 excluded")

    start_presenter(page, seconds=60)
    onset_count = 4 + 1 + 3 + 1
    wait_until(lambda: rig.list_markers().count("warning") == onset_count)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator("#presented")).to_contain_text("0 acknowledged, 0 missed, 1 excluded")
    rig.send_command("record_stop")

    counts, sessions = Counter(), [FlightSession(StudyFlight(file, "W1", []))]
    trials = read_recorded_trials(sessions, WarningMarkers(window=1), None, excluded_counts=counts)
    labels = [f"✓ after {trial.acknowledged:.2f} s" if trial.perceived else "✕ no" for trial in trials]
    assert labels == [*outcomes, "✕ no"]
    assert trials[4].acknowledged > 1.3
    assert (counts.pop("not fully marked"), counts.total()) == (2, 2)
    assert set(counts) <= {"hidden", "cut off"}


def test_presenter_refuses_practice_a_no_go_tracker_and_a_second_tab_and_keeps_its_area(rig, open_page):
    page = open_page("warnings")
    notices, area = page.locator("#notices"), page.get_by_label("Gaze area")
    area.select_option("fuel")
    page.locator("#presenter [name=practice]").check()
    start_presenter(page, shortest=60, longest=60)
    rig.gaze.is_tracking = False
    rig.send_command("record_start", participant="W2")
    expect(notices).to_contain_text("The practice run has ended")
    get_button(page, "Start presenting").click()
    expect(notices).to_contain_text("Practice is ticked")
    page.locator("#presenter [name=practice]").uncheck()
    expect(notices).not_to_contain_text("Practice is ticked")

    expect(page.locator("#verdict")).to_contain_text("NO-GO")
    get_button(page, "Start presenting").click()
    expect(notices).to_contain_text("eyes is NO-GO")
    expect(page.locator("#overlay")).to_be_hidden()
    rig.gaze.is_tracking = True
    second_page = open_page("warnings")
    expect(second_page.get_by_label("Gaze area")).to_have_value("fuel")
    expect(notices).not_to_contain_text("NO-GO")

    start_presenter(page, shortest=60, longest=60)
    expect(second_page.locator("#verdict")).to_contain_text("All sensors GO")
    get_button(second_page, "Start presenting").click()
    expect(second_page.locator("#notices")).to_contain_text("Another window is presenting")
    page.keyboard.press("Escape")
    expect(page.locator("#overlay")).to_be_hidden()
    start_presenter(second_page, shortest=60, longest=60)
    get_button(second_page, "End run").tap()
    expect(second_page.locator("#overlay")).to_be_hidden()


def test_commands_name_their_recording_and_markers_show_what_happened(rig, open_page):
    page = open_page("monitor")
    notices = page.locator("#notices")
    page.keyboard.press("3")
    expect(page.locator("#events li").first).to_contain_text("event ✕ not recorded")
    expect(notices).to_contain_text("is not in a recording")
    page.get_by_label("Participant").fill("C1")
    get_button(page, "● Start recording").dblclick()
    expect(page.locator("#recording")).to_contain_text("C1")
    expect(page.locator("#notices .no")).to_have_count(0)

    get_button(page, "Flights").click()
    marker_count = len(rig.list_markers())
    page.keyboard.press("m")
    page.keyboard.type("gear 2 late", delay=20)
    with expect_notices(page, "Marked “gear 2 late”"), page.expect_request("**/mark") as request:
        page.keyboard.press("Enter")
    # The marker is backdated to its first key, which 11 more followed at intervals of 20 ms.
    assert (ago := request.value.post_data_json["ago"]) > 0.2
    event = wait_until(lambda: [m for m in rig.daemon.get_messages("event/") if "gear" in m["label"]])[0]
    assert event.t - event.header.get("backdated", 0) < time.monotonic() - ago

    get_button(page, "Monitor").click()
    expect(page.locator("#events li").first).to_have_text(re.compile("gear 2 late$"))
    get_button(page, "■ Stop recording").click()
    page.keyboard.press("1")
    # The page's state freezes, as in a background tab, while another client starts the next recording.
    page.route("**/state", lambda route: route.abort())
    expect(page.locator("#recording")).to_contain_text("unknown")
    rig.send_command("record_stop")
    rig.send_command("record_start", participant="C2")
    get_button(page, "■ Stop and save").click()
    expect(notices).to_contain_text(re.compile("meant for sub-C1.* but sub-C2"))
    assert rig.send_command("status")["record"]["participant"] == "C2"
    assert rig.list_markers()[marker_count:] == ["gear 2 late"]

    page.unroute("**/state")
    get_button(page, "■ Stop recording").click()
    expect(page.locator("#confirm")).to_contain_text("C2")
    rig.send_command("record_stop")
    expect(page.locator("#confirm")).to_be_hidden()


def test_unresolved_alerts_come_first_and_get_the_free_height(rig, open_page):
    page = open_page("monitor")

    def add_alerts(route):
        state = route.fetch().json()
        fault = {"topic": "alert/belt/", "state": "stale", "text": "No samples", "age": 99}
        findings = [{"topic": "alert/sop/skipped/", "text": f"Step {n}", "age": 0} for n in range(60)]
        route.fulfill(json=state | {"messages": [*state["messages"], fault, *findings]})

    page.route("**/state", add_alerts, times=1)
    expect(page.locator("#alerts li").first).to_contain_text("belt: No samples")
    assert page.locator("#alerts").bounding_box()["height"] > 300


def test_block_of_tasks_survives_a_reload_a_second_tab_and_restarts(rig, open_page):
    directory = Path(rig.send_command("record_start", participant="T1")["file"]).parent
    page, expected_rows = open_page("panel"), []

    def start_task(page):
        expect(page.locator("#trial [name=condition]")).to_have_value("special")
        get_button(page, "Start task").click()
        expect(page.locator("#prompt")).to_be_visible()
        return page.locator("#steps li").all_inner_texts()

    def type_steps(page, steps):
        for step in steps:
            page.keyboard.type(f"{step}\n")

    def expect_result(page, text):
        expected_rows.insert(0, re.compile(text))
        expect(page.locator("#results tr:has(td)")).to_have_text(expected_rows)
        expect(page.locator("#trial")).to_be_visible()

    page.locator("#trial [name=condition]").select_option("special")
    page.reload()
    first_steps = start_task(page)
    get_button(page, "Done").click()
    expect_result(page, "nothing was pressed")
    assert start_task(page) == first_steps
    type_steps(page, first_steps)
    expect_result(page, "did not follow the condition")

    assert start_task(page) == first_steps
    type_steps(page, first_steps[2:])
    expect(page.locator("#steps .done")).to_have_count(1)
    page.reload()
    expect(page.locator("#steps .done")).to_have_count(1)
    page.locator("#buttons button").first.wait_for()
    boxes = [get_button(page, step).bounding_box() for step in first_steps[:2]]
    touches = [{"x": box["x"] + 9, "y": box["y"] + 9, "id": index} for index, box in enumerate(boxes)]
    devtools = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", touches[:1]), ("touchStart", touches), ("touchEnd", [])):
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect_result(page, "special, done, 3 presses[✓✕]")

    page.evaluate("localStorage.clear()")  # The second tab must take its condition from the recording.
    second_page = open_page("panel")
    steps = start_task(second_page)
    # The buttons are 1 to 12 in one row or more, so the right arrow adds 1.
    for key in ("ArrowRight",) * (int(steps[2]) - 1):
        second_page.keyboard.press(key)
    for _ in range(3):
        second_page.keyboard.down("Enter")
    second_page.keyboard.up("Enter")
    expect(second_page.locator("#steps .done")).to_have_text(steps[2:])
    expect(get_button(second_page, steps[2])).to_be_focused()
    type_steps(second_page, steps[:2])
    expect_result(page, "special, done, 3 presses[✓✕]")
    second_page.close()

    # Both processes die in mid-trial, so the first recording is all that holds the block's progress.
    steps = start_task(page)
    type_steps(page, steps[2:])
    expect(page.locator("#steps .done")).to_have_count(1)
    for process in (rig.monitor.process, rig.daemon.process):
        process.kill()
        process.wait()
    rig.daemon.start()
    rig.start_monitor()
    wait_until(lambda: rig.monitor.post_json("state")["online"])
    expect_result(page, "interrupted")
    for expected_steps in (steps, None):
        steps = start_task(page)
        assert expected_steps in (None, steps)
        type_steps(page, steps[::-1])
        expect_result(page, "special, done, 3 presses[✓✕]")
    expect(page.locator("#condition-note")).to_contain_text("4 of 4 tasks done")
    rig.send_command("record_stop")

    assert len(list(directory.glob("*.xdf"))) == 2
    report = json.loads(run_cli("evaluate", directory, "--json").stdout)
    assert report["conditions"] == {"special": 4}
    assert [sum(row) for row in report["models"]["linear"]["confusion"]] == [1] * 4
    assert report["trials_left_out"] == {"off condition": 1, "unfinished": 1, "with no operation": 1}
