"""Every kernel module gives the same results with `NUMBA_DISABLE_JIT=1` as it does compiled.

Run as a script, this file writes the results of all cases to the path that it is given.
"""

import ast
import os
import pickle
import pkgutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numba
import numpy as np
import pytest
import xdf_builder

import pilotd.kernels
from pilotd.bus.streams import Channel, Stream
from pilotd.dsp import BeatDetector, Filter, GazeClassifier, PulseDetector, esax, icon, paa, sax
from pilotd.dsp.beats import BeatMatcher
from pilotd.dsp.breaths import BreathDetector
from pilotd.dsp.butterworth import design_butterworth
from pilotd.dsp.clock import StreamClock
from pilotd.dsp.eeg.spectrum import SpectrumAnalyzer
from pilotd.dsp.quality.checker import QualityChecker
from pilotd.dsp.resample import Resampler
from pilotd.dsp.skin import SkinResponseDetector
from pilotd.kernels import (
    delimited,
    gaze_events,
    grid,
    heart_rhythm,
    lsl,
    quality,
    segments,
    triggers,
    window_statistics,
    xdf,
)
from pilotd.kernels.interpreter import EXACT_MODULES
from pilotd.models.elm.crow_search import fit_csa_elm
from pilotd.models.multiscale.alerts import detect_alerts
from pilotd.models.multiscale.inputs import Grid, SampledInput
from pilotd.models.multiscale.learners import LinearLearner, TreeLearner
from pilotd.models.multiscale.recipe import ColumnSettings, InputSettings, MultiscaleRecipe, Statistic
from pilotd.models.procedures import ProcedureLibrary, ProcedureMatcher, ProcedureTracker
from pilotd.models.recognizer import Chunk

LIBRARY = ProcedureLibrary({"climb": list("abcd"), "land": list("cefg")})
OPERATIONS = "abxcefgcd"


def create_noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def create_ecg(times):
    return np.exp(-0.5 * ((times % 0.8 - 0.4) / 0.012) ** 2) + 0.02 * create_noise(len(times))


def create_gaze():
    """Return times, x and y at 100 Hz: fixations, two saccades, a blink, a pursuit and a gap."""
    times = np.arange(400) / 100
    x = np.interp(times, [0.5, 0.54, 1.0, 1.04, 2.2, 3.0], [0, 8, 8, 0, 0, 8]) + 0.02 * create_noise(400)
    x[150:165] = np.nan
    return times + (times > 3.5), x, x / 2


def split_fields(records):
    return [records[name] for name in records.dtype.names]


def run_beats():
    x = create_ecg(np.arange(1500) / 100)
    x[800:870] = np.nan
    return split_fields(BeatDetector(100).detect(x))


def run_clock(rate=50):
    """The timestamps have packets, jitter, a stall that catches up, a loss and a step back."""
    timestamps = np.arange(2000) / 50 + 0.002 * abs(create_noise(400)).repeat(5)
    timestamps[700:725] = timestamps[725]
    timestamps[1000:] += 2
    timestamps[1500:] -= 100
    clock = StreamClock()
    clock.open(Stream("sensor", (Channel("value"),), rate))
    output = clock.process(timestamps, np.zeros((2000, 1)))
    return [output.released.times, output.released.flags, output.released.jumps, output.provisional_times]


def run_elm():
    x = create_noise(60, 3)
    y = (x[:, 0] > 0).astype(int)
    network = fit_csa_elm(x, y, 2, hidden=5, crows=3, iterations=2, fitness="validation", seed=0)
    return [network.input_weights, network.output_weights, network.compute_scores(x)]


def run_filters():
    """Three banks, and five channels, of which four run as one vector and one as a pipeline."""
    x, stage = create_noise(300, 5), Filter(design_butterworth(9, 5, 40, 512), 5, settle=True)
    x[120] = np.nan
    return [stage.process(chunk) for chunk in np.split(x, 3)]


def run_gaze_events():
    """Two eyes on a screen, of which the left is lost for 0.1 s, and one area of interest."""
    times, x, y = create_gaze()
    values = np.column_stack([x, x + 1, y, y, 3 + times])
    values[20:30, 0] = np.nan
    columns = np.array([[0, 1], [2, 3], [-1, -1], [-1, -1], [4, -1], [-1, -1]])
    flags, axes = np.zeros(values.shape, np.uint16), np.array([[0.5, 0.02, 1.0, 100.0]] * 2)
    merge_state = np.full(1, -np.inf), np.zeros((3, gaze_events.MERGE_FIELD_COUNT))
    points = gaze_events.compute_points(times, values, flags, columns, 0.0, axes, *merge_state)
    samples = GazeClassifier().process(*points[:3])
    fixation, saccade, oscillation = gaze_events.FIXATION, gaze_events.SACCADE, gaze_events.OSCILLATION
    run_types = np.array([fixation, saccade, oscillation, fixation, gaze_events.BLINK, gaze_events.NO_RUN])
    areas, state = np.array([[-2.0, -2, 2, 2]]), np.zeros(gaze_events.FIELD_COUNT + 1)
    state[gaze_events.TIME] = -np.inf
    return [
        points,
        gaze_events.accumulate_events(points, samples, run_types, areas, np.zeros((64, 2)), state),
    ]


def run_grid():
    return [grid.assign_slots(np.arange(50) * 1.1, np.arange(50) == 20, 1.0, -1)]


def run_lsl():
    data = struct.pack("<Bdf", lsl.TAG_TRANSMITTED, 5.0, 1.5) + 100 * struct.pack("<Bf", lsl.TAG_DEDUCED, 2.5)
    timestamps, value_bytes = np.zeros(200), np.zeros((200, 4), np.uint8)
    return [lsl.decode_samples(data[:-1], 0.01, 0.0, timestamps, value_bytes), timestamps, value_bytes]


def run_matching():
    matchers = [ProcedureMatcher(LIBRARY, in_order) for in_order in (False, True)]
    for matcher in matchers:
        matcher.add_operations(*OPERATIONS)
    return [matcher.compute_scores() for matcher in matchers]


def run_procedure_hmm():
    tracker = ProcedureTracker(LIBRARY)
    return [tracker.process_operation(operation).scores for operation in OPERATIONS]


def run_quality():
    times = np.arange(1500) / 125
    values = np.column_stack([create_ecg(times), np.sin(times), 5 + times / 10, np.cos(times)])
    values[600:700, 0], values[900:, :2], values[100:800, 3] = 0.0, create_noise(600, 2), np.nan
    channels = [Channel(kind, kind) for kind in ("ecg", "resp", "eda", "gaze")]
    flags, union = QualityChecker(channels, 125).process(times, np.zeros(1500, np.uint16), values)
    summary = np.empty((2, 4), np.uint16)
    quality.reduce_flags(flags, summary)
    return [flags, union, summary]


def run_resample():
    flags = np.zeros(100, np.uint16)
    flags[[30, 60]] = quality.GAP, quality.BRIDGED
    stage = Resampler(64)
    stage.open(50)
    return stage.process(np.arange(100) / 50, create_noise(100), flags)


def run_slow_peaks():
    times = np.arange(480) / 8
    x = 5 + np.sin(times) + 0.001 * create_noise(480)
    x[200] = np.nan
    tonic, _, responses = SkinResponseDetector(8).process(x)
    return [*split_fields(BreathDetector(8).detect(x)), tonic, *split_fields(responses)]


def run_symbols():
    x = np.vstack([create_noise(2, 100), np.ones(100)])
    return [paa(x, 11), sax(x, 11, 4), esax(x, 11, 4), icon(esax(x, 11, 4), 4, 2)]


def run_triggers():
    ranges, state = np.array([[0.5, np.inf, 0.1]]), np.zeros(1, np.int8)
    return [triggers.find_entries(create_noise(100, 1), np.zeros(1, np.int64), ranges, state)]


def run_heart_rhythm():
    intervals, similarities = 0.8 + 0.03 * create_noise(80), np.ones(80)
    intervals[[10, 11, 30, 50]], similarities[[20, 60, 61, 62, 63]] = (0.5, 1.1, np.nan, 1.6), 0.5
    is_normal = heart_rhythm.find_normal_intervals(intervals, similarities)
    variability = heart_rhythm.measure_variability(intervals, is_normal)
    return [is_normal.astype(int), variability, heart_rhythm.measure_heart_rate(intervals)]


def run_beat_morphology():
    ecg = np.exp(-(((np.arange(2000) % 200 - 100) / 4) ** 2)) + 0.02 * create_noise(2000)
    return [np.array(BeatMatcher(250).process(ecg, BeatDetector(250).detect(ecg))[1:])]


def run_multiscale():
    features = [
        ColumnSettings("value", name, 3, is_fine) for name in get_args(Statistic) for is_fine in (False, True)
    ]
    recipe = MultiscaleRecipe((InputSettings("x", "other", 20, "x", features=tuple(features)),), 0.5)
    signal_input, times = SampledInput(recipe.signals[0], 0, recipe), np.arange(200) / 20
    signal_input.open_source("a", {"a": Stream("a", (Channel("x"),), 20)}, None)
    values = np.where(times % 5 > 3.4, np.nan, create_noise(200))[:, None]
    signal_input.add_chunk("a", Chunk(times, values, np.zeros((200, 1), np.uint16)))
    rows, statuses = np.empty((19, len(features))), np.empty(19, np.int64)
    signal_input.compute_rows(Grid(1e-6, 0.1, 10, 5), 1, rows, statuses)
    return [rows, statuses]


def run_window_statistics():
    intervals = 0.8 + 0.1 * create_noise(40)
    return [
        window_statistics.fit_line(intervals.cumsum(), intervals),
        window_statistics.measure_movement(intervals, 2, 0.05),
        window_statistics.smooth_scores(create_noise(9, 2), np.arange(9) == 4, 0.3, np.zeros(3)),
    ]


def run_xdf():
    """A numeric stream and a text stream, with chunks that are longer than a byte can count."""
    chunks = [
        xdf_builder.encode_samples(1, [-2.5, *[None] * 39], create_noise(40, 2)),
        xdf_builder.BOUNDARY,
        xdf_builder.encode_offset(1, 3.0, 0.5),
        xdf_builder.encode_samples(2, [4.0, 5.0], [[b"gear"], [b"flaps" * 60]]),
        xdf_builder.encode_footer(1),
    ]
    data = np.frombuffer(bytearray(b"".join(chunks)), np.uint8)
    layouts = np.array([(1, 2, 8, 0.1, 0.0), (2, 1, 0, 0.0, 0.0)], xdf.LAYOUT)
    runs, owners = np.zeros(3, xdf.RUN), np.zeros(3, np.int16)
    results = [xdf.scan_chunks(data, 0, layouts, runs, owners), *split_fields(runs), owners]
    for layout, run_index in zip(layouts, (0, 2), strict=True):
        timestamps, values = np.zeros(40), np.zeros(640, np.uint8)
        counts = xdf.decode_runs(data, 0, runs[run_index : run_index + 1], layout, timestamps, values)
        results += [counts, timestamps, values]
    starts, ends = np.zeros((2, 2), np.int64)
    xdf.locate_texts(values, starts, ends)
    return [*results, starts, ends]


def run_eeg():
    window = np.random.default_rng(0).normal(0, 1, (256, 3)).clip(max=0.5)
    return list(SpectrumAnalyzer(128).measure_window(window))


def run_delimited():
    data = np.frombuffer(bytearray(b"0.125,gear,-3e-2\n1.7976931348623157,,12\n"), np.uint8)
    numbers, text = np.zeros((2, 3)), np.zeros_like(data)
    size = delimited.parse_rows(data, ord(","), ord("."), np.array([False, True, False]), numbers, text)
    seconds, is_continuation = np.zeros(3), np.zeros(3, bool)
    clocks = np.frombuffer(b"9:59:58.5\x009:59:59\x0010:00:00+01:00\x00", np.uint8)
    delimited.split_clock_seconds(clocks, seconds, is_continuation)
    return [size, numbers, text, seconds, is_continuation]


def run_pulses():
    phases = np.arange(1280) / 64 * 1.2 % 1
    return split_fields(PulseDetector(64).detect(phases * np.exp(-6 * phases) + 1e-4 * create_noise(1280)))


def run_segments():
    times, sums, weights = np.arange(60) / 20, np.zeros(2), np.zeros(2)
    segments.integrate_spans(times, times + 0.05, create_noise(60), np.array([0, 1.02, 2.5]), sums, weights)
    times[30:] += 2
    return [
        sums,
        weights,
        segments.compute_control_steps(times, create_noise(60), times, True, 0.5, np.full(6, np.nan)),
    ]


def run_trees():
    rows = np.where(create_noise(70, 2) > 1, np.nan, create_noise(70, 2))
    nodes = np.array([[1, 1, 2, 2], [-1] * 4, [-1] * 4], np.int32)
    tree = TreeLearner(np.zeros((1, 2), int), nodes, np.zeros(3), np.arange(3.0), np.ones(1))
    linear = LinearLearner(np.ones((2, 2)), create_noise(2, 2), np.zeros(2))
    outputs, mask = linear.compute_outputs(rows), np.ones(70, bool)
    alerts = detect_alerts(outputs, mask, ~mask, 0.1, 3)
    return [tree.compute_outputs(rows), tree.compute_contributions(rows[0], np.eye(2)), outputs, alerts]


CASES = {
    "delimited": run_delimited,
    "pulses": run_pulses,
    "segments": run_segments,
    "beat_morphology": run_beat_morphology,
    "beats": run_beats,
    "clock": run_clock,
    "eeg": run_eeg,
    "elm": run_elm,
    "event_clock": lambda: run_clock(rate=0),
    "filters": run_filters,
    "gaze": lambda: split_fields(GazeClassifier().process(*create_gaze())),
    "gaze_events": run_gaze_events,
    "grid": run_grid,
    "heart_rhythm": run_heart_rhythm,
    "lsl": run_lsl,
    "matching": run_matching,
    "multiscale": run_multiscale,
    "procedure_hmm": run_procedure_hmm,
    "quality": run_quality,
    "resample": run_resample,
    "slow_peaks": run_slow_peaks,
    "symbols": run_symbols,
    "trees": run_trees,
    "triggers": run_triggers,
    "window_statistics": run_window_statistics,
    "xdf": run_xdf,
}
# Compiled fitting reorders and fuses float32 operations.
TOLERANCES = {"elm": 1e-4} | dict.fromkeys(EXACT_MODULES, 0.0)
EXACT_FUNCTIONS = {
    "math": "atan ceil copysign degrees exp floor isfinite isnan log sqrt",
    "np": "abs argmax argmin concatenate empty floor frombuffer full hypot ones rint where zeros",
}
"""These do not round, or call the C library both compiled and interpreted. `np.log` and `math.hypot` do not."""


@pytest.fixture(scope="module")
def interpreted_results(tmp_path_factory):
    path = tmp_path_factory.mktemp("interpreted") / "results.pickle"
    environment = os.environ | {
        "NUMBA_DISABLE_JIT": "1",
        "PYTHONPATH": str(Path(xdf_builder.__file__).parent),
    }
    subprocess.run([sys.executable, __file__, path], env=environment, check=True)
    return pickle.loads(path.read_bytes())


def test_every_kernel_module_has_a_case():
    """The other modules have no kernels of their own."""
    assert {module.name for module in pkgutil.iter_modules(pilotd.kernels.__path__)} == {
        *CASES,
        *("compilation", "interpreter", "jit", "records", "scalar", "simd"),
    }


@pytest.mark.parametrize("module_name", CASES)
def test_interpreted_results_equal_compiled_results(module_name, interpreted_results):
    tolerance = TOLERANCES.get(module_name, 1e-12)
    for actual, expected in zip(interpreted_results[module_name], CASES[module_name](), strict=True):
        assert np.any(expected)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("module_name", EXACT_MODULES)
def test_exact_modules_use_no_operation_that_rounds_differently_when_interpreted(module_name):
    """Such an operation differs in the last bit of few results, so the cases above could miss it."""
    source = Path(pilotd.kernels.__file__).with_name(f"{module_name}.py").read_text()
    assert "fastmath" not in source
    assert "jit_reordered" not in source
    kernels = [node for node in ast.parse(source).body if getattr(node, "decorator_list", None)]
    for node in (node for kernel in kernels for node in ast.walk(kernel)):
        assert not isinstance(node, ast.Pow), "use square() of kernels/scalar.py"
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="math" | "np" as package), attr=name)):
                assert name in EXACT_FUNCTIONS[package].split()


if __name__ == "__main__":
    assert numba.config.DISABLE_JIT
    # Compiled arithmetic gives NaN and infinity without a warning.
    with np.errstate(all="ignore"):
        Path(sys.argv[1]).write_bytes(pickle.dumps({name: run_case() for name, run_case in CASES.items()}))
