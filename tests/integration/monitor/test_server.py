"""The monitor's process, over real HTTP."""

import json
import subprocess
import sys
import time

import numpy as np
import psutil
import pylsl
from harness import DaemonProcess, create_outlet, run_cli, wait_until
from screen import MonitorProcess

from pilotd.bus import Control


def wait_for_sample_count(monitor, count):
    """Wait until the monitor has processed a health report with `count` samples, and so those samples too."""
    wait_until(lambda: f'"samples":{count},' in monitor.send_request(monitor.base_path + "state", "{}").text)


def test_server_and_kinds_load_no_kernel():
    code = """
import sys, pilotd.monitor.server, pilotd.monitor.terminal, pilotd.monitor.kinds
pilotd.monitor.kinds.describe_kinds()
print({"numba", "scipy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_requests_need_the_token_and_the_own_host_and_origin(close_on_teardown):
    monitor = close_on_teardown(MonitorProcess())
    page, state = f"/?token={monitor.token}", monitor.base_path + "state"
    listening_addresses = [
        c.laddr.ip for c in psutil.Process(monitor.process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening_addresses == ["127.0.0.1"]
    assert monitor.send_request(page).status == 200
    assert monitor.send_request(page, Host=f"localhost:{monitor.port}").status == 200
    assert monitor.send_request(state, "{}", Origin=f"http://127.0.0.1:{monitor.port}").status == 200
    for path in ("/", "/?token=", "/?token=wrong", "/?token=%C3%A9", "/main.js", "/x/state", "//state"):
        assert monitor.send_request(path).status == monitor.send_request(path, "{}").status == 401
    foreign_headers = [
        {"Host": host} for host in ("example.org", f"example.org:{monitor.port}", "127.0.0.1:1", "")
    ]
    foreign_headers += [{"Origin": origin} for origin in ("http://example.org", "null", "http://127.0.0.1:1")]
    for headers in foreign_headers:
        assert {monitor.send_request(path, "{}", **headers).status for path in ("/", page, state)} == {403}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="
    assert monitor.send_request("/", **upgrade).status == 401
    for headers in foreign_headers:
        assert {monitor.send_request(path, **upgrade, **headers).status for path in ("/", page)} == {403}
    reply = monitor.send_request(page)
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert "Set-Cookie" not in reply.headers


def test_invalid_requests_return_an_explanatory_error(close_on_teardown, tmp_path):
    (tmp_path / "flights").mkdir()
    (tmp_path / "outside.xdf").touch()
    (tmp_path / "flights" / "broken.xdf").write_text("not a recording")
    monitor = close_on_teardown(MonitorProcess("--recordings", tmp_path / "flights"))
    assert not monitor.post_json("state")["online"]
    assert "No daemon" in monitor.post_json("mark", 409, text="x")
    assert "limit" in monitor.post_json("mark", 400, text="x" * 70_000)
    assert "condition" in monitor.post_json("start-trial", 400, condition="other")
    assert "No task" in monitor.post_json("finish-trial", 409, outcome="done")
    assert monitor.send_request(monitor.base_path + "mark", b"\xff{").status == 400
    assert [flight["file"] for flight in monitor.post_json("flights")["flights"]] == ["broken.xdf"]
    for name in ("../outside.xdf", tmp_path / "outside.xdf", "", "a%00.xdf"):
        assert monitor.send_request(f"{monitor.base_path}debrief?file={name}").status == 400
    debrief = f"{monitor.base_path}debrief?file=broken.xdf"
    response = wait_until(lambda: (reply := monitor.send_request(debrief)).status != 202 and reply)
    assert (response.status, "broken.xdf" in response.text) == (409, True)
    assert "--port" in run_cli("monitor", "--port", monitor.port, status=1).stderr
    assert "--marker" in run_cli("monitor", "--marker", "", status=2).stderr
    monitor.close()
    assert monitor.process.returncode == 0


def test_wide_fast_stream_is_decimated_with_its_peaks_and_memory_is_released(tmp_path, close_on_teardown):
    outlet = create_outlet("Wide", 2048, [f"c{index}" for index in range(64)])
    close_on_teardown(DaemonProcess(tmp_path, 'sources.wide = { driver = "lsl", name = "Wide" }', ["health"]))
    monitor = close_on_teardown(MonitorProcess())
    wait_until(lambda: monitor.post_json("state")["online"] and outlet.have_consumers())
    values = np.random.default_rng(0).normal(size=(4096, 64)).astype("f4")
    values[1001, 63], values[3002, 63] = 500, -700
    start = pylsl.local_clock()
    for first in range(0, len(values), 32):
        time.sleep(max(0, start + first / 2048 - pylsl.local_clock()))
        outlet.push_chunk(values[first : first + 32], start + (first + 31) / 2048)
    wait_for_sample_count(monitor, len(values))

    def get_complete_rows():
        """The batch that held the report is flushed only at its end."""
        rows = monitor.post_json("state", columns={"wide": [63]})["traces"]["wide"]
        return len(rows["t"]) >= 195 and rows

    rows = wait_until(get_complete_rows)
    assert len(rows["t"]) <= 260
    assert (max(rows["high"]["63"]), min(rows["low"]["63"])) == (500, -700)
    assert list(rows["low"]) == ["63"]

    server = psutil.Process(monitor.process.pid)
    initial_rss = server.memory_info().rss
    server.suspend()
    try:
        for _ in range(160):  # 21 MB on the bus.
            outlet.push_chunk(values[:256])
            time.sleep(0.01)
    finally:
        server.resume()
    wait_for_sample_count(monitor, len(values) + 160 * 256)
    wait_until(lambda: server.memory_info().rss - initial_rss < 3e6)


def test_trial_is_interrupted_when_the_recording_changes_and_is_repeated(monitor, daemon):
    def start_trial(**options):
        monitor.post_json("start-trial", condition="segment", **options)
        return monitor.post_json("state")["panel"]["running"]

    def wait_for_outcome():
        panel = wait_until(lambda: not (panel := monitor.post_json("state")["panel"])["running"] and panel)
        return panel["finished"][-1]["outcome"], panel["finished"][-1]["recorded"]

    control = Control()
    control.request("record_start", participant="P01")
    first = start_trial()
    monitor.post_json("press", text=first["steps"][0], ago=30)
    assert monitor.post_json("state")["panel"]["running"]["press_count"] == 0, "it is older than the trial"
    monitor.post_json("finish-trial", outcome="done")
    assert wait_for_outcome() == ("done", True)
    second = start_trial()
    control.request("record_stop")
    assert wait_for_outcome() == ("interrupted", False)

    start_trial(practice=True)
    control.request("record_start", participant="P01")
    assert wait_for_outcome() == ("interrupted", False)

    assert start_trial()["steps"] == second["steps"] != first["steps"]
    daemon.stop()
    daemon.start()
    assert wait_for_outcome() == ("interrupted", False)
    end_markers = [
        event["label"]
        for event in daemon.get_messages("event/operator/")
        if event["label"].startswith("task-")
    ]
    assert end_markers == ["task-done"]


def test_trials_are_randomized_timed_and_recorded_for_evaluate(monitor, daemon, tmp_path):
    def get_running_trial():
        return monitor.post_json("state")["panel"]["running"]

    assert "Nothing is being recorded" in monitor.post_json("start-trial", 409, condition="segment")
    procedures = monitor.post_json("procedures")["procedures"]
    monitor.post_json("start-recording", participant="P01")
    assert "Practice" in monitor.post_json("start-trial", 409, condition="segment", practice=True)
    for _ in procedures:
        monitor.post_json("start-trial", condition="segment")
        trial = get_running_trial()
        assert 7 <= len(trial["steps"]) <= 9
        assert f" {' '.join(trial['steps'])} " in f" {' '.join(procedures[trial['task']]['steps'])} "
        assert "is running" in monitor.post_json("start-trial", 409, condition="segment")
        for step in trial["steps"]:
            monitor.post_json("press", text=step)
        assert get_running_trial() is None
    monitor.post_json("start-trial", condition="abnormal", task="MCCCR")
    monitor.post_json("press", text="44")
    monitor.post_json("finish-trial", outcome="timeout")
    monitor.post_json("start-trial", condition="abnormal", timeout=1)
    wait_until(lambda: get_running_trial() is None)
    monitor.post_json("start-trial", condition="special")
    monitor.post_json("stop-recording")

    finished = monitor.post_json("state")["panel"]["finished"]
    assert sorted(trial["task"] for trial in finished[:5]) == sorted(procedures)
    assert [trial["outcome"] for trial in finished] == ["done"] * 5 + ["timeout", "timeout", "cancelled"]
    assert all(trial["recorded"] for trial in finished)
    daemon.synchronize()
    assert [event["task"] for event in daemon.get_messages("event/@panel/")][-1] == "MCCCR"
    report = json.loads(run_cli("evaluate", tmp_path / "recordings", "--json").stdout)
    assert (report["rows"], report["trials_left_out"]) == (6, {"cancelled": 1, "with no operation": 1})
