"""Flights and the debrief in real Chromium, after a real daemon was killed in mid-recording."""

import re
import time

import pytest
from harness import TIMEOUT, wait_until
from interrupted_flights import Source, write_flight
from playwright.sync_api import expect
from screen import CHROMIUM_PATH, launch_chromium

from pilotd.bus import Control

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on the PATH: apt install chromium")
TIMEOUT_MS = 1000 * TIMEOUT


def test_a_killed_and_resumed_recording_is_one_flight_with_its_gap_and_markers(daemon, monitor, tmp_path):
    def wait_for_samples(run):
        def has_samples():
            record = daemon.get_messages("health/")[-1]["record"]
            return run in record.get("file", "") and record["samples"].get("counter")

        wait_until(has_samples)

    Control().request("record_start", participant="P07")
    write_flight(
        tmp_path / "recordings", [Source("sim", "flight", 10, [(0, 75)])], [(0, 75)], participant="P08"
    )
    wait_for_samples("run-001")
    written_at = Control().request("mark", text="before the crash")["t"]
    wait_until(lambda: "before the crash" in str(monitor.post_json("state")["messages"]))
    epoch = monitor.post_json("state")["epoch"]
    daemon.process.kill()
    daemon.process.wait()
    daemon.start()
    wait_for_samples("run-002")
    max_gap = time.monotonic() - written_at + 2
    wait_until(lambda: monitor.post_json("state")["epoch"] != epoch)
    Control().request("mark", text="after the crash")

    with launch_chromium() as browser:
        page = browser.new_context().new_page()
        page.goto(monitor.url)
        for text in "before the crash", "after the crash":
            expect(page.locator("#events")).to_contain_text(text)
        expect(page.locator("#recording")).to_contain_text("Recording part 2: ")
        page.get_by_role("button", name="Flights").click()
        row, empty_row = (page.locator("#flight-list tr", has_text=name) for name in ("P07", "P08"))
        expect(row).to_contain_text("● Recording")
        expect(empty_row).to_contain_text("1:15 Empty")
        expect(empty_row.get_by_role("link", name="Open debrief")).to_have_count(0)
        Control().request("record_stop")
        with page.context.expect_page(timeout=TIMEOUT_MS) as new_tab:
            row.get_by_role("link", name="Open debrief").click(timeout=TIMEOUT_MS)
        assert re.search(r"\d:\d\d\s+Interrupted: \d:\d\d not recorded", row.inner_text())
        debrief = new_tab.value.locator("body")
        expect(debrief).to_contain_text(re.compile("before the crash.*after the crash"), timeout=TIMEOUT_MS)
        minutes, seconds = re.search(r"resumed (\d+):(\d\d) later", debrief.inner_text()).groups()
    (gap,) = next(f["gaps"] for f in monitor.post_json("flights")["flights"] if "P07" in f["file"])
    assert 0 < gap < max_gap
    assert 60 * int(minutes) + int(seconds) == pytest.approx(gap, abs=1)
