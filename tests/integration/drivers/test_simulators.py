import socket
import struct
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from harness import TIMEOUT, DaemonProcess, wait_until
from ports import allocate_port

from pilotd.core.errors import InputError
from pilotd.drivers.emulators.flightgear import FlightGearEmulator
from pilotd.drivers.emulators.xplane import XPlaneEmulator
from pilotd.drivers.inputs import Notice, Opened, Samples
from pilotd.drivers.simulator.base import SILENCE_TIMEOUT
from pilotd.drivers.simulator.flightgear import FlightGearDriver
from pilotd.drivers.simulator.quantities import QUANTITIES
from pilotd.drivers.simulator.udp import LOOPBACK, bind_udp_socket, receive_datagram
from pilotd.drivers.simulator.xplane import XPlaneDriver
from pilotd.drivers.synthetic.pattern import RATE, simulate_traffic_pattern

NAMES = list(QUANTITIES)
COLUMN_COUNT = len(NAMES)


def override_value(emulator, name, value):
    """Fix the quantity `name` at `value`, in the common unit. A `name` with a slash is a dataref or property."""
    convert = emulator._convert_to_native
    overrides = vars(emulator).setdefault("overrides", {})
    if not overrides:
        emulator._convert_to_native = lambda state: convert(state | overrides) | overrides
    overrides[name] = value


def create_emulator(emulator, **options):
    return emulator(Path(), emulator.Options(port=allocate_port(), **options))


def filter_by_type(item_type, items):
    return [item for item in items if isinstance(item, item_type)]


def collect_rows(items):
    return [row for samples in filter_by_type(Samples, items) for row in samples.values.tolist()]


def read_until(inputs, predicate):
    items, deadline = [], time.monotonic() + TIMEOUT
    while not items or not predicate(items[-1]):
        assert time.monotonic() < deadline, filter_by_type(Notice, items)
        items.append(next(inputs))
    return items


def is_complete(item):
    return isinstance(item, Samples) and np.isfinite(item.values).all()


def has_notice(text):
    return lambda item: isinstance(item, Notice) and text in item.text


def pack_reply(indices, value):
    return b"RREF," + b"".join(struct.pack("<if", index, value) for index in indices)


def test_daemon_reads_both_simulators_across_pauses_and_restarts(tmp_path, close_on_teardown):
    static_options = {"start": 115.0, "speed": 0.0}
    simulators = {
        "xplane": create_emulator(XPlaneEmulator, values_per_datagram=7, junk=0.2, **static_options),
        "flightgear": create_emulator(
            FlightGearEmulator, lines_per_datagram=2, load_for=0.3, **static_options
        ),
    }
    config = "".join(
        f"""
        [sources.{name}]
        driver = "{emulator.get_source_settings()["driver"]}"
        port = {emulator.get_source_settings()["port"]}
        operations.gear_up = {{ channel = "gear", below = 0.5 }}
        operations.gear_down = {{ channel = "gear", above = 0.5 }}
        operations.flaps_10 = {{ channel = "flaps", equals = 0.333 }}
        """
        for name, emulator in simulators.items()
    )
    expected = {name: values[int(115 * RATE)] for name, values in simulate_traffic_pattern().values.items()}

    def get_latest_message(source):
        return daemon.get_messages(f"signal/{source}/")[-1]

    def set_and_wait(name, value, channel_name=None):
        for emulator in simulators.values():
            override_value(emulator, name, value)
        column = NAMES.index(channel_name or name)
        wait_until(
            lambda: all(get_latest_message(s).values[-1, column] == pytest.approx(value) for s in simulators)
        )

    with simulators["xplane"]:
        daemon = close_on_teardown(DaemonProcess(tmp_path, config))
        wait_until(lambda: "Nothing arrives" in (daemon.get_source_health("flightgear")["reason"] or ""))
        with simulators["flightgear"]:
            for source in simulators:
                wait_until(
                    lambda source=source: any(m["valid"] for m in daemon.get_messages(f"signal/{source}/"))
                )
                health = daemon.wait_for_state(source, "ok")
                assert [channel["name"] for channel in health["channels"]] == NAMES
                expected_row = [expected.get(name, 0.0) for name in NAMES]
                np.testing.assert_allclose(get_latest_message(source).values[-1], expected_row, rtol=1e-6)
            set_and_wait("gear", 0)
            set_and_wait("flaps", 1 / 3)
            for switch in ("paused", "replay"):
                set_and_wait(switch, 1, "paused")
                assert all("paused" in get_latest_message(source)["reason"] for source in simulators)
                set_and_wait("gear", 1)
                set_and_wait("gear", 0)
                set_and_wait(switch, 0, "paused")
                wait_until(lambda: all(get_latest_message(source)["valid"] for source in simulators))

            for emulator in simulators.values():
                emulator.unplug()
                emulator.options = emulator.Options(**static_options)
                override_value(emulator, "gear", 1)
                emulator.plug()
            set_and_wait("gear", 1)
            set_and_wait("gear", 0)
            daemon.synchronize()
            assert daemon.stop() == 0
            wait_until(lambda: not simulators["xplane"].subscriptions)
    for source in simulators:
        labels = [
            event["label"] for event in daemon.get_messages(f"event/{source}/") if event["kind"] != "loss"
        ]
        after_loading = ["resumed"] if source == "flightgear" else []
        expected_labels = ["gear_up", "flaps_10", *["paused", "resumed"] * 2]
        assert labels == [*after_loading, *expected_labels, "gear_up"]


def test_operation_during_a_flightgear_stall_fires(tmp_path, close_on_teardown):
    emulator = create_emulator(FlightGearEmulator, speed=0.0)
    override_value(emulator, "flaps", 0)
    convert = emulator._convert_to_native

    def stall_and_extend_flaps(state):
        time.sleep(SILENCE_TIMEOUT + 0.6)
        emulator._convert_to_native = convert
        override_value(emulator, "flaps", 1)
        return convert(state)

    config = f"""
        [sources.sim]
        driver = "flightgear"
        port = {emulator.port}
        operations.flaps_full = {{ channel = "flaps", equals = 1 }}
        """
    with emulator:
        daemon = close_on_teardown(DaemonProcess(tmp_path, config))
        daemon.wait_for_state("sim", "ok")
        emulator._convert_to_native = stall_and_extend_flaps
        wait_until(lambda: "flaps_full" in [m.header.get("label") for m in daemon.get_messages("event/")])


def test_flightgear_notice_is_cleared_before_the_stream_opens(close_on_teardown):
    emulator = create_emulator(FlightGearEmulator)
    inputs = close_on_teardown(FlightGearDriver(port=emulator.port).connect())
    read_until(inputs, has_notice("Nothing arrives"))
    with emulator:
        assert Notice("") in read_until(inputs, lambda item: isinstance(item, Opened))


def test_unknown_dataref_is_nan_and_reported_until_it_arrives():
    with create_emulator(XPlaneEmulator) as emulator:
        driver = XPlaneDriver(port=emulator.port, extra={"trim": "lab/trim"})
        with closing(driver.connect()) as inputs:
            items = read_until(inputs, has_notice("no value for trim (lab/trim)."))
            assert np.isnan(collect_rows(items)[-1]).tolist() == [False] * COLUMN_COUNT + [True]
            override_value(emulator, "lab/trim", 0.25)
            assert collect_rows(read_until(inputs, is_complete))[-1][-1] == 0.25
            read_until(inputs, lambda item: item == Notice(""))


def test_lost_requests_are_repeated():
    with (
        create_emulator(XPlaneEmulator, loss=0.3) as emulator,
        closing(XPlaneDriver(port=emulator.port).connect()) as inputs,
    ):
        assert np.isnan(collect_rows(read_until(inputs, is_complete))[0]).any()


def test_xplane_driver_ignores_other_hosts_and_reports_no_answer(close_on_teardown):
    silent_socket, other_host_socket = (
        close_on_teardown(bind_udp_socket((LOOPBACK, 0))),
        close_on_teardown(bind_udp_socket(("127.0.0.2", 0))),
    )
    inputs = close_on_teardown(XPlaneDriver(port=silent_socket.getsockname()[1], rate=20).connect())
    next(inputs)
    request = receive_datagram(silent_socket, TIMEOUT)
    assert request.data == b"RREF\0\x14\0\0\0\0\0\0\0" + b"sim/cockpit2/controls/yoke_pitch_ratio".ljust(
        400, b"\0"
    )
    other_host_socket.sendto(pack_reply(range(COLUMN_COUNT), 1), request.sender)
    assert not filter_by_type(Opened, read_until(inputs, has_notice("does not answer")))
    silent_socket.sendto(pack_reply(range(COLUMN_COUNT), 1), request.sender)
    assert collect_rows(read_until(inputs, is_complete)) == [[1] * COLUMN_COUNT]


def test_datagram_timestamp_is_the_arrival_time(close_on_teardown):
    udp_socket = close_on_teardown(bind_udp_socket((LOOPBACK, 0)))
    time.sleep(0.1)  # The kernel turns stamping on in the background.
    before = time.monotonic()
    udp_socket.sendto(b"x", udp_socket.getsockname())
    sent = time.monotonic()
    time.sleep(0.3)
    assert before - 0.01 < receive_datagram(udp_socket, 1).timestamp < sent + 0.15


def test_protocol_file_with_other_columns_is_rejected(tmp_path, close_on_teardown):
    file = tmp_path / "pilotd.xml"
    file.write_text(FlightGearDriver(extra={"a": "/a", "b": "/b"}).format_protocol_xml())
    emulator = create_emulator(FlightGearEmulator, protocol=str(file))
    override_value(emulator, "/b", 7.5)
    swapped = close_on_teardown(FlightGearDriver(port=emulator.port, extra={"b": "/b", "a": "/a"}).connect())
    next(swapped)
    with emulator:
        assert not collect_rows(read_until(swapped, has_notice("old or foreign protocol file")))
        swapped.close()
        matching = close_on_teardown(
            FlightGearDriver(port=emulator.port, extra={"a": "/a", "b": "/b"}).connect()
        )
        assert collect_rows(read_until(matching, is_complete))[0][-2:] == [0, 7.5]


def test_bound_port_is_reported_as_in_use(close_on_teardown):
    address = close_on_teardown(bind_udp_socket((LOOPBACK, 0))).getsockname()
    with pytest.raises(InputError, match="choose another port"):
        next(FlightGearDriver(port=address[1]).connect())
    assert "in use" in FlightGearDriver(port=address[1]).probe_endpoint()[0].problem
    assert XPlaneDriver(port=address[1]).probe_endpoint() == []


@pytest.mark.parametrize(
    ("emulator_type", "driver_type"), [(XPlaneEmulator, XPlaneDriver), (FlightGearEmulator, FlightGearDriver)]
)
def test_discovery_finds_a_running_simulator(emulator_type, driver_type):
    with create_emulator(emulator_type) as emulator:
        (device,) = wait_until(driver_type(port=emulator.port).probe_endpoint)
    assert device.settings == {**emulator.get_source_settings(), "host": LOOPBACK}
    assert not device.problem


def test_scheduled_pauses_stop_the_flight():
    with (
        create_emulator(XPlaneEmulator, start=40, speed=10, pause_every=0.2, pause_for=0.3) as emulator,
        closing(XPlaneDriver(port=emulator.port).connect()) as inputs,
    ):
        values = np.array([collect_rows(read_until(inputs, is_complete))[-1] for _ in range(30)])
    paused, climb = values[:, NAMES.index("paused")], np.diff(values[:, NAMES.index("height")])
    assert np.median(climb[paused[1:] == 1]) == 0 < np.median(climb[paused[1:] == 0])


@pytest.mark.parametrize("version", [11, 12])
def test_first_xplane_sample_has_the_flaps(version):
    emulator = create_emulator(XPlaneEmulator, version=version)
    override_value(emulator, "flaps", 0.5)
    with emulator, closing(XPlaneDriver(port=emulator.port).connect()) as inputs:
        items = read_until(inputs, is_complete)
    assert collect_rows(items)[-1][NAMES.index("flaps")] == 0.5


def test_xplane_requests_and_cancellations_stay_below_the_limit_per_frame(close_on_teardown, monkeypatch):
    # Nothing answers, so the requests would be repeated if the receiving thread stalled.
    monkeypatch.setattr("pilotd.drivers.simulator.xplane_requests.REQUEST_INTERVAL", TIMEOUT)
    simulator_socket = close_on_teardown(bind_udp_socket((LOOPBACK, 0)))
    simulator_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
    extra = {f"value{index}": f"lab/values[{index}]" for index in range(200)}
    driver, requests = XPlaneDriver(port=simulator_socket.getsockname()[1], extra=extra), []
    request_count = COLUMN_COUNT + len(extra)

    def receive_requests():
        while len(requests) < 2 * request_count and (request := receive_datagram(simulator_socket, TIMEOUT)):
            requests.append((request.timestamp, *struct.unpack_from("<ii", request.data, 5)))

    (receiver := threading.Thread(target=receive_requests)).start()
    with closing(driver.connect()) as inputs:
        read_until(inputs, lambda _: len(requests) >= request_count)
    receiver.join()
    times, rates, indices = np.array(requests).T
    assert indices.tolist() == [*range(request_count)] * 2
    assert rates.tolist() == [30] * request_count + [0] * request_count
    assert (times[140:] - times[:-140]).min() > 0.1


def test_lost_cancellations_are_repeated():
    with create_emulator(XPlaneEmulator) as emulator:
        with closing(XPlaneDriver(port=emulator.port).connect()) as inputs:
            read_until(inputs, is_complete)
            process_requests = emulator._process_requests

            def drop_first_requests(request_socket):
                with suppress(BlockingIOError):
                    for _ in drop_indices[:]:
                        request_socket.recv(2048)
                        drop_indices.pop()
                    process_requests(request_socket)

            drop_indices = list(range(5))
            emulator._process_requests = drop_first_requests
        wait_until(lambda: not emulator.subscriptions)
        assert not drop_indices
