"""Repairs of a table's times, and the limits on compressed and blank input."""

import bz2
import gzip
import tracemalloc

import numpy as np
import pytest
from harness import read_track

from pilotd.core.errors import InputError
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.tabular import csv


@pytest.fixture(params=[1 << 20, 128], ids=["one block", "two rows a block"])
def read_rows(request, tmp_path, monkeypatch):
    monkeypatch.setattr(csv, "BLOCK_BYTES", request.param)

    def read_rows(header, rows, **options):
        (path := tmp_path / "a.csv").write_text("".join(f"{row}\n" for row in [header, *rows]))
        return open_recording(path, **options)

    return read_rows


def test_leading_rows_without_a_time_are_skipped(read_rows):
    recording = read_rows("time,x", [",9"] * 7 + [f"10:00:{n:02},{n}" for n in range(20)])
    timestamps, values = read_track(recording.tracks[0])
    assert (timestamps - 36000).tolist() == values[:, 0].tolist() == list(range(20))
    assert recording.warnings == ["line 2: the first 7 row(s) have no time, and were left out."]


@pytest.mark.parametrize("step_index", [20, 21])
def test_a_clock_that_is_set_back_is_continued(read_rows, step_index):
    rows = [f"{100 + n - 60 * (n >= step_index)},{n},{'gear' * (n == 30)}" for n in range(40)]
    recording = read_rows("time (s),x,event", rows)
    samples, events = recording.tracks
    assert read_track(samples)[0].tolist() == list(range(100, 140))
    assert (samples.stream.rate, events.first_timestamp) == (1, 130)
    (warning,) = recording.warnings
    assert warning.startswith(f"line {step_index + 2}: the clock was set back by 60 s")


@pytest.mark.parametrize(
    "times",
    [
        [*range(100, 120), 0, *range(121, 140)],
        [*range(100, 121), 0, *range(122, 140)],
        [*range(100, 120), 999, *range(121, 140)],
        range(200, 0, -5),
        range(40, 0, -1),
        [*range(10)] * 12,
    ],
    ids=[
        "low outlier",
        "low outlier at a block's end",
        "high outlier",
        "reversed",
        "slowly reversed",
        "stacked",
    ],
)
def test_misplaced_times_are_not_taken_as_a_clock_step(read_rows, times):
    with pytest.raises(InputError, match="goes back"):
        read_rows("time (s),x", [f"{time},1" for time in times])


def test_event_rows_keep_their_times_and_are_no_samples(read_rows):
    rows = [f"{n / 10},,{n}" for n in range(100)]
    rows[30:30], rows[80:80] = ["9.05,late"], ["1.05,early"]
    recording = read_rows("time (s),event,x", rows)
    samples, events = map(read_track, recording.tracks)
    assert samples[1][:, 0].tolist() == list(range(100))
    assert (events[0].tolist(), events[1][:, 0].tolist()) == ([1.05, 9.05], ["early", "late"])
    assert recording.warnings == ["line 32: this event is out of order; events were sorted by their times."]


def test_a_repeated_header_is_skipped(read_rows):
    rows = [f"{n},{n}" for n in range(20)]
    recording = read_rows("time (s),x", [*rows[:9], "time (s),x", *rows[9:]])
    assert read_track(recording.tracks[0])[1][:, 0].tolist() == list(range(20))
    assert recording.warnings == ["line 11: the header is repeated, and was skipped."]


def test_an_empty_column_is_left_out(read_rows):
    recording = read_rows("time (s),torque,x", [f"{n},,{n}" for n in range(20)])
    assert read_track(recording.tracks[0])[1].tolist() == [[n] for n in range(20)]
    assert recording.warnings == ["line 1: columns without any value were left out: 'torque'."]


def test_a_column_of_zeros_is_not_the_time(read_rows):
    rows = [f"0.0,{n}" for n in range(20)]
    with pytest.raises(InputError, match="no time column"):
        read_rows("time,x", rows)
    assert read_rows("time,x", rows, rate=10).tracks[0].last_timestamp == 1.9


@pytest.mark.parametrize(("step", "rate"), [(0.5, 2), (1, 1)])
def test_a_time_unit_that_gives_an_implausible_rate_is_ambiguous(read_rows, step, rate):
    rows = [f"{n * step},{n}" for n in range(50)]
    with pytest.raises(InputError, match=f"ambiguous: seconds would make 'ECG' {rate} Hz"):
        read_rows("time,ECG", rows)
    assert read_rows("time,ECG", rows, rate=1000 * rate).tracks[0].last_timestamp == 49 * step / 1000
    assert read_rows("time,altitude", rows).tracks[0].stream.rate == rate
    assert "implausible" in read_rows("time (s),ECG", rows).warnings[0]


@pytest.mark.parametrize("read_rows", [csv.BLOCK_BYTES], indirect=True)
def test_intervals_beside_a_heart_rate_are_irregular_only_with_a_row_per_beat(read_rows):
    intervals = np.random.default_rng(0).integers(750, 850, 100)
    for times, rate in ((intervals.cumsum(), 0), (np.arange(100) * 1000 + intervals % 9, 1)):
        rows = [f"{time},75,{interval}" for time, interval in zip(times, intervals, strict=True)]
        assert read_rows("time (ms),HR,RR", rows).tracks[0].stream.rate == rate


def test_a_list_of_intervals_is_timed_by_them(read_rows):
    (track,) = read_rows("RR", [800, 900, 750, 1000]).tracks
    np.testing.assert_allclose(read_track(track)[0], [0.8, 1.7, 2.45, 3.45])
    assert track.stream.rate == 0


@pytest.mark.parametrize(
    ("name", "prefix", "filler", "message"),
    [
        ("a.xdf.gz", b"", b"\0", "does not start with 'XDF:'"),
        ("a.xdf.gz", b"XDF:", b"\0", "over 500 times its size"),
        ("a.csv.bz2", b"", b"\n", "lines precede"),
        ("a.csv.bz2", b"x\n1\n2\n", b"\n", "over 500 times its size"),
    ],
)
def test_a_decompression_bomb_is_refused(tmp_path, name, prefix, filler, message):
    compress = gzip.compress if name.endswith("gz") else bz2.compress
    (path := tmp_path / name).write_bytes(compress(prefix) + compress(filler * 2**20) * 32)
    with pytest.raises(InputError, match=message):
        open_recording(path, rate=100)


def test_too_many_empty_rows_are_refused_in_little_memory(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n2\n" + "\n" * 600_000 + "3\n")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 4: 600000 empty rows"):
            csv.read_csv(path, rate=100)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_later_rows_without_a_time_are_skipped(read_rows):
    rows = [f"{'' if n in (10, 11, 12) else n},{n},{'gear' * (n == 13)}" for n in range(40)]
    recording = read_rows("time (s),x,event", rows)
    timestamps, values = read_track(recording.tracks[0])
    assert timestamps.tolist() == values[:, 0].tolist() == [*range(10), *range(13, 40)]
    assert recording.tracks[1].first_timestamp == 13
    assert recording.warnings == ["line 12: 3 row(s) have no time, and were left out. This is the first."]


def test_a_time_that_most_rows_lack_is_refused(read_rows):
    with pytest.raises(InputError, match=r"line 3: .* the time is missing, as on most rows"):
        read_rows("time (s),x", [f"{'' if n % 4 else n},{n}" for n in range(40)])


def test_a_row_of_totals_is_refused(read_rows):
    times = range(1_700_000_000, 1_700_000_020)
    with pytest.raises(InputError, match=r"line 22: .* Remove any row of totals"):
        read_rows("x,time (s)", [f"1,{time}" for time in [*times, sum(times)]])


def test_a_further_date_with_a_month_name_gives_no_markers(read_rows):
    assert (
        len(read_rows("time (s),x,saved", [f"{n},1,13 Jan 2024 10:00:{n:02} AM" for n in range(20)]).tracks)
        == 1
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [(",1", "far fewer cells than the header's 1001"), (",a" * 1000, "1000 text columns")],
    ids=["short", "text"],
)
def test_wide_tables_of_short_rows_or_text_are_refused(tmp_path, cells, message):
    rows = [f"{n}{cells}\n" for n in range(2000 // len(cells) + 2)]
    (path := tmp_path / "a.csv").write_text("time (s)" + ",x" * 1000 + "\n" + "".join(rows))
    with pytest.raises(InputError, match=message):
        open_recording(path)
