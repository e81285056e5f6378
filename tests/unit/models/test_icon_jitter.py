"""Icons of synthetic signals that vary at or near their converter's resolution."""

import msgspec
import numpy as np
import pytest
from harness import make_recording, make_track

from pilotd.bus.streams import Channel, Stream
from pilotd.dsp.conditioning import Band
from pilotd.dsp.features import IconSettings
from pilotd.dsp.resolution import ResolutionEstimator
from pilotd.models.windowed.recipe import Recipe, SignalSettings
from pilotd.study.methods.elm.extraction import extract_features

RATE = 100
TIMES = np.arange(20 * RATE) / RATE
CONSTANT_ICON = np.eye(16)[10]


def create_recipe(kind, band=None):
    icon = IconSettings("x", "x", band=band or Band(), segment=1 / 4)
    return Recipe((SignalSettings("x", kind, 64),), (icon,), 4, 1)


def find_constant_windows(recipe, values):
    stream = Stream("device", (Channel("x", recipe.signals[0].kind),), RATE)
    rows = extract_features(make_recording(make_track(stream, TIMES, values)), recipe).rows
    assert len(rows) > 10
    return (rows == CONSTANT_ICON).all(axis=1)


def scale_counts(counts, bit_count):
    return ((np.rint(counts) + int(0.6 * 2**bit_count)) / (2**bit_count - 1) * 2 - 1).astype(np.float32)


@pytest.mark.parametrize("bit_count", [8, 10, 12, 16])
@pytest.mark.parametrize(
    ("kind", "band"), [("control", None), ("control", Band(0.5, 10)), ("flight", Band(low=0.3))]
)
def test_jitter_is_constant_and_a_sine_of_three_counts_is_not(kind, band, bit_count):
    recipe, random = create_recipe(kind, band), np.random.default_rng(bit_count)
    for lowest in (0, -1):
        jitter = random.integers(lowest, 2, len(TIMES))
        assert find_constant_windows(recipe, scale_counts(jitter, bit_count)).all()
    assert not find_constant_windows(recipe, scale_counts(jitter + 3 * np.sin(8 * TIMES), bit_count)).any()


@pytest.mark.parametrize(
    ("kind", "values"), [("flight", 1e-9 * np.sin(8 * TIMES)), ("control", np.floor(TIMES) % 2 / 4)]
)
def test_small_unquantised_signal_and_a_lever_with_two_positions_are_symbolised(kind, values):
    assert not find_constant_windows(create_recipe(kind), values).any()


def test_stored_recipe_without_the_key_keeps_its_features():
    fields = msgspec.to_builtins(create_recipe("control"))
    jitter = scale_counts(np.random.default_rng(0).integers(0, 2, len(TIMES)), 10)
    assert find_constant_windows(msgspec.convert(fields, Recipe), jitter).all()
    del fields["features"][0]["ignore_jitter"]
    assert not find_constant_windows(msgspec.convert(fields, Recipe), jitter).any()


def test_estimate_is_causal_and_independent_of_chunking():
    values = np.array([0, 8, 8, np.nan, 0, 4, 12, 11, 15, 14], float)
    times, window = np.arange(10.0), np.array([0.0, 8.0])
    for size in (1, 3, 10):
        estimator = ResolutionEstimator()
        for start in range(0, 10, size):
            estimator.add_samples(times[start : start + size], values[start : start + size], False)
        assert [time for time in range(11) if estimator.is_jitter(window, time)] == [2, 3, 4, 5, 6, 7]
