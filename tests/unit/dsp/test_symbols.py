import tracemalloc

import naive_dsp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pilotd.core.errors import InputError
from pilotd.dsp import esax, icon, paa, sax

SEEDS = st.integers(0, 2**32)
SUMMARIES = [lambda x: paa(x, 11), lambda x: sax(x, 11, 6), lambda x: esax(x, 11, 6)]


@st.composite
def draw_sizes(draw):
    samples = draw(st.integers(4, 400))
    return samples, draw(st.integers(2, samples))


@given(SEEDS, draw_sizes(), st.integers(2, 20))
def test_equal_the_naive_versions(seed, sizes, alphabet):
    samples, segments = sizes
    x = np.random.default_rng(seed).standard_normal(samples)
    assert_allclose(paa(x, segments), naive_dsp.paa(x, segments), atol=1e-12)
    assert_array_equal(sax(x, segments, alphabet), naive_dsp.sax(x, segments, alphabet))
    assert_array_equal(esax(x, segments, alphabet), naive_dsp.esax(x, segments, alphabet))


@pytest.mark.parametrize(
    ("samples", "segments"), [(15360, 1000), (1920, 240), (999, 333), (5000, 7), (64, 1)]
)
def test_repeated_extremes_count_where_they_first_occur(samples, segments):
    x = np.random.default_rng(0).integers(0, 5, samples)
    assert_array_equal(esax(x, segments, 7), naive_dsp.esax(x, segments, 7))


def test_esax_for_all_short_window_sizes():
    for samples in range(2, 64):
        x = np.random.default_rng(samples).standard_normal(samples)
        for segments in range(1, samples + 1, 3):
            assert_array_equal(esax(x, segments, 5), naive_dsp.esax(x, segments, 5))


@pytest.mark.slow
def test_sax_equals_pyts():
    from pyts.approximation import PiecewiseAggregateApproximation, SymbolicAggregateApproximation
    from pyts.preprocessing import StandardScaler

    for samples, segments, alphabet in (128, 16, 4), (100, 7, 5), (30, 22, 9), (15360, 1000, 26):
        x = np.random.default_rng(0).standard_normal((20, samples)).cumsum(axis=1)
        average = PiecewiseAggregateApproximation(window_size=None, output_size=segments, overlapping=False)
        quantizer = SymbolicAggregateApproximation(alphabet, strategy="normal", alphabet="ordinal")
        expected = quantizer.transform(average.transform(StandardScaler().transform(x)))
        assert_array_equal(sax(x, segments, alphabet), expected)


@pytest.mark.parametrize(
    ("window", "word"),
    [
        ([1, 0, 0, 0, -1], [2, 1, 0]),
        ([-1, 0, 0, 0, 1], [0, 1, 2]),
        ([-1, 1, 0, 0, 0], [0, 2, 1]),
        ([1, -1, 0, 0, 0], [2, 0, 1]),
        ([0, 0, 0, 1, -1], [1, 2, 0]),
        ([0, 0, 0, -1, 1], [1, 0, 2]),
        ([1, 0, -1, 0, 0], [1, 0, 2]),
        ([-1, 0, 1, 0, 0], [1, 0, 2]),
    ],
)
def test_esax_orders_by_position_and_ties_take_the_last_case(window, word):
    assert esax(window, 1, 3).tolist() == word


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1 / 511.5, -1), (1e-6, 0), (1e-9, 3e-7), (0.1, 1e8)])
def test_units_do_not_change_the_word_even_on_a_breakpoint(gain, offset):
    counts = np.random.default_rng(0).integers(0, 1024, (50, 240))
    for summary in sax, esax:
        assert_array_equal(summary(counts * gain + offset, 40, 8), summary(counts, 40, 8))
    on_the_mean = np.array([1, 7, 3, 5, 4, 4, 0, 2, 6, 8]) + np.arange(50)[:, None]
    assert_array_equal(sax(on_the_mean * gain + offset, 5, 2), [[1, 1, 1, 0, 1]] * 50)


@pytest.mark.parametrize(("level", "ripple"), [(0, 0), (0.1, 0), (-1e9, 1e-6), (5, 1e-12), (0, 1e-17)])
@pytest.mark.parametrize("alphabet", [4, 5])
def test_a_flat_window_gets_the_middle_symbol(level, ripple, alphabet):
    x = level + ripple * np.random.default_rng(0).standard_normal(100)
    assert esax(x, 7, alphabet).tolist() == [2] * 21


@pytest.mark.parametrize("summary", SUMMARIES)
def test_invariant_to_batch_layout_and_alignment(summary):
    x = np.random.default_rng(0).standard_normal((2, 3, 1001))
    batch = summary(x)
    assert_array_equal(summary(np.asfortranarray(x)), batch)
    assert summary(x[:0]).shape == (0, *batch.shape[1:])
    for index in np.ndindex(2, 3):
        for shift in 1, 8, 16, 24, 40:
            unaligned = np.frombuffer(bytearray(shift) + x[index].tobytes(), offset=shift)
            assert_array_equal(summary(unaligned), batch[index], strict=True)
        assert_array_equal(summary(np.frombuffer(x[index].tobytes())), batch[index])


@pytest.mark.parametrize("summary", SUMMARIES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", [0, 50, 99])
def test_error_gives_index_of_non_finite_window(summary, bad, position):
    x = np.ones((2, 3, 100))
    x[1, 2, position] = bad
    with pytest.raises(InputError, match=r"window at \[1, 2\] holds NaN"):
        summary(x)


@given(SEEDS, st.integers(2, 5), st.integers(1, 4), st.integers(4, 60))
def test_icon_equals_the_naive_version(seed, alphabet, length, symbols):
    words = np.random.default_rng(seed).integers(alphabet, size=(2, 1, symbols))
    expected = [[naive_dsp.icon(word, alphabet, length)] for word in words[:, 0]]
    assert_array_equal(icon(words, alphabet, length), expected)
    assert_array_equal(icon(words[0, 0].tolist(), alphabet, length), expected[0][0])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (paa, ([1, 2, 3], 4), "segments must be an integer from 1 to 3"),
        (paa, ([1, 2, 3], 0), "segments"),
        (paa, ([], 1), "at least one value"),
        (paa, (1.0, 1), "at least one value"),
        (sax, ([1, 2, 3], 2.0, 4), "segments"),
        (sax, ([1, 2, 3], 2, 1), "alphabet"),
        (esax, ([1, 2, 3], 2, 257), "alphabet"),
        (esax, (["a", "b"], 2, 4), "real numbers"),
        (icon, ([0, 1, 4], 4, 2), "outside 0 to 3"),
        (icon, ([0, -1, 2], 4, 2), "outside 0 to 3"),
        (icon, ([0.5, 1], 4, 2), "integers"),
        (icon, ([0, 1], 4, 3), "length"),
        (icon, ([0] * 20, 4, 9), "limit of 65536"),
    ],
)
def test_error_names_the_invalid_input(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)


@pytest.mark.parametrize("summary", [lambda x: paa(x, 7), lambda x: esax(x, 7, 5)])
def test_sliding_windows_are_converted_in_batches(summary):
    x = np.random.default_rng(0).standard_normal(5000).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, 500)
    expected = summary(windows.astype(float, "C"))
    tracemalloc.start()
    actual = summary(windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(actual, expected)
    assert peak < windows.size
    x[4000] = np.nan
    with pytest.raises(InputError, match=r"at \[3501\]"):
        summary(windows)
