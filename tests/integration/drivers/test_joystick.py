import re
import time

import numpy as np
import pytest
from harness import DaemonProcess, wait_until

from pilotd.core.errors import InputError
from pilotd.drivers.emulators.joystick import JoystickEmulator, JoystickOptions
from pilotd.drivers.inputs import Lost, Samples
from pilotd.drivers.joystick.driver import JoystickDriver


def collect_rows(items):
    return [row for item in items if isinstance(item, Samples) for row in item.values.tolist()]


def test_slow_reader_gets_a_loss_and_the_current_state(runtime, close_on_teardown):
    with JoystickEmulator(runtime / "js", JoystickOptions(layout="pedals", synthetic=False)) as pedals:
        pedals.move_axis("rz", -1)
        start = time.monotonic()
        inputs = close_on_teardown(JoystickDriver(path=str(runtime / "js")).connect())
        _, initial = next(inputs), next(inputs)
        assert initial.values.tolist() == [[0, 0, -32767]] and start <= initial.stamps[0] <= time.monotonic()
        for value in np.linspace(0, 1, 20000):
            pedals.move_axis("x", value)
        list(iter(lambda: next(inputs), None))
        pedals.move_axis("y", 1)
        assert next(inputs) == Lost(1, estimated=True)
        assert collect_rows([next(inputs)]) == [[32767, 32767, -32767]]


def test_emulator_generates_scheduled_events(runtime, close_on_teardown):
    options = JoystickOptions(presses=("button3", "hat1_up"), interval=0.05, overflow_every=0.13)
    with JoystickEmulator(runtime / "js", options):
        inputs = close_on_teardown(JoystickDriver(path=str(runtime / "js")).connect())
        names, items = [channel.name for channel in next(inputs).stream.channels], []

        def has_all_events():
            items.append(next(inputs))
            moved = {
                name for name, span in zip(names, np.ptp(collect_rows(items), axis=0), strict=True) if span
            }
            return moved >= {"x", "throttle", "button3", "hat1_up"} and Lost in map(type, items)

        wait_until(has_all_events)
    with pytest.raises(InputError, match=re.escape("Did you mean 'button1'?")):
        JoystickEmulator(runtime / "js", JoystickOptions(presses=("buton1",)))


CONFIG = """
[sources.stick]
driver = "joystick"
path = "{}"
channels = {{ x = {{ name = "roll" }} }}
[sources.stick.operations]
fire = "button1"
gear_down = "button9"
gear_up = {{ channel = "button9", below = 0.5 }}
trim = "hat1_up"
full_power = {{ channel = "throttle", above = 0.9 }}
"""


def test_controls_become_operations_through_the_daemon(tmp_path, runtime, close_on_teardown):
    def get_operations(count):
        labels = [m["label"] for m in daemon.get_messages("event/stick/") if m["kind"] == "operation"]
        return labels if len(labels) >= count else None

    def wait_for_roll(value):
        wait_until(
            lambda: (
                daemon.get_messages("signal/")
                and daemon.get_messages("signal/")[-1].values[-1, 0] == pytest.approx(value)
            )
        )

    with JoystickEmulator(runtime / "js", JoystickOptions(synthetic=False)) as stick:
        stick.press_button("button9")
        daemon = close_on_teardown(DaemonProcess(tmp_path, CONFIG.format(runtime / "js")))
        daemon.wait_for_report(lambda report: report["sources"]["stick"]["samples"])
        wait_until(lambda: daemon.get_source_health("stick")["channels"][0]["value"] is not None)
        channel = dict(daemon.get_source_health("stick")["channels"][0])
        assert channel.pop("changed") <= time.monotonic()
        assert channel == {
            "name": "roll",
            "kind": "control",
            "recorded_only": False,
            "unit": "",
            "type": "",
            "faults": [],
            "fault_codes": [],
            "analysis": [],
            "value": 0.0,
        }
        before = time.monotonic()
        stick.click_button("button1")
        after = time.monotonic()
        stick.release_button("button9")
        stick.click_button("hat1_up")
        for value in (0.5, 0.95, 0.895, 1.0):
            stick.move_axis("throttle", value)
        stick.move_axis("x", -1)
        wait_for_roll(-1)
        assert wait_until(lambda: get_operations(4)) == ["fire", "gear_up", "trim", "full_power"]
        assert before - 1e-6 <= daemon.get_messages("event/stick/")[0]["t"] <= after

        unreported_events = [stick._create_button_event("button9", True), stick._create_axis_event("x", 1)]
        stick._send_report(unreported_events, is_lost=True)
        wait_for_roll(1)
        assert wait_until(lambda: get_operations(5))[4:] == ["gear_down"]
        assert [m["estimated"] for m in daemon.get_messages("event/stick/") if m["kind"] == "loss"] == [True]

        stick.unplug()
        wait_until(lambda: "Plug" in (daemon.get_source_health("stick")["reason"] or ""))
        stick.move_axis("x", 0)
        stick.plug()
        wait_for_roll(0)
        stick.click_button("button1")
        assert wait_until(lambda: get_operations(6))[5:] == ["fire"]
        daemon.wait_for_state("stick", "ok")
        assert daemon.stop() == 0
