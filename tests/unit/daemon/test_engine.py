import numpy as np
import pytest
from harness import MemorySink, make_stream, read_track
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import signal

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import Overrun, Tick
from pilotd.drivers.inputs import ClockOffset, Opened, Samples
from pilotd.drivers.settings import ChannelSettings, SourceSettings
from pilotd.drivers.synthetic import pilot
from pilotd.dsp.conditioning import Band
from pilotd.models.archive import pack_tree, unpack_tree

FLIGHT = {
    track.stream.name: (track.stream, *read_track(track))
    for track in pilot.generate_flight(60, seed=9).tracks
}


def create_engine(model, flight, inputs=None, **options):
    sink = MemorySink()
    models = {"intent": Deployment(model, inputs or {})} if model else {}
    engine = Engine(dict.fromkeys(flight, SourceSettings()), models, sink, **options)
    for name, (stream, *_) in flight.items():
        engine.feed_input(name, Opened(stream))
    return engine, sink


def create_inputs(flight, seed=None, split_count=12):
    """Return one chunk for each source or, with a `seed`, chunks that are split and interleaved at random."""
    rng = np.random.default_rng(seed)
    queues = {}
    for name, (_, timestamps, values) in flight.items():
        split_indices = np.sort(rng.integers(0, len(timestamps), split_count)) if seed is not None else []
        parts = zip(np.split(timestamps, split_indices), np.split(values, split_indices), strict=True)
        queues[name] = [Samples(*part) for part in parts if len(part[0])]
    order = [name for name, queue in queues.items() for _ in queue]
    return [(str(name), queues[name].pop(0)) for name in (order if seed is None else rng.permutation(order))]


def run_flight(model, flight, seed=None, **options):
    engine, sink = create_engine(model, flight, **options)
    for entry in create_inputs(flight, seed):
        engine.feed_input(*entry)
    return sink


def modify_source(name, change):
    stream, timestamps, values = FLIGHT[name]
    return {**FLIGHT, name: (stream, *change(timestamps.copy(), values.copy()))}


def create_overwriter(value, start=20, end=22):
    def change(timestamps, values):
        values[(timestamps >= start) & (timestamps < end)] = value
        return timestamps, values

    return change


def remove_samples(timestamps, values):
    keep_mask = (timestamps < 20) | (timestamps >= 22)
    return timestamps[keep_mask], values[keep_mask]


def run_single_source(stream, settings, timestamps, values):
    sink = MemorySink()
    engine = Engine({"s": settings}, {}, sink)
    engine.feed_input("s", Opened(stream))
    engine.feed_input("s", Samples(np.asarray(timestamps, float), np.asarray(values)))
    return sink


def test_windows_are_anchored_to_the_first_sample_and_follow_the_script(model):
    intents = run_flight(model, FLIGHT).get_messages("intent/intent/")
    assert [message.t for message in intents] == (np.arange(1, 121) / 2).tolist()
    assert [message.seq for message in intents] == list(range(120))
    assert {message.reason for message in intents if message.t < 8} == {"warming up"}
    for begin, end, label in pilot.generate_phases(60, seed=9):
        assert {message["label"] for message in intents if begin + 9 <= message.t <= end} <= {label}
    assert all(sum(message["scores"].values()) == pytest.approx(1) for message in intents[15:])


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_results_do_not_depend_on_chunks_or_their_order(model, seed):
    flight = {
        **modify_source("ECG", create_overwriter(np.nan)),
        "EDA": modify_source("EDA", remove_samples)["EDA"],
    }
    expected, actual = run_flight(model, flight), run_flight(model, flight, seed)
    assert actual.get_results() == expected.get_results()
    for topic in ("raw/ECG/", "signal/ECG/", "signal/EDA/", "signal/Controls/"):
        for actual_item, expected_item in zip(
            actual.get_samples(topic), expected.get_samples(topic), strict=True
        ):
            assert np.array_equal(actual_item, expected_item, equal_nan=True)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.floats(0, 1))
def test_a_stored_snapshot_continues_exactly(model, seed, fraction):
    flight = modify_source("EDA", remove_samples)
    flight["ECG"] = (replace(flight["ECG"][0], rate=1024), flight["ECG"][1], flight["ECG"][2])
    inputs = create_inputs(flight, seed)
    split_index = int(fraction * len(inputs))
    first, expected = create_engine(model, flight)
    for entry in inputs[:split_index]:
        first.feed_input(*entry)
    actual = MemorySink()
    second = Engine(dict.fromkeys(flight, SourceSettings()), first.deployments, actual)
    second.restore(unpack_tree(pack_tree(first.snapshot())))
    expected.messages.clear()
    for entry in inputs[split_index:]:
        first.feed_input(*entry)
        second.feed_input(*entry)
    assert [(m.topic, m.header) for m in actual.messages] == [(m.topic, m.header) for m in expected.messages]
    assert np.array_equal(actual.get_samples("signal/ECG/")[1], expected.get_samples("signal/ECG/")[1])


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("ECG", create_overwriter(np.nan), "ecg: not a number"),
        ("ECG", create_overwriter(np.inf), "ecg: not a number"),
        ("ECG", create_overwriter(0.25), "ecg: flat"),
        ("ECG", create_overwriter(5.0, 21.6), "ecg: clipped"),
        ("EDA", remove_samples, "eda: gap"),
        ("Respiration", create_overwriter(0.1, 14), "resp: flat"),
    ],
)
def test_bad_input_gives_invalid_results_and_later_data_works(model, name, change, reason):
    sink = run_flight(model, modify_source(name, change), seed=1)
    intents = sink.get_messages("intent/")
    affected = [message for message in intents if 22.5 <= message.t <= 29]
    assert all(
        reason in message.reason and message["label"] is message["scores"] is None for message in affected
    )
    assert len(affected) == 14
    assert all(message.valid for message in intents if message.t >= 31 or 8 <= message.t <= 14)
    assert not all(message.valid for message in sink.get_messages(f"raw/{name}/"))
    assert np.isfinite(sink.get_samples(f"signal/{name}/")[1][-100:]).all()


def test_one_outlier_timestamp_invalidates_no_window(model):
    flight = modify_source("EDA", lambda timestamps, values: (timestamps + 600 * (timestamps == 20), values))
    assert [message.valid for message in run_flight(model, flight, seed=0).get_messages("intent/")] == [
        False
    ] * 15 + [True] * 105


@pytest.mark.parametrize(("gap_period", "reasons"), [(1024, {"ecg: short gaps"}), (8192, {None})])
def test_short_gaps_are_bridged_up_to_a_limit(model, gap_period, reasons):
    keep_mask = np.arange(60 * 512) % gap_period < gap_period - 30
    flight = modify_source("ECG", lambda timestamps, values: (timestamps[keep_mask], values[keep_mask]))
    assert {message.reason for message in run_flight(model, flight).get_messages("intent/")[16:-1]} == reasons


def test_a_rate_too_low_for_the_kind_is_rejected(model):
    flight = {**FLIGHT, "ECG": (replace(FLIGHT["ECG"][0], rate=4),)}
    assert "needs at least 50 Hz" in create_engine(model, flight)[0].dispatcher.models["intent"].input_error


def test_a_late_sample_is_published_but_never_reopens_a_window(model):
    engine, sink = create_engine(model, FLIGHT)
    _, timestamps, values = FLIGHT["EDA"]
    for name, samples in create_inputs(FLIGHT):
        engine.feed_input(name, Samples(timestamps[:1280], values[:1280]) if name == "EDA" else samples)
    assert sink.get_messages("intent/")[-1].t == 20
    engine.feed_input("intent", Tick(25.0))
    engine.feed_input("EDA", Samples(timestamps[1280:], values[1280:]))
    intents = sink.get_messages("intent/")
    assert [message.t for message in intents] == (np.arange(1, 121) / 2).tolist()
    assert {message.reason for message in intents if 20 < message.t <= 25} == {"eda: stale or late"}
    assert all(message.valid for message in intents if message.t > 25)
    assert np.array_equal(sink.get_samples("raw/EDA/")[1], values)


@pytest.mark.parametrize(("name", "rate"), [("ECG", 2048), ("ECG", 250), ("EDA", 1000), ("EDA", 16)])
def test_a_sensor_at_another_rate_and_scale_gives_the_same_labels(model, name, rate):
    stream, timestamps, values = FLIGHT[name]
    grid = np.arange(60 * rate) / rate
    counts = 512 + 300 * np.interp(grid, timestamps, values[:, 0])[:, None]
    stream = replace(stream, channels=(replace(stream.channels[0], unit="counts"),))
    other = run_flight(
        model, {**FLIGHT, name: (replace(stream, rate=rate, dtype="<f8"), grid, counts)}
    ).get_messages("intent/")
    pairs = list(zip(other, run_flight(model, FLIGHT).get_messages("intent/"), strict=False))[16:]
    assert all(actual_item.valid for actual_item, _ in pairs)
    assert (
        np.mean([actual_item["label"] == expected_item["label"] for actual_item, expected_item in pairs])
        > 0.93
    )


def test_a_missing_or_ambiguous_input_is_named_and_the_inputs_setting_resolves_it(model):
    engine, sink = create_engine(model, {name: part for name, part in FLIGHT.items() if name != "EDA"})
    engine.feed_input("intent", Tick(1.0))
    assert sink.get_messages("intent/")[0].reason == "No eda channel is available."
    ambiguous_flight = {**FLIGHT, "Foot": FLIGHT["EDA"]}
    assert (
        "'EDA.EDA', 'Foot.EDA'"
        in create_engine(model, ambiguous_flight)[0].dispatcher.models["intent"].input_error
    )
    assert run_flight(model, ambiguous_flight, inputs={"eda": "Foot"}).get_messages("intent/")[-1].valid


@pytest.mark.parametrize(
    ("kind", "is_refused"),
    [("rr", True), ("heart_rate", True), ("ppg", True), ("other", False), ("eeg", False)],
)
def test_another_heart_sensor_cannot_be_named_as_an_ecg_input(model, kind, is_refused):
    flight = FLIGHT | {"strap": (Stream("strap", (Channel("beat", kind),), 250),)}
    error = create_engine(model, flight, {"ecg": "strap.beat"})[0].dispatcher.models["intent"].input_error
    expected = f"Channel 'beat' has the kind {kind}, and the model was trained on ecg" if is_refused else ""
    assert error.partition(".")[0] == expected


def test_samples_that_the_models_skipped_leave_a_gap(model):
    engine, sink = create_engine(model, FLIGHT)
    for name, (timestamps, values) in create_inputs(FLIGHT):
        if name == "EDA":
            for active, part in ((True, np.s_[:1280]), (False, np.s_[1280:1300])):
                engine.feed_input(name, Samples(timestamps[part], values[part]))
                engine.feed_input(name, Overrun(active))
            timestamps, values = timestamps[1300:], values[1300:]
        engine.feed_input(name, Samples(timestamps, values))
    assert {message.reason for message in sink.get_messages("intent/") if 21 <= message.t <= 28} == {
        "eda: gap in the samples"
    }


def test_a_model_that_raises_does_not_affect_other_models(model, monkeypatch):
    sink = MemorySink()
    models = {"bad": Deployment(model), "good": Deployment(model)}
    engine = Engine(dict.fromkeys(FLIGHT, SourceSettings()), models, sink, isolate_failures=True)
    monkeypatch.setattr(engine.dispatcher.models["bad"], "process_window", lambda *_: 1 / 0)
    for entry in [*((name, Opened(part[0])) for name, part in FLIGHT.items()), *create_inputs(FLIGHT, 0)]:
        engine.feed_input(*entry)
    assert "ZeroDivisionError" in engine.dispatcher.failures["bad"]
    assert len(sink.get_messages("intent/good/")) == 120


def test_the_default_ecg_signal_is_scipys_band_pass():
    _, timestamps, values = FLIGHT["ECG"]
    sos = signal.butter(4, [0.5, 100], "band", fs=512, output="sos")
    x = values[:, 0].astype(float)
    expected, _ = signal.sosfilt(sos, x, zi=signal.sosfilt_zi(sos) * x[0])
    times, filtered = run_flight(None, FLIGHT, seed=0).get_samples("signal/ECG/")
    np.testing.assert_allclose(filtered[:, 0], expected, atol=1e-9)
    assert np.array_equal(times, timestamps)


def test_several_kinds_in_one_stream_come_in_the_configured_order():
    stream = Stream("amp", tuple(Channel(name) for name in "abc"), 100, "<i2")
    eda = ChannelSettings(kind="eda", scale=0.5, offset=1)
    sink = run_single_source(
        stream, SourceSettings(channels={"C": eda, "1": "ecg"}), [0, 0.01], np.int16([[1, 2, 4]] * 2)
    )
    assert sink.get_messages("raw/")[0].values.dtype == "<i2"
    assert sink.get_messages("raw/")[0].values.tolist() == [[4, 1, 2]] * 2
    np.testing.assert_allclose(sink.get_messages("signal/")[0].values, [[3, 0, 2]] * 2, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        (SourceSettings(channels={"ekg": "ecg"}), "Did you mean 'ecg'"),
        (SourceSettings(filter=Band(high=70)), "130 Hz"),
    ],
)
def test_settings_that_do_not_fit_the_stream_lose_no_raw_sample(settings, pattern):
    (message,) = run_single_source(make_stream("ecg", "ecg", 130), settings, [0], [[7.0]]).messages
    assert (message.topic, message.values.tolist()) == ("raw/s/", [[7.0]])
    assert pattern in message.reason


def test_markers_become_events():
    texts = np.array([["gear"], ["flaps"]], object)
    events = run_single_source(
        make_stream("m", "marker", 0, dtype=TEXT), SourceSettings(), [3, 3], texts
    ).messages
    assert [(message.topic, message.t, message["label"]) for message in events] == [
        ("event/s/", 3, "gear"),
        ("event/s/", 3, "flaps"),
    ]
    codes = np.int32([[0], [5], [5], [0], [2]])
    for rate, labels in ((0, ["0", "5", "5", "0", "2"]), (1, ["5", "2"])):
        events = run_single_source(
            make_stream("m", "marker", rate, dtype="<i4"), SourceSettings(), range(5), codes
        ).get_messages("event/")
        assert [message["label"] for message in events] == labels


def test_an_offset_applies_from_the_next_sample():
    engine, sink = create_engine(None, {"s": (make_stream("s", "other", 0),)})
    for item in (ClockOffset(10), Samples(np.ones(1), np.ones((1, 1))), ClockOffset(20)):
        engine.feed_input("s", item)
    engine.feed_input("s", Samples(np.array([2.0]), np.ones((1, 1))))
    assert sink.get_samples("raw/")[0].tolist() == [11, 22]
