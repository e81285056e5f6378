"""Which sources are read while kernels compile, and that none of their inputs is dropped."""

import threading
from itertools import islice

import numpy as np
import pytest
from harness import make_stream

from pilotd.daemon.runtime.admission import MAX_CHUNK_LENGTH, WAITING_NOTICE, SourceAdmission
from pilotd.drivers.inputs import Notice, Opened, Samples, Stopping
from pilotd.drivers.settings import Driver

SAMPLE_COUNT = 100


class FakeCompiler:
    def __init__(self):
        self.modules, self.warmed_up = {"clock", "pulses"}, threading.Event()
        self.warmed_up.set()

    def is_compiling(self, module=None):
        return module in self.modules if module else bool(self.modules)

    def wait_until_compiled(self, timeout):
        return not self.modules


class CounterDriver(Driver, frozen=True, kw_only=True):
    """Yields two chunks, or after `Stopping` one sample of -1. Only the setting `kind` gives its kind."""

    rate: float = 500
    channel_count: int = 1

    def connect(self):
        yield Opened(make_stream("s", "other", self.rate, self.channel_count))
        try:
            for counts in np.arange(2.0 * SAMPLE_COUNT).reshape(2, -1):
                yield Samples(counts / self.rate, counts[:, None].repeat(self.channel_count, axis=1))
        except Stopping:
            yield Samples(np.ones(1), np.full((1, self.channel_count), -1))


def connect_driver(admission, name, driver):
    return admission.regulate_inputs(name, driver, driver.connect())


def list_values(inputs):
    return [value for item in inputs if isinstance(item, Samples) for value in item.values[:, 0]]


def test_chunks_are_split_only_while_kernels_compile():
    inputs = connect_driver(SourceAdmission(compiler := FakeCompiler()), "s", CounterDriver())
    items = list(islice(inputs, 2))
    compiler.modules.clear()
    items += inputs
    assert list_values(items) == list(range(2 * SAMPLE_COUNT))
    assert {len(item.stamps) for item in items[1:-2]} == {MAX_CHUNK_LENGTH}
    assert len(items[-1].stamps) == SAMPLE_COUNT


@pytest.mark.parametrize(
    ("driver", "module"),
    [(CounterDriver(rate=2048, channel_count=64), "clock"), (CounterDriver(kind="ppg"), "pulses")],
)
def test_a_source_that_cannot_be_interpreted_waits_and_delays_no_other(driver, module):
    admission = SourceAdmission(compiler := FakeCompiler())
    inputs = connect_driver(admission, "waiting", driver)
    assert list(islice(inputs, 3)) == [Notice(WAITING_NOTICE, disconnected=True), None, None]
    assert isinstance(next(connect_driver(admission, "other", CounterDriver())), Opened)
    compiler.modules &= {"clock"} - {module}
    notice, opened, *chunks = islice(inputs, 20)
    assert (notice, type(opened)) == (Notice(""), Opened)
    assert list_values(chunks) == list(range(2 * SAMPLE_COUNT))


class UnpluggedDriver(Driver, frozen=True, kw_only=True):
    """Yields 200 samples through one array, and then fails."""

    def connect(self):
        yield Opened(make_stream("s", "ppg", 100))
        values = np.empty((50, 1))
        for counts in np.arange(200.0).reshape(4, -1):
            values[:, 0] = counts
            yield Samples(counts / 100, values)
            yield None
        raise OSError("unplugged")


@pytest.mark.parametrize("has_sender_queue", [False, True])
def test_a_waiting_device_is_read_into_a_queue_unless_its_sender_has_one(has_sender_queue, monkeypatch):
    monkeypatch.setattr(UnpluggedDriver, "has_sender_queue", has_sender_queue)
    driver, compiler = UnpluggedDriver(), FakeCompiler()
    inputs = SourceAdmission(compiler).regulate_inputs("s", driver, device := driver.connect())
    assert list(islice(inputs, 20))[1:] == [None] * 19
    assert device.gi_suspended == has_sender_queue
    compiler.modules.clear()
    values = []
    with pytest.raises(OSError, match="unplugged"):
        for item in inputs:
            values += list_values([item])
    assert values == list(range(200))


def test_the_load_limit_applies_to_the_sum_of_sources_and_counts_a_reconnection_once():
    admission, driver = SourceAdmission(FakeCompiler()), CounterDriver(rate=3000)
    assert [type(next(connect_driver(admission, name, driver))) for name in "aab"] == [Opened, Opened, Notice]


def test_stopping_yields_the_rest_of_a_split_chunk_and_then_the_drivers_buffer():
    inputs = connect_driver(SourceAdmission(FakeCompiler()), "s", CounterDriver())
    items = [*islice(inputs, 2), inputs.throw(Stopping()), *inputs]
    assert list_values(items) == [*range(SAMPLE_COUNT), -1]
