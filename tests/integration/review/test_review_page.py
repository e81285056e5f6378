"""Review in real Chromium, from `pilotd review` and from the monitor."""

import re
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from harness import run_cli, wait_until
from playwright.sync_api import expect
from review_cases import (
    BEAT_TIMES,
    MARKUP,
    MISSING_INDEX,
    MISSING_TIME,
    SECONDS,
    compute_heart_measures,
    write_flight,
)
from screen import CHROMIUM_PATH, MonitorProcess, launch_chromium

from pilotd.core.extras import EXTRAS
from pilotd.study import compute_measures, read_corrections
from pilotd.study.data.corrections import get_corrections_path

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on the PATH: apt install chromium")
NAME = "day 1/flight #1 100%.xdf"
OPENING_TIMEOUT = 150_000
"""In milliseconds. With a cold cache, the worker compiles its kernels first."""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flights")
    (directory / NAME).parent.mkdir()
    write_flight(directory / NAME)
    return directory


@pytest.fixture(scope="module")
def server(directory):
    with closing(MonitorProcess(directory, subcommand="review")) as server:
        yield server


@pytest.fixture
def flight(directory):
    get_corrections_path(directory / NAME).unlink(missing_ok=True)
    return directory / NAME


@pytest.fixture
def context(browser):
    """Fails the test on a script error in any of its pages."""
    errors = []
    with closing(browser.new_context(viewport={"width": 1366, "height": 768}, has_touch=True)) as context:
        context.on("weberror", lambda error: errors.append(error.error.stack))
        context.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        yield context
    assert not errors


def open_review(context, server):
    page = context.new_page()
    page.goto(server.url)
    page.get_by_role("link", name=NAME).click()
    expect(page.locator("#measures table")).to_be_visible(timeout=OPENING_TIMEOUT)
    return page


def get_point(page, time, start=0, end=SECONDS):
    """Return the position of `time` in the ECG's lane, whose view is from `start` to `end`."""
    box = page.locator("canvas[aria-label=ECG]").bounding_box()
    return box["x"] + box["width"] * (time - start) / (end - start), box["y"] + box["height"] / 2


def drag_span(page, start, end):
    page.mouse.move(*get_point(page, start))
    page.mouse.down()
    page.mouse.move(*get_point(page, end), steps=2)
    page.mouse.up()


def label_span(page, start, end, label):
    page.get_by_role("button", name="Select").click()
    drag_span(page, start, end)
    page.get_by_label("Label", exact=True).fill(label)
    page.keyboard.press("Enter")


def expect_measure(page, name, expected):
    """Wait until the last condition shows `expected`, which the page rounds to two decimals."""
    script = "([name, expected]) => Math.abs([...document.querySelectorAll(`[data-measure=${name}]`)].at(-1)?.textContent - expected) < 0.02"  # noqa: E501
    wait_until(lambda: page.evaluate(script, [name, expected]))


def test_a_corrected_beat_gives_the_hand_computed_measures_and_survives_a_restart(context, server, flight):
    page = open_review(context, server)
    cruise_beats = BEAT_TIMES[BEAT_TIMES > 20]
    rate, rmssd = compute_heart_measures(cruise_beats)
    uncorrected_rate, _ = compute_heart_measures(cruise_beats[cruise_beats != MISSING_TIME])
    expect_measure(page, "heart_rate_bpm", uncorrected_rate)
    page.keyboard.press("n")
    expect(page.locator("#doubtful-count")).to_have_text("1 of 1 doubtful")
    center = BEAT_TIMES[MISSING_INDEX + 1]
    page.mouse.click(*get_point(page, MISSING_TIME + 0.03, center - 5, center + 5))
    page.keyboard.press("a")
    expect_measure(page, "heart_rate_bpm", rate)
    expect(page.locator("#doubtful-count")).to_have_text("0 doubtful")
    page.keyboard.press("Control+z")
    expect_measure(page, "heart_rate_bpm", uncorrected_rate)
    assert not read_corrections(flight).beats
    page.keyboard.press("Control+Shift+z")
    expect_measure(page, "heart_rate_bpm", rate)
    row = compute_measures(flight, jobs=1).iloc[-1]
    assert (row["heart_rate_bpm"], row["rmssd_ms"]) == pytest.approx((rate, rmssd), abs=0.02)

    # A new server and a new worker, this time those of the monitor.
    with closing(MonitorProcess("--recordings", flight.parents[1])) as monitor:
        page.goto(monitor.url)
        page.get_by_role("button", name="Flights").click()
        with context.expect_page() as opened:
            page.get_by_role("link", name="Review").click()
        expect(opened.value.locator("#corrections")).to_have_text("1 corrected beat", timeout=OPENING_TIMEOUT)
        expect_measure(opened.value, "rmssd_ms", row["rmssd_ms"])


def test_two_tabs_keep_each_others_edits_and_text_stays_text(context, server, flight):
    first, second = open_review(context, server), open_review(context, server)
    # Without its polls, the second tab does not know what the first has saved.
    second.route("**/state", lambda route: route.fulfill(json={}))
    label_span(first, 30, 50, MARKUP)
    expect(first.locator("#corrections")).to_contain_text(MARKUP)
    label_span(second, 40, 60, "overlap")
    expect(second.locator("#notices")).to_contain_text("Give each moment one label")
    second.get_by_role("button", name="Exclude").click()
    expect(first.locator("#corrections")).to_contain_text("Excluded: all signals")
    corrections = read_corrections(flight)
    assert [(round(s.start), round(s.end)) for s in corrections.intervals + corrections.exclusions] == [
        (30, 50),
        (40, 60),
    ]
    expect(first.locator("#measures th").last).to_have_text(MARKUP)
    assert not first.locator("img").count()
    first.get_by_role("button", name="Delete Excluded").click()
    expect(first.locator("#corrections")).not_to_contain_text("Excluded")
    second.get_by_role("button", name="Undo").click()
    expect(second.locator("#notices")).to_contain_text("Another tab")
    assert read_corrections(flight).intervals == corrections.intervals


def test_wheel_drag_pinch_and_keys_move_the_view_and_the_track_moves_the_cursor(context, server, flight):
    page = open_review(context, server)
    shown, cursor = page.locator("#range-text"), page.locator("#cursor-text")
    page.mouse.move(*get_point(page, 50))
    page.mouse.wheel(0, -231)
    expect(shown).to_have_text("50 s shown")
    drag_span(page, 60, 40)  # A fifth of the width, so the view becomes 35 to 85 s.
    page.mouse.click(*get_point(page, 51))
    expect(cursor).to_contain_text(re.compile(r"1:00\.|0:59\.9"))
    page.keyboard.press("0")
    expect(shown).to_have_text("1:40 shown")
    devtools = context.new_cdp_session(page)
    for event, times in [("touchStart", (40, 60)), ("touchMove", (10, 90)), ("touchEnd", ())]:
        points = [dict(zip("xy", get_point(page, t), strict=True), id=i) for i, t in enumerate(times)]
        devtools.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
    expect(shown).to_have_text(re.compile(r"^2(4\.9|5|5\.1) s shown"))
    page.locator("#track").click(position={"x": 1, "y": 80})
    expect(cursor).to_have_text("Cursor at 0:00.000")


def test_requests_need_the_key_and_reach_nothing_outside_the_directory(server, directory, tmp_path):
    def post_request(name, **headers):
        path = f"{server.base_path}recordings/{quote(name, safe='')}/describe"
        return server.send_request(path, "{}", **headers)

    assert server.send_request("/review").status == 401
    assert server.send_request(f"/recordings/{quote(NAME)}/describe", "{}").status == 401
    assert post_request(NAME, Origin="http://example.org").status == 403
    assert post_request(NAME, Host="example.org").status == 403
    (outside := tmp_path / "outside.xdf").write_bytes((directory / NAME).read_bytes())
    (directory / "link.edf").symlink_to(outside)
    (directory / "record.dat").symlink_to(outside)
    (directory / "record.hea").write_text("record 1 250 100\nrecord.dat 16 200 12 0 0 0 0 ECG\n")
    for name in (str(outside), str(outside.relative_to(directory, walk_up=True)), "missing.xdf"):
        assert "There is no recording" in post_request(name).text
    for name in ("link.edf", "record.hea"):
        assert "refers to a file outside" in post_request(name).text


def test_the_command_refuses_what_it_cannot_open(tmp_path):
    assert "holds no recording" in run_cli("review", tmp_path, status=2).stderr
    assert "no recording file" in run_cli("review", tmp_path / "missing.xdf", status=2).stderr
    (tmp_path / "table.csv").write_text("ECG\n" + "1\n2\n" * 50)
    assert "--rate" in run_cli("review", tmp_path / "table.csv", status=2).stderr


def test_the_analysis_needs_no_package_of_the_study_extra(flight):
    code = f"""import sys; sys.modules.update(dict.fromkeys({EXTRAS["study"]}))
from pilotd.study.review.worker import Path, ReviewSession, find_flights
assert ReviewSession(find_flights(Path(sys.argv[1]))[0]).compute_measures()["rows"]"""
    subprocess.run([sys.executable, "-c", code, flight], check=True)
