"""`pilotd demo` as a user runs it."""

import os
import re
import signal
import subprocess
import urllib.request
from contextlib import suppress

import psutil
import pytest
from harness import CLI_COMMAND, run_cli, wait_until

from pilotd.demo.browser import open_page
from pilotd.demo.checklists import SKIPPED_STEP


@pytest.fixture(autouse=True)
def read_opened_urls(tmp_path, monkeypatch):
    """A function that returns the URLs that a fake browser has opened."""
    script, log = tmp_path / "browser", tmp_path / "opened"
    script.write_text(f'#!/bin/sh\necho "$1" >> "{log}"\n')
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("BROWSER", str(script))
    monkeypatch.setenv("DISPLAY", ":99")
    return lambda: log.read_text().split()


@pytest.fixture
def start_demo(tmp_path, runtime, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(runtime))
    demos = []

    def start_demo(*options, stderr=None):
        command = [*CLI_COMMAND, "demo", *options]
        demos.append(
            subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                cwd=tmp_path,
                start_new_session=True,
            )
        )
        return demos[-1]

    yield start_demo
    for demo in demos:
        with demo:
            demo.terminate()


def read_until(demo, text):
    stdout = ""
    while text not in stdout:
        line = demo.stdout.readline()
        assert line, stdout
        stdout += line
    return stdout


def list_running(processes):
    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_running(process)]


def test_full_demo_shows_all_models_and_writes_a_debrief_after_sigint(
    start_demo, tmp_path, runtime, read_opened_urls
):
    """One flight covers all of this, since each has to train its models and runs in real time."""
    (tmp_path / "demo-debrief.html").write_text("mine")
    demo = start_demo("--full")
    stdout = read_until(demo, "phase: steady")
    children = psutil.Process(demo.pid).children()
    url = re.search(r"Monitor: (\S+)", stdout)[1]
    with urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    ).open(url) as page:
        assert page.status == 200
    stdout += read_until(demo, "alert: The engine warning went unnoticed")
    stdout += read_until(demo, "grade of takeoff_roll")
    (recording,) = runtime.glob("pilotd-*/recordings/sub-*/*/*.xdf")
    copy = runtime / "copy.xdf"
    copy.hardlink_to(recording)
    os.killpg(demo.pid, signal.SIGINT)
    stdout += demo.stdout.read()
    assert demo.wait() == 0
    for text in (
        "synthetic",
        "phase: manoeuvre",
        "intent: none",
        "manoeuvre is expected within 5 s",
        "checklist: takeoff",
        f"alert: takeoff: {SKIPPED_STEP} was skipped",
        "bilstm: takeoff",
        "seen: fuel warning perceived",
        "seen: engine warning missed",
        "grade of takeoff_roll: intermediate, normal",
    ):
        assert text in stdout, stdout[-4000:]
    debrief = tmp_path / "demo-debrief-2.html"
    assert str(debrief) in stdout
    assert all(
        text in debrief.read_text() for text in ("takeoff roll", SKIPPED_STEP.replace("_", " "), "missed")
    )
    assert (tmp_path / "demo-debrief.html").read_text() == "mine"
    wait_until(lambda: sorted(read_opened_urls()) == [debrief.as_uri(), url])
    assert len(children) >= 3
    assert not list_running(children)
    assert not list(runtime.glob("pilotd-*"))

    run_cli("report", copy, "--out", tmp_path / "copy.html")
    without_library = (tmp_path / "copy.html").read_text()
    assert all(text in without_library for text in ("Grade: takeoff roll", "within normal", "given live"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_children_exit_when_the_demo_is_terminated(start_demo, runtime, signal_number):
    demo = start_demo("--full")
    wait_until(lambda: list(runtime.glob("pilotd-*/checklists.toml")))
    children = psutil.Process(demo.pid).children()
    assert children
    demo.send_signal(signal_number)
    demo.wait()
    initial_cpu_seconds = {}

    def have_children_exited():
        """Each must exit well before its training would end by itself."""
        for child in (running := list_running(children)):
            with suppress(psutil.NoSuchProcess):
                cpu_seconds = sum(child.cpu_times()[:2])
                assert cpu_seconds < initial_cpu_seconds.setdefault(child, cpu_seconds) + 1
        return not running

    wait_until(have_children_exited)
    assert signal_number == signal.SIGKILL or not list(runtime.glob("pilotd-*"))


@pytest.mark.slow
def test_basic_demos_exit_after_their_duration(start_demo):
    """They run side by side, since each spends most of its time waiting for samples."""
    options_by_pattern = {"controls ok": (), r"airspeed \d+ kt": ("--fly",)}
    demos = {
        pattern: start_demo(*options, "--duration", "2", stderr=subprocess.PIPE)
        for pattern, options in options_by_pattern.items()
    }
    for source_pattern, demo in demos.items():
        stdout, stderr = demo.communicate(timeout=200)
        assert demo.returncode == 0, stderr
        assert "Traceback" not in stderr
        assert all(
            re.search(pattern, stdout)
            for pattern in ("synthetic", "phase: steady", "intent: none", source_pattern)
        )


def test_no_browser_opens_without_a_display_or_in_text_mode(monkeypatch, tmp_path, read_opened_urls):
    (tmp_path / "lynx").symlink_to(tmp_path / "browser")
    monkeypatch.setenv("BROWSER", str(tmp_path / "lynx"))
    monkeypatch.setattr("webbrowser._tryorder", None)
    assert not open_page("http://127.0.0.1/")
    monkeypatch.delenv("DISPLAY")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    monkeypatch.setattr("webbrowser._tryorder", None)
    assert not open_page("http://127.0.0.1/")
    assert not read_opened_urls()
