import stat
import subprocess
import sys

import pytest
import zmq
from harness import ROOT, BackgroundSubscriber, CounterSender, DaemonProcess, run_cli, wait_until
from ports import allocate_port

from pilotd.bus import Control
from pilotd.bus.keys import read_key
from pilotd.core.errors import OperationError

SOURCE = '[sources.s]\ndriver = "lsl"\nname = "S"\n'


def allocate_endpoint():
    return f"tcp://127.0.0.1:{allocate_port()}"


def test_only_an_allowed_key_receives_or_controls(tmp_path, close_on_teardown, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("keys", "tower", "former")
    run_cli("keys", "--directory", "other")
    valid_key, revoked_key, foreign_key = (
        tmp_path / name for name in ("keys/tower.key", "keys/former.key", "other/client.key")
    )
    assert stat.S_IMODE(valid_key.stat().st_mode) == 0o600
    (tmp_path / "keys/allowed/former.public").unlink()
    public, secret = (part.decode() for part in zmq.curve_keypair())
    (unlisted_key := tmp_path / "unlisted.key").write_text(
        f'public = "{public}"\nsecret = "{secret}"\nserver = "{read_key(valid_key).server}"'
    )
    publish, control = allocate_endpoint(), allocate_endpoint()
    refused = {
        key: close_on_teardown(BackgroundSubscriber(publish, key=key))
        for key in (None, unlisted_key, revoked_key, foreign_key)
    }
    allowed = close_on_teardown(BackgroundSubscriber(publish, key=valid_key))
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, f'{SOURCE}[bus]\npublish = "{publish}"\ncontrol = "{control}"\nkeys = "keys"')
    )
    wait_until(lambda: allowed.get_messages("health/"))
    for key in refused:
        with pytest.raises(OperationError):
            Control(control, key=key, timeout=0.7).request("mark", text="intruder")
    run_cli("mark", "tower", "--endpoint", control, "--key", valid_key)
    run_cli("mark", "local", "--config", daemon.config)
    wait_until(lambda: len(allowed.get_messages("event/")) == 2)
    assert [event["label"] for event in allowed.get_messages("event/")] == ["tower", "local"]
    assert [subscriber.messages for subscriber in refused.values()] == [[]] * 4
    assert daemon.stop() == 0


def test_example_subscriber_prints_samples(tmp_path, close_on_teardown):
    publish = allocate_endpoint()
    close_on_teardown(CounterSender("S", first=7000, labels=("a", "b"), dtype="int16"))
    close_on_teardown(DaemonProcess(tmp_path, f'{SOURCE}[bus]\npublish = "{publish}"'))
    command = [sys.executable, ROOT / "examples/subscriber.py", publish, "raw/s/"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        topic, _, a, b = example.stdout.readline().split()
        example.kill()
    assert topic == "raw/s/"
    assert int(a) == int(b) >= 7000
