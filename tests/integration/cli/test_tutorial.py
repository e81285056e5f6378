"""The tutorial's commands, as they stand in the manual."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness import ROOT

TUTORIAL = ROOT / "docs" / "tutorial.md"


@pytest.mark.timeout(480)
def test_tutorial_runs_from_an_empty_directory_to_a_debrief(tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (tmp_path / "output.log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        status = shell.wait(450)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        output = (tmp_path / "output.log").read_text()
        print(output)
    assert status == 0
    assert "Traceback" not in output
    for line in (
        "\nGO\n",
        "2 pass quality, 2 are labelled",
        "Reloaded: intent added",
        '"topic":"intent/intent/"',
        "The pilot is ",
        "reproduced exactly",
    ):
        assert line in output
    assert float(re.search(r"Balanced accuracy ([\d.]+)", output)[1]) > 0.65
    results = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    intents = [result for result in results if result["topic"] == "intent/intent/"]
    # `pilotd sub` prints this reason only if it starts within one window of the reload.
    assert "warming up" in [intent.get("reason") for intent in intents]
    assert {intent["label"] for intent in intents} == {None, "steady", "manoeuvre"}
    assert "radio call" in (tmp_path / "debrief.html").read_text()
