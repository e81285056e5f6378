"""examples/pilotd-grip, installed by pip, from `train` to the bus and the monitor. The data is synthetic."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import CLI_COMMAND, ROOT, DaemonProcess, run_cli_process, wait_until
from playwright.sync_api import expect
from screen import CHROMIUM_PATH, MonitorProcess, launch_chromium

RATE, PHASE_SECONDS = 32, 20
CONFIG = '[sources.yoke]\ndriver = "lsl"\nname = "yoke"\n[models.tension]\nfile = "tension.npz"\n'


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory in which pip has installed the example, offline."""
    directory = tmp_path_factory.mktemp("extension")
    source = shutil.copytree(ROOT / "examples" / "pilotd-grip", directory / "source")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", directory / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return directory / "site"


@pytest.fixture
def study(site_directory, tmp_path, monkeypatch):
    """Three pilots, who grip with 8 N and then with 30 N, twice."""
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    monkeypatch.chdir(tmp_path)
    rows = ["file,participant,start,end,label"]
    for seed in range(3):
        forces = np.random.default_rng(seed).normal(np.repeat([8, 30, 8, 30], RATE * PHASE_SECONDS), 1)
        (tmp_path / f"{seed}.grip").write_bytes(b"GRIP" + np.array([RATE, *forces], "<f4").tobytes())
        for index, label in enumerate(["relaxed", "tense"] * 2):
            rows.append(f"{seed}.grip,P{seed},{index * PHASE_SECONDS},{(index + 1) * PHASE_SECONDS},{label}")
    (tmp_path / "study.csv").write_text("\n".join(rows))
    return ["study.csv", "--method", "centroid", "--window", 2, "--width", 0.5]


def test_installed_method_is_evaluated_and_refuses_other_options(study):
    report = json.loads(run_cli_process("evaluate", *study, "--json").stdout)
    assert (report["held_out"], report["folds"]) == ("participants", 3)
    assert report["models"]["centroid"]["balanced_accuracy"] > 0.95
    assert report["baselines"]["majority"]["balanced_accuracy"] == 0.5
    assert "does not take --hidden" in run_cli_process("train", *study, "--hidden", 9, status=2).stderr


@pytest.mark.skipif(not CHROMIUM_PATH, reason="needs Chromium")
@pytest.mark.slow
def test_kind_model_and_format_work_from_training_to_the_monitor(study, tmp_path, close_on_teardown):
    run_cli_process("train", *study, "--out", "tension.npz")
    score = json.loads(run_cli_process("score", "tension.npz", study[0], "--json").stdout)
    assert score["balanced_accuracy"] > 0.95
    output = run_cli_process("replay", "0.grip", "--model", "tension.npz", "--out", "-").stdout
    results = list(map(json.loads, output.splitlines()))
    assert [result["t"] for result in results if result.get("kind") == "squeeze"] == [20, 60]
    by_time = {(result["topic"], result["t"]): result for result in results}
    assert [by_time["feature/yoke/", t]["force"] for t in (15, 35)] == pytest.approx([8, 30], abs=0.5)
    assert [by_time["intent/tension/", t]["label"] for t in (15, 35)] == ["relaxed", "tense"]

    daemon = close_on_teardown(DaemonProcess(tmp_path, "[record]\nautostart = true\n" + CONFIG))
    monitor = close_on_teardown(MonitorProcess("--config", daemon.config))
    command = [*CLI_COMMAND, "replay", "0.grip", "--lsl", "--speed", "4"]
    with launch_chromium() as browser:
        # The playback is finite, so it starts only when the daemon and the page are ready.
        daemon.wait_for_report()
        (page := browser.new_page()).goto(monitor.url)
        expect(page.locator("#recording")).to_contain_text("● Recording")
        with subprocess.Popen(command) as player:
            try:
                expect(page.locator("[data-model=tension]")).to_contain_text("tense")
                expect(page.locator("#vitals")).to_have_text("Grip 30 N")
                expect(page.locator(".chart-row span").first).to_contain_text("yoke")
                wait_until(
                    lambda: "tense" in [message["label"] for message in daemon.get_messages("intent/")]
                )
            finally:
                player.terminate()
    assert [message["kind"] for message in daemon.get_messages("event/yoke/")][:1] == ["squeeze"]
    assert daemon.stop() == 0
    (recording,) = tmp_path.glob("recordings/*/*/*.xdf")
    assert "reproduced exactly" in run_cli_process("replay", recording, "--verify").stdout
    run_cli_process("report", recording, "--out", "debrief.html")
    assert "Grip force" in (tmp_path / "debrief.html").read_text()
