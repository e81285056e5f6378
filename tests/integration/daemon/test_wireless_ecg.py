"""Heart results of a daemon process, from recorded ECG that is sent over LSL."""

import time
from pathlib import Path

from harness import (
    DaemonProcess,
    create_outlet,
    read_track,
    wait_until,
)
from unit.daemon.assertions import WIRELESS_FILES, assert_heart_results

from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.lsl.protocol import SENDER_QUEUE_SECONDS


def test_wireless_ecg_over_lsl(data, tmp_path, close_on_teardown):
    sources = {Path(name).stem: open_recording(data / name).tracks[0] for name in WIRELESS_FILES}
    # An outlet discards the oldest samples of a push that exceeds its queue.
    sent = {
        name: [array[: int(SENDER_QUEUE_SECONDS * track.stream.rate)] for array in read_track(track)]
        for name, track in sources.items()
    }
    outlets = {name: create_outlet(name, track.stream.rate, type="ECG") for name, track in sources.items()}
    config = "".join(f'[sources.{name}]\ndriver = "lsl"\nname = "{name}"\n' for name in sources)
    daemon = close_on_teardown(DaemonProcess(tmp_path, config, ["feature", "health"]))
    wait_until(lambda: all(daemon.get_source_health(name).get("nominal_rate") for name in sources), 90)
    for name, (timestamps, values) in sent.items():
        outlets[name].push_chunk(
            values.astype("f4"), (timestamps - timestamps[0] + time.monotonic()).tolist()
        )
    for (name, (_, values)), (rate, loss_count) in zip(sent.items(), WIRELESS_FILES.values(), strict=True):
        wait_until(
            lambda name=name: [m for m in daemon.get_messages(f"feature/{name}/") if m.reason == "stale"]
        )
        # The health report with the final count follows the stale feature.
        wait_until(lambda name=name: daemon.get_source_health(name)["state"] == "stale")
        assert daemon.get_source_health(name)["samples"] == len(values)
        assert_heart_results(daemon.get_messages(f"feature/{name}/")[:-1], values[:, 0], rate, not loss_count)
