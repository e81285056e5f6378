"""Several processes that edit one sidecar."""

import subprocess
import sys

from pilotd.study.data.corrections import read_corrections

EDITOR = """
import sys, time
from pilotd.dsp.beat_edits import BeatEdit
from pilotd.study.data.corrections import edit_corrections, require_recording, Path

require_recording(Path(sys.argv[1]))
print(flush=True)
input()
for second in range(int(sys.argv[2]), 40, 2):
    with edit_corrections(sys.argv[1]) as corrections:
        time.sleep(0.005)
        corrections.beats.append(BeatEdit(second, "add"))
"""


def test_concurrent_edits_are_all_saved(tmp_path):
    (path := tmp_path / "flight.xdf").touch()
    command, pipes = (
        [sys.executable, "-c", EDITOR, path],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with (
        subprocess.Popen([*command, "0"], **pipes) as even,
        subprocess.Popen([*command, "1"], **pipes) as odd,
    ):
        for process in even, odd:
            process.stdout.readline()
        for process in even, odd:
            process.stdin.write(b"\n")
            process.stdin.flush()
        assert (even.wait(30), odd.wait(30)) == (0, 0)
    assert sorted(edit.time for edit in read_corrections(path).beats) == list(range(40))
