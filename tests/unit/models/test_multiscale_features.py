"""The rows of multiscale models: their values, causality, replay, and signals that fail."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
from harness import MemorySink
from msgspec.structs import replace
from synthetic_ppg import create_beat_times, create_ppg
from synthetic_rig import (
    choose_rig_recipe,
    convert_to_recording,
    create_ecg,
    create_rig,
    create_source,
    list_inputs,
    train_rig_forecast,
)

from pilotd.bus.streams import Channel
from pilotd.core.errors import InputError
from pilotd.daemon.engine.deployment import BUILT_IN_SOURCES, Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import StateChange, Tick
from pilotd.drivers.inputs import Opened
from pilotd.drivers.settings import SourceSettings
from pilotd.models.archive import pack_tree, unpack_tree
from pilotd.models.multiscale.event_history import ALWAYS_OPEN_SOURCES, MAX_AGE
from pilotd.models.multiscale.features import FeatureRecognizer
from pilotd.models.multiscale.recipe import ColumnSettings, InputSettings, MultiscaleRecipe
from pilotd.study.methods.multiscale.extraction import extract_rows
from pilotd.study.methods.multiscale.signals import choose_event_patterns

KEYS = ["ecg", "resp", "eda", "gaze", "eeg", "control", "marker", "force"]
SECONDS = 16


class RowRecorder(FeatureRecognizer):
    """Also serves as its own factory."""

    def __init__(self, recipe):
        super().__init__(recipe, {})
        self.signals, self.results = recipe.signals, []

    def create_recognizer(self, name, choices, sink):
        return self

    def process_row(self, t, row, faults):
        self.results.append((t, row.tobytes(), [fault and fault.code for fault in faults]))


@cache
def get_model():
    return train_rig_forecast(KEYS, "linear", SECONDS)


def open_engine(sources, model):
    engine = Engine(dict.fromkeys(sources, SourceSettings()), {"model": Deployment(model)}, MemorySink())
    for name, source in sources.items():
        engine.feed_input(name, Opened(source.stream))
    return engine


def feed_blocks(engine, blocks):
    for block in blocks:
        for name, item in block:
            engine.feed_input(name, item)
    return engine


def extract_table(sources, recipe):
    extraction = extract_rows(convert_to_recording(sources), recipe)
    return extraction, dict(zip(recipe.columns, extraction.rows.T, strict=True))


def create_single_source(channel, rate, values):
    return {"sensor": create_source("sensor", [channel], rate, np.arange(len(values)) / rate, values)}


@pytest.mark.parametrize("seed", range(3))
def test_statistics_equal_numpy(seed):
    rng = np.random.default_rng(seed)
    values, horizon = rng.normal(0, 0.05, 200).cumsum() + 3, int(rng.integers(5, 91))
    values[rng.integers(5, 190, 4)] = np.nan
    ages = np.arange(200)[::-1]
    finite = values[np.isfinite(values)]
    weights = (1 - 1 / 600) ** np.arange(len(finite))[::-1]
    usual = np.average(finite, weights=weights)
    usual_spread = math.sqrt(np.average((finite - usual) ** 2, weights=weights))
    window, changes = values[-horizon:], np.diff(values[-horizon:])
    is_finite, changes = np.isfinite(window), changes[np.isfinite(changes)]
    times, mean, spread = -ages[-horizon:][is_finite], np.nanmean(window), np.nanstd(window)
    expected = {
        "last": values[-1],
        "mean": mean,
        "level": mean - usual,
        "score": (mean - usual) / usual_spread,
        "offset": values[-1] - mean,
        "spread": math.log(spread + 0.001),
        "relative_spread": (spread - usual_spread) / (spread + usual_spread),
        "trend": np.polyfit(times, window[is_finite], 1)[0] * math.sqrt(12) * times.std(),
        "travel": math.log(np.abs(changes).mean() + 0.001),
        "rise": math.log(changes.clip(0).mean() + 0.001),
        "low": np.nanquantile(window, 0.1) - usual,
        "high": np.nanquantile(window, 0.9) - usual,
        "range": math.log(np.nanmax(window) - np.nanmin(window) + 0.001),
        "changing": math.sqrt(np.mean(np.abs(changes) > 0.01)),
    }
    features = tuple(ColumnSettings("value", statistic, horizon) for statistic in expected)
    recipe = MultiscaleRecipe(
        (InputSettings("x", "other", 1, "x", features=features, resolution=0.001),), 1.0
    )
    extraction, _ = extract_table(create_single_source(Channel("x"), 1, values), recipe)
    assert extraction.ends[-1] == pytest.approx(199)
    assert dict(zip(expected, extraction.rows[-1], strict=True)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_changing_later_samples_changes_no_result(seed):
    rng, model, sources = np.random.default_rng(seed), get_model(), create_rig(SECONDS)

    def compute_results(rig):
        blocks, recorder = list_inputs(rig, [0, SECONDS]), RowRecorder(model.recipe)
        feed_blocks(open_engine(rig, recorder), blocks)
        return recorder.results, feed_blocks(open_engine(rig, model), blocks).sink.get_results()[
            "intent/model/"
        ]

    rows, intents = compute_results(sources)
    index = int(rng.integers(110, 150))
    assert not any(rows[index][2])
    changed = {}
    for name, (_, times, values) in sources.items():
        replacement = (
            np.full(values.shape, "other", object) if name == "events" else rng.normal(0, 9, values.shape)
        )
        replacement = replacement if seed % 2 or name == "events" else np.full(values.shape, np.nan)
        changed[name] = sources[name]._replace(
            values=np.where(times[:, None] > rows[index][0], replacement, values)
        )
    changed_rows, changed_intents = compute_results(changed)
    assert changed_rows[: index + 1] == rows[: index + 1]
    assert changed_intents[: index + 1] == intents[: index + 1]
    assert changed_rows[index + 1] != rows[index + 1]


@pytest.mark.parametrize("seed", range(3))
def test_results_do_not_depend_on_chunks_order_or_a_snapshot(seed):
    rng, model, sources = np.random.default_rng(seed), get_model(), create_rig(SECONDS)
    edges = np.sort([0, SECONDS, *rng.uniform(0, SECONDS, 6)])
    expected = feed_blocks(open_engine(sources, model), list_inputs(sources, edges)).sink.get_results()

    def split_span(start, stop):
        bounds = np.sort([start, stop, *rng.integers(start, stop + 1, 6)])
        return itertools.pairwise(bounds)

    blocks = []
    for *samples, watermark in list_inputs(sources, edges, split_span):
        queues = {name: iter([entry for entry in samples if entry[0] == name]) for name in sources}
        blocks.append([*(next(queues[name]) for name in rng.permutation([n for n, _ in samples])), watermark])
    inputs = [entry for block in blocks for entry in block]
    cut = int(rng.integers(len(inputs) // 3, len(inputs)))
    first = feed_blocks(open_engine(sources, model), [inputs[:cut]])
    second = Engine(dict.fromkeys(sources, SourceSettings()), {"model": Deployment(model)}, first.sink)
    second.restore(unpack_tree(pack_tree(first.snapshot())))
    actual = feed_blocks(second, [inputs[cut:]]).sink.get_results()
    assert actual["intent/model/"] == expected["intent/model/"]
    assert sum(intent["valid"] for intent in expected["intent/model/"]) > 80


def test_live_rows_equal_those_of_training():
    sources, recorder = create_rig(SECONDS), RowRecorder(get_model().recipe)
    feed_blocks(open_engine(sources, recorder), list_inputs(sources, np.arange(0, SECONDS + 0.1, 0.25)))
    extraction, _ = extract_table(sources, recorder.recipe)
    assert [row for _, row, _ in recorder.results[:150]] == [row.tobytes() for row in extraction.rows[:150]]
    is_quick = np.isin(recorder.recipe.signal_names, ["gaze", "pupil", "aileron", "marker", "eda", "Force"])
    assert extraction.present[19:150, is_quick].all()


def test_rows_continue_without_a_silent_source_and_it_recovers():
    sources = {name: source for name, source in create_rig(SECONDS).items() if name in ("eda", "eyes")}
    recorder = RowRecorder(choose_rig_recipe(["eda", "gaze"], sources))
    engine = open_engine(sources, recorder)
    feed_blocks(engine, list_inputs(sources, [0, 4, 5]))
    feed_blocks(engine, list_inputs({"eyes": sources["eyes"]}, [5, 7]))
    assert recorder.results[-1][0] < 5.1
    feed_blocks(engine, [[("eda", StateChange(7, "stale", "")), ("model", Tick(5.2))]])
    feed_blocks(engine, list_inputs({"eyes": sources["eyes"]}, [7, 8, 10]))
    t, row, faults = recorder.results[-1]
    assert (round(t, 1), faults) == (9.9, ["stale", None, None])
    assert np.isnan(np.frombuffer(row)[recorder.recipe.column_signals == 0]).all()
    feed_blocks(engine, list_inputs(sources, [10, 12, SECONDS]))
    _, row, faults = recorder.results[-1]
    assert faults == [None] * 3
    assert np.isfinite(np.frombuffer(row)[recorder.recipe.column_signals == 0]).all()
    assert np.diff([t for t, *_ in recorder.results]) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("value", "reason"), [(np.nan, "not a number"), (np.inf, "not a number"), (0, "lead off")]
)
def test_a_fault_gives_a_reason_and_leaves_no_trace(value, reason):
    values = 5 + 0.1 * np.sin(np.arange(60.0))
    values[20:30] = value
    sources = create_single_source(Channel("skin", "eda", "uS"), 1, values)
    extraction, _ = extract_table(sources, choose_rig_recipe([], sources, is_forecast=False))
    assert not extraction.present[22:29].any()
    assert np.isnan(extraction.rows[22:29]).all()
    assert np.isfinite(extraction.rows[32:]).all()
    assert any(reason in text for text in extraction.invalid_counts)


def test_heart_rate_is_read_from_any_source():
    features = (ColumnSettings("rate", "mean", 10),)
    device = create_single_source(Channel("HR", "heart_rate", "Hz"), 1, 1.2 + 1e-4 * np.sin(np.arange(30)))
    recipe = choose_rig_recipe(["heart_rate"], device, is_forecast=False)
    recipe = replace(recipe, signals=(replace(recipe.signals[0], features=features),))
    beats = create_beat_times(72, 30)
    rigs = [
        device,
        create_single_source(Channel("ECG", "ecg"), 250, create_ecg(np.arange(7500) / 250)),
        create_single_source(Channel("PPG", "ppg"), 64, create_ppg(beats, 64, 30)),
        {"strap": create_source("strap", [Channel("RR", "rr", "ms")], 0, beats[1:], 1000 * np.diff(beats))},
    ]
    for sources in rigs:
        assert math.exp(extract_table(sources, recipe)[0].rows[-1, 0]) == pytest.approx(72, abs=2)


def test_units_are_converted_or_refused_and_no_channel_replaces_a_named_one():
    speeds = 50 + np.sin(np.arange(20.0))
    sources = create_single_source(Channel("Speed", unit="m/s"), 1, speeds)
    recipe = choose_rig_recipe(["speed"], sources, is_forecast=False)
    converted, _ = extract_table(create_single_source(Channel("Speed", unit="km/h"), 1, 3.6 * speeds), recipe)
    np.testing.assert_allclose(converted.rows, extract_table(sources, recipe)[0].rows, atol=1e-9)
    with pytest.raises(InputError, match="'N', which cannot be converted"):
        extract_table(create_single_source(Channel("Speed", unit="N"), 1, speeds), recipe)
    assert not extract_table(create_single_source(Channel("Lane", unit="m/s"), 1, speeds), recipe)[
        0
    ].present.any()
    with pytest.raises(InputError, match="Speed"):
        choose_rig_recipe(["sped"], sources)


def test_no_column_changes_with_time_while_the_signals_do_not():
    times = np.arange(4000) / 10
    sources = {
        "a": create_source("a", [Channel("x", "control"), Channel("y")], 10, times, np.full((4000, 2), 0.3)),
        "b": create_source("b", [Channel("event", "marker")], 0, times[:1], np.array(["start"], object)),
    }
    extraction, table = extract_table(sources, choose_rig_recipe(["control", "y", "marker"], sources))
    for name, column in table.items():
        settled = column[extraction.ends > (MAX_AGE if name.startswith("marker") else 2)]
        assert np.isnan(settled).all() or np.ptp(settled) < 1e-6, name


def test_event_history_of_a_worked_case():
    times, labels = np.array([1.0, 3.0, 4.0, 6.0]), np.array(["grasp_1", "next", "grasp_22", "next"], object)
    sources = create_single_source(Channel("y"), 10, np.zeros(90))
    sources["events"] = create_source("events", [Channel("event", "marker")], 0, times, labels)
    extraction, table = extract_table(sources, choose_rig_recipe(["y", "marker"], sources))
    expected = {"since": 1, "interval": 1, "previous_interval": 2, "usual_wait": 2, "overdue": 1 / 3}
    expected |= {"grasp_*.since": 1, "grasp_*.interval": 3, "grasp_*.is_latest": 1, "next.since": 2}
    index = extraction.ends.searchsorted(5)
    assert {name: table[f"marker.{name}"][index] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert table["marker.next.since"][extraction.ends.searchsorted(2.9)] == MAX_AGE
    assert ALWAYS_OPEN_SOURCES == BUILT_IN_SOURCES


def test_event_history_returns_with_the_samples_of_a_stale_source():
    times = np.arange(200) / 10
    codes = np.column_stack([np.sin(times), times == 1])
    sources = {"a": create_source("a", [Channel("y"), Channel("trigger", "marker")], 10, times, codes)}
    recorder = RowRecorder(choose_rig_recipe(["y", "marker"], sources))
    engine = feed_blocks(open_engine(sources, recorder), list_inputs(sources, [0, 5]))
    feed_blocks(engine, [[("a", StateChange(7, "stale", "")), ("model", Tick(7))]])
    assert recorder.results[-1][2] == ["stale", "stale"]
    feed_blocks(engine, list_inputs(sources, [10, 20]))
    assert recorder.results[-1][2] == [None, None]


def test_event_labels_are_grouped():
    numbered = {f"trial_{index}": 1 for index in range(300)} | {"1": 9, "2": 5, "flaps": 1}
    assert choose_event_patterns([numbered]) == ("*", "1", "2", "flaps", "trial_*")
    named = {f"{verb} {a}{b}": 1 for verb in ("press", "look") for a in "abcdefgh" for b in "abcdefgh"}
    assert choose_event_patterns([named]) == ("look *", "press *")


def test_a_pause_of_days_costs_few_rows():
    times = np.append(np.arange(20.0), 1e6 + np.arange(20.0))
    sources = {"a": create_source("a", [Channel("y")], 1, times, np.sin(times))}
    extraction, _ = extract_table(sources, choose_rig_recipe(["y"], sources, is_forecast=False))
    assert len(extraction.ends) < 3100
    assert extraction.present[-15:].all()
