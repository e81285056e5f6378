"""LSL between hosts: twins, restarts, outages, reboots and old versions of liblsl."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import pyxdf
from network.lab import (
    MULTICAST_CONFIG,
    Host,
    Lab,
    LabDaemon,
    create_known_peers_config,
    skip_without_namespaces,
)
from network.scenarios import HOST_NUMBERS, SCENARIOS, SOURCES, TWIN_HOST_NUMBER, TWIN_ID

OLD_PYLSL_DIRECTORY = Path(sys.prefix, "old-pylsl")
OLD_VERSIONS = ("1.13.6", "1.14.0")


def assert_samples_are_on_time(daemon, source):
    delays = [daemon.wait_for_samples(source, 1, since=time.monotonic()) for _ in range(10)]
    assert np.median(delays) < 0.2
    assert daemon.get_messages(f"raw/{source}/")[-1].t < time.monotonic() + 0.5


def stop_and_load_recording(daemon, directory):
    assert daemon.stop() == 0
    (path,) = directory.rglob("*.xdf")
    return {stream["info"]["name"][0]: stream for stream in pyxdf.load_xdf(path)[0]}


@pytest.mark.parametrize(
    "lsl_config",
    [MULTICAST_CONFIG, create_known_peers_config(HOST_NUMBERS)],
    ids=["multicast", "known_peers"],
)
def test_each_source_reads_only_its_sender(tmp_path, close_on_teardown, subtests, lsl_config):
    skip_without_namespaces()
    lab = close_on_teardown(Lab(tmp_path, lsl_config))
    daemon = close_on_teardown(LabDaemon(lab, tmp_path, SOURCES))
    twin_host = Host(lab, TWIN_HOST_NUMBER, "twin", clock_offset=7000)
    daemon.wait_for_report()
    with ThreadPoolExecutor(len(SCENARIOS)) as executor:
        futures = {run.__name__: executor.submit(run, lab, daemon, twin_host) for run in SCENARIOS}
    for name, future in futures.items():
        with subtests.test(name):
            future.result()
    streams = stop_and_load_recording(daemon, tmp_path)
    for source in SOURCES:
        with subtests.test(f"recording of {source}"):
            assert TWIN_ID not in daemon.get_sender_ids(source)
            assert TWIN_ID not in streams[source]["time_series"][:, 0]
            timestamps, values = daemon.get_samples(f"raw/{source}/")
            count = len(timestamps)
            np.testing.assert_array_equal(streams[source]["time_series"][:count], values)
            np.testing.assert_allclose(streams[source]["time_stamps"][:count], timestamps, rtol=0, atol=0.1)


def test_ipv6_link_local_sender_is_read(tmp_path, close_on_teardown):
    skip_without_namespaces()
    lab = close_on_teardown(Lab(tmp_path, f"{MULTICAST_CONFIG}[ports]\nIPv6 = force\n"))
    if not lab.run_shell("ip -6 address show dev lo"):
        pytest.skip("needs a kernel with IPv6")
    daemon = close_on_teardown(LabDaemon(lab, tmp_path, {"ipv6": 'name = "ipv6"'}))
    Host(lab, 2, "sim2").send_command("start", "ipv6", sender_id=1)
    assert daemon.wait_for_state("ipv6", "ok")["synchronised"]
    assert_samples_are_on_time(daemon, "ipv6")


def test_senders_on_old_liblsl_are_on_time(tmp_path, close_on_teardown, subtests):
    """Both versions hold samples until a chunk is full, and 1.14.0 has Unix time as its LSL clock."""
    skip_without_namespaces()
    for version in OLD_VERSIONS:
        if not (directory := OLD_PYLSL_DIRECTORY / version).is_dir():
            pytest.skip(f"needs: pip install --no-deps --target {directory} pylsl=={version}")
    lab = close_on_teardown(Lab(tmp_path, MULTICAST_CONFIG))
    names = {version: "v" + version.replace(".", "_") for version in OLD_VERSIONS}
    daemon = close_on_teardown(
        LabDaemon(lab, tmp_path, {name: f'name = "{name}"' for name in names.values()})
    )
    daemon.wait_for_report()
    for number, (version, name) in enumerate(names.items(), 2):
        host = Host(lab, number, name, python_path=OLD_PYLSL_DIRECTORY / version)
        host.send_command("start", name, sender_id=1, rate=120, chunk_size=1200)
    for version, name in names.items():
        with subtests.test(version):
            assert daemon.wait_for_state(name, "ok")["synchronised"]
            assert_samples_are_on_time(daemon, name)
    streams = stop_and_load_recording(daemon, tmp_path)
    for name in names.values():
        timestamps, values = daemon.get_samples(f"raw/{name}/")
        assert (np.diff(values[:, 1]) == 1).all()
        np.testing.assert_allclose(streams[name]["time_stamps"][: len(values)], timestamps, rtol=0, atol=0.01)
