"""The daemon is killed repeatedly while it records, and while it recovers from the previous kill."""

import time
from collections import Counter

import numpy as np
import pytest
from endurance.rig import (
    MARKERS,
    MODEL,
    Senders,
    assert_contiguous,
    create_physiology_signals,
    format_config,
    load_streams,
    verify_samples,
)
from harness import IS_FULL_SIZE, DaemonProcess, run_cli, wait_until

SIGNALS = [*create_physiology_signals(0), MARKERS]
# Only "late" lasts long enough for the model's first window.
KILL_COUNT_BY_PHASE = {"running": 28, "late": 3, "start-up": 6, "resuming": 5, "repair": 8}


def plan_kill_phases(rng):
    """Return the phase of each kill. The first is of a running daemon, so that there is a recording to continue."""
    if not IS_FULL_SIZE:
        return ["running", "start-up", "repair"]
    first, *others = Counter(KILL_COUNT_BY_PHASE).elements()
    return [first, *rng.permutation(others).tolist()]


def verify_replay(path):
    """Run `pilotd replay --verify`, which must succeed, and return the number of results that agree."""
    verdict = run_cli("replay", path, "--verify").stdout.splitlines()[-1]
    return 0 if "cut before its first result" in verdict else int(verdict.split()[1])


class KillableDaemon(DaemonProcess):
    """A daemon that tracks which process wrote which file."""

    def __init__(self, directory, config):
        self.recordings = directory / "recordings"
        self.lifetimes = {}
        """By file: when its writer was launched and killed."""
        self.startup_seconds = None
        super().__init__(directory, config, ["health", "raw", "event"])

    def list_new_files(self):
        return sorted(set(self.recordings.glob("sub-*/*/*.xdf")) - set(self.lifetimes))

    def count_unfinished(self):
        return sum(ticket.stat().st_size > 0 for ticket in self.recordings.glob(".unfinished/*"))

    def poll_until(self, condition):
        """Poll every 4 ms, since a repair takes only milliseconds."""
        while not condition():
            assert self.process.poll() is None
            assert time.monotonic() < self.launch_time + 120, "timeout"
            time.sleep(0.004)

    def wait_until_ready(self):
        self.poll_until(lambda: any(m.t > self.launch_time for m in self.get_messages("health/")))
        self.startup_seconds = self.get_messages("health/")[-1].t - self.launch_time

    def kill(self):
        kill_time = time.monotonic()
        assert self.process.poll() is None
        self.process.kill()
        self.process.wait()
        self.lifetimes |= dict.fromkeys(self.list_new_files(), (self.launch_time, kill_time))

    def list_delivery_times(self, signal, launch_time, kill_time):
        topic = f"{'event' if signal is MARKERS else 'raw'}/{signal.name}/"
        return [message.t for message in self.get_messages(topic) if launch_time < message.t < kill_time]


@pytest.mark.timeout(3600 if IS_FULL_SIZE else 240)
@pytest.mark.parametrize(
    "autostart", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["by command", "by autostart"]
)
def test_kill_loses_at_most_a_second_and_the_recording_continues(
    autostart, tmp_path, model_file, close_on_teardown, caplog
):
    rng = np.random.default_rng(int(autostart))
    daemon = close_on_teardown(KillableDaemon(tmp_path, format_config(SIGNALS, autostart=autostart) + MODEL))
    daemon.wait_until_ready()
    if not autostart:
        run_cli("record", "start", "-p", "P07", "-s", "2", "-t", "landing")
    (first,) = daemon.list_new_files()
    labels = first.name.split("_run-")[0]
    assert labels.startswith("sub-unknown_") if autostart else labels == "sub-P07_ses-2_task-landing"
    close_on_teardown(Senders(SIGNALS))
    daemon.wait_for_state(SIGNALS[0].name, "ok")
    checked, loss_seconds, totals = {}, [], Counter()

    def check_file(path, launch_time, kill_time):
        assert path.name.startswith(f"{labels}_run-{len(checked) + 1:03}_")
        streams = load_streams(path, caplog)
        assert all("footer" in stream for stream in streams.values()), f"{path} was not repaired"
        for signal in SIGNALS:
            index = verify_samples(signal, streams[signal.name]) if signal.name in streams else []
            assert_contiguous(signal, np.asarray(index))
            totals["samples"] += len(index)
            times = daemon.list_delivery_times(signal, launch_time, kill_time)
            # Beside other tests the sender may stall, so the loss ends at the last sample that was published.
            end_time = kill_time if IS_FULL_SIZE else max(times, default=0)
            if len(index):
                loss_seconds.append(max(end_time - (index[-1] + 1) / signal.rate, 0))
            elif times:
                loss_seconds.append(end_time - times[0])
        totals["results"] += verify_replay(path)

    def check_restart():
        daemon.wait_until_ready()
        wait_until(lambda: daemon.count_unfinished() == 1)
        (current,) = daemon.list_new_files()
        assert current.name.startswith(labels)
        assert daemon.get_messages("health/")[-1]["record"]["file"] == str(current)
        for path, lifetime in daemon.lifetimes.items():
            if path not in checked:
                check_file(path, *lifetime)
            assert checked.setdefault(path, content := path.read_bytes()) == content, f"{path} has changed"
        del daemon.messages[: sum(message.t < daemon.launch_time for message in list(daemon.messages))]

    for phase in (phases := plan_kill_phases(rng)):
        if phase == "start-up":
            time.sleep(rng.uniform(0, daemon.startup_seconds))
        elif phase == "resuming":
            daemon.poll_until(daemon.list_new_files)
            time.sleep(rng.uniform(0, 0.2))
        elif phase == "repair":
            # The repair follows the new file's first write.
            daemon.poll_until(lambda: any(path.stat().st_size for path in daemon.list_new_files()))
            time.sleep(rng.uniform(0, 0.02))
        else:
            check_restart()
            time.sleep(rng.uniform(9, 12) if phase == "late" else rng.uniform(0, 2.5))
        daemon.kill()
        totals["unrepaired"] += daemon.count_unfinished() > 1
        daemon.start()
    check_restart()

    print(f"\nKills: {dict(Counter(phases))}; {totals['unrepaired']} came before a repair had ended")
    print(
        f"{len(checked)} files, {totals['samples']} verified samples, {totals['results']} results reproduced"
    )
    print(
        f"Lost before a kill: {np.median(loss_seconds):.3f} s in the median, {max(loss_seconds):.3f} s at worst"
    )
    assert max(loss_seconds) <= 1
