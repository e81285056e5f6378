"""Invalid text, deep nesting and existing output files."""

import os
import threading
from contextlib import ExitStack

import pytest
from harness import TIMEOUT, run_cli

from pilotd.bus import Control
from pilotd.core.errors import InputError
from pilotd.daemon.runtime.control_server import ControlServer

LATIN_1_TEXT = os.fsdecode(b"B\xf6e")


@pytest.mark.parametrize("command", [["mark"], ["record", "start", "--task"]])
def test_text_that_is_not_utf_8_is_rejected(command):
    assert r"B\xf6e' is not valid UTF-8" in run_cli(*command, LATIN_1_TEXT, status=2).stderr


def test_control_socket_limits_nesting(runtime):
    def request_grade(depth):
        result = {"label": "normal"}
        for _ in range(depth - 2):
            result = {"a": result}
        thread = threading.Thread(target=server.serve_request, args=(lambda command: {}, TIMEOUT))
        thread.start()
        try:
            return Control(endpoint).request("grade", exercise="circuit", t=1, result=result)
        finally:
            thread.join()

    with ExitStack() as cleanup:
        server = ControlServer(endpoint := f"ipc://{runtime}/control", None, cleanup)
        assert request_grade(32)["ok"]
        for depth in (33, 2000):
            with pytest.raises(InputError, match="over 32 levels"):
                request_grade(depth)


def test_replay_replaces_its_output_only_with_force(tmp_path):
    (source := tmp_path / "in.csv").write_text("time,marker\n0,start\n1,flare\n")
    (output_path := tmp_path / "out.jsonl").write_text("old")
    assert "--force" in run_cli("replay", source, "--out", output_path, status=2).stderr
    assert output_path.read_text() == "old"
    run_cli("replay", source, "--out", output_path, "--force")
    assert "flare" in output_path.read_text()
    run_cli("replay", source, "--out", source, "--force", status=2)
