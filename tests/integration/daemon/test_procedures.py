"""Button presses through `pilotd run`, replay and training."""

import json
from pathlib import Path

from harness import (
    DaemonProcess,
    run_cli,
    wait_until,
)
from unit.daemon.assertions import assert_exact_replay
from unit.daemon.test_procedure_models import SOP, load_procedures

from pilotd.drivers.emulators.joystick import JoystickEmulator


def test_from_buttons_through_the_daemon_to_a_replay_and_a_trained_network(
    tmp_path, close_on_teardown, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    library = load_procedures(tmp_path, SOP).library
    buttons = {operation: f"button{number}" for number, operation in enumerate(library.operations, 1)}
    rows = [
        f"P{person},{name},{' '.join(steps)}"
        for person in range(6)
        for name, steps in zip(library.names, library.sequences, strict=True)
    ]
    (tmp_path / "sequences.csv").write_text("\n".join(["participant,label,operations", *rows]))
    assert "BiLSTM from 12 sequences" in run_cli("train", "sequences.csv", "--out", "net.npz").stdout
    config = f'[sources.panel]\ndriver = "joystick"\npath = "{tmp_path}/panel"\n[sources.panel.operations]\n'
    config += "".join(f'{operation} = "{button}"\n' for operation, button in buttons.items())
    config += '[models]\nsop.file = "sop.toml"\nnet.file = "net.npz"'
    with JoystickEmulator(
        tmp_path / "panel", JoystickEmulator.Options(layout="panel", synthetic=False)
    ) as panel:
        daemon = close_on_teardown(DaemonProcess(tmp_path, config))
        daemon.wait_for_state("panel", "ok")

        def press_buttons(operations):
            count = len(daemon.get_messages("intent/net/")) + len(operations)
            for operation in operations:
                panel.click_button(buttons[operation])
            wait_until(lambda: len(daemon.get_messages("intent/net/")) == count)

        press_buttons(library.sequences[0][:3])
        run_cli("record", "start")
        run_cli("mark", "start")
        press_buttons(library.sequences[0][3:5])
        wait_until(
            lambda: (
                daemon.get_messages("alert/sop/stalled/")[-1:]
                and daemon.get_messages("alert/sop/stalled/")[-1]["after"] == "starter"
            )
        )
        run_cli("mark", "land")
        press_buttons(library.sequences[1])
        path = Path(json.loads(run_cli("record", "stop", "--json").stdout)["file"])
    daemon.synchronize()
    assert [daemon.get_messages(f"intent/{name}/")[-1]["label"] for name in ("sop", "net")] == [
        "land",
        "land",
    ]
    assert "intent/sop/: 8 identical" in assert_exact_replay(path)
    (tmp_path / "copy.xdf").write_bytes(path.read_bytes())
    (tmp_path / "study.csv").write_text(f"file,participant\n{path},A\ncopy.xdf,B")
    assert "duplicate" in run_cli("evaluate", "study.csv", "--method", "bilstm", status=2).stderr
    report = json.loads(run_cli("score", "net.npz", path, "--json").stdout)
    assert (report["rows"], report["labels"]) == (2, ["land", "start"])
