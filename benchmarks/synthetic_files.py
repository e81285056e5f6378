"""Recordings of any length in each format, made by repeating one synthetic flight."""

import json
from functools import cache

import edfio
import numpy as np

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.drivers.files.recording import Track
from pilotd.drivers.files.spool import create_marker_stream
from pilotd.drivers.files.xdf import writer as xdf_writer
from pilotd.drivers.synthetic import pilot
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.study.simulated import fly
from pilotd.study.simulated.library import create_flight_specs, write_library

PERIOD = 420
"""Seconds after which a flight repeats."""
OFFSET_INTERVAL = 5
CHUNKS_PER_SECOND = 2


def create_phases(seed):
    """Return the synthetic pilot's phases at three times their length, which is below the default window."""
    return [(3 * start, 3 * end, label) for start, end, label in pilot.generate_phases(PERIOD / 3, seed)]


def create_physiology_tracks(seed):
    return pilot.generate_flight(PERIOD, seed, create_phases(seed)).tracks


@cache
def create_all_tracks():
    """Return the tracks of ECG, respiration, EDA, controls, gaze, the simulator and markers."""
    return [*create_physiology_tracks(0), *generate_gaze_flight(PERIOD, 0)[0].tracks, *fly(0, 0.3).tracks]


def write_xdf(path, seconds, tracks=None, offsets=True):
    """Write as LabRecorder does, with interleaved streams and noisy clock offsets."""
    tracks, rng = tracks or create_all_tracks(), np.random.default_rng(0)
    blocks = [next(track.blocks()) for track in tracks]
    ticks = np.arange(PERIOD * CHUNKS_PER_SECOND + 1) / CHUNKS_PER_SECOND
    edges = [timestamps.searchsorted(ticks).tolist() for timestamps, _ in blocks]
    with path.open("wb") as file:
        file.write(xdf_writer.encode_file_header())
        file.writelines(
            xdf_writer.encode_stream_header(index, track.stream) for index, track in enumerate(tracks)
        )
        for tick in range(seconds * CHUNKS_PER_SECOND):
            repetition, tick_in_period = divmod(tick, PERIOD * CHUNKS_PER_SECOND)
            for index, (timestamps, values) in enumerate(blocks):
                if offsets and tick % (OFFSET_INTERVAL * CHUNKS_PER_SECOND) == 0:
                    file.write(
                        xdf_writer.encode_clock_offset(index, tick / CHUNKS_PER_SECOND, rng.normal(0, 2e-5))
                    )
                if len(timestamps[part := slice(*edges[index][tick_in_period : tick_in_period + 2])]):
                    dtype = TEXT if values.dtype == object else tracks[index].stream.dtype
                    file.write(
                        xdf_writer.encode_samples(
                            index, dtype, timestamps[part] + repetition * PERIOD, values[part]
                        )
                    )
        file.writelines(xdf_writer.encode_stream_footer(index, 0, seconds, 0) for index in range(len(tracks)))


def _create_track(stream, timestamps, values):
    return Track(stream, len(timestamps), timestamps[0], timestamps[-1], lambda: iter([(timestamps, values)]))


def write_eeg_xdf(path, seconds):
    """Write a sixth of `seconds` of noise, as 64 EEG channels at 1000 Hz."""
    seconds //= 6
    channels = tuple(Channel(f"EEG{index}", unit="uV", kind="eeg") for index in range(64))
    timestamps = np.arange(min(seconds, PERIOD) * 1000) / 1000
    values = 10 * np.random.default_rng(0).standard_normal((len(timestamps), len(channels)), np.float32)
    write_xdf(
        path, seconds, [_create_track(Stream("EEG", channels, 1000.0, "<f4", "EEG"), timestamps, values)]
    )


def write_marked_xdf(path, seconds):
    """Write ECG, respiration and EDA with five markers a second, which have 20 different texts."""
    timestamps = np.arange(PERIOD * 5) / 5
    texts = np.array([[f"stimulus {index % 20}"] for index in range(len(timestamps))], object)
    write_xdf(
        path,
        seconds,
        [*create_all_tracks()[:3], _create_track(create_marker_stream("Stimuli"), timestamps, texts)],
    )


def write_short_recordings(directory, seconds):
    """Write `seconds` of ECG, respiration and EDA in files of 30 s, each of another participant."""
    directory.mkdir()
    for index in range(seconds // 30):
        write_xdf(directory / f"P{index}.xdf", 30, pilot.generate_flight(30, index).tracks[:3])


def write_truncated_xdf(path, seconds):
    write_xdf(path, seconds)
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size - 5000)


@cache
def _resample_physiology():
    """Return ECG, respiration and EDA as columns at 250 Hz."""
    t = np.arange(PERIOD * 250) / 250
    blocks = (next(track.blocks()) for track in create_all_tracks()[:3])
    return np.column_stack([np.interp(t, timestamps, values[:, 0]) for timestamps, values in blocks])


def _repeat_physiology(seconds):
    return np.resize(_resample_physiology(), (seconds * 250, 3))


def write_edf(path, seconds):
    columns = zip(_repeat_physiology(seconds).T, ("ECG", "Resp", "EDA"), strict=True)
    edfio.Edf([edfio.EdfSignal(values, 250, label=name) for values, name in columns], annotations=()).write(
        path
    )


def write_wfdb(path, seconds):
    (1000 * _repeat_physiology(seconds)).astype("<i2").tofile(path.with_suffix(".dat"))
    signals = "".join(f"{path.stem}.dat 16 1000/mV 16 0 0 0 0 {name}\n" for name in ("ECG", "Resp", "EDA"))
    path.write_text(f"{path.stem} 3 250 {seconds * 250}\n{signals}")


def _write_rows(path, seconds, header, format_values, format_row):
    """`format_values` formats a sample's values, and `format_row` makes a line from its index and that text."""
    texts = [format_values(*values) for values in _resample_physiology()[: seconds * 250].tolist()]
    with path.open("w") as file:
        file.write(header)
        file.writelines(format_row(n, texts[n % len(texts)]) for n in range(seconds * 250))


def write_csv(path, seconds):
    format_values = "{:.4f},{:.4f},{:.4f}".format
    _write_rows(
        path, seconds, "time,ECG,Resp,EDA\n", format_values, lambda n, text: f"{n / 250:.3f},{text}\n"
    )


def write_sparse_csv(path, seconds):
    """Write a CSV with a low-rate column that is empty in most rows, and a column of markers."""

    def format_row(n, text):
        return f"{n / 250:.3f},{text},{'' if n % 250 else 70},{'' if n % 5000 else 'turn'}\n"

    _write_rows(path, seconds, "time,ECG,Resp,EDA,HR,marker\n", "{:.4f},{:.4f},{:.4f}".format, format_row)


def write_opensignals(path, seconds):
    device = {"sampling rate": 250, "label": ["A1", "A2", "A3"], "resolution": 10, "device": "bitalino_rev"}
    device["sensor"] = ["ECG", "PZT", "EDA"]
    header = f"# OpenSignals Text File Format\n# {json.dumps({'00:00': device})}\n# EndOfHeader\n"

    def format_values(*values):
        return "".join(f"{round(500 + 50 * value)}\t" for value in values)

    _write_rows(path, seconds, header, format_values, lambda n, text: f"{n % 16}\t0\t0\t0\t0\t{text}\n")


def write_openbci(path, seconds):
    header = "%OpenBCI Raw EXG Data\n%Number of channels = 3\n%Sample Rate = 250 Hz\n%Board = Cyton\n"
    header += "Sample Index, EXG Channel 0, EXG Channel 1, EXG Channel 2, Timestamp, Timestamp (Formatted)\n"

    def format_row(n, text):
        return f"{n % 256}, {text}, {1.7e9 + n / 250:.3f}, 2023-11-14 22:13:20.000\n"

    _write_rows(path, seconds, header, "{:.4f}, {:.4f}, {:.4f}".format, format_row)


def write_study(directory, flight_count, offsets=True):
    """Write five flights per pilot, for at least two pilots, and return the manifest. Existing flights are reused."""
    directory.mkdir(exist_ok=True)
    lines = ["file,participant,start,end,label"]
    for seed in range(flight_count):
        if not (path := directory / f"{seed}.xdf").exists():
            write_xdf(path, PERIOD, create_physiology_tracks(seed), offsets)
        lines += [
            f"{path.name},P{seed // min(5, flight_count // 2)},{a},{b},{label}"
            for a, b, label in create_phases(seed)
        ]
    (directory / "study.csv").write_text("\n".join(lines))
    return directory / "study.csv"


def write_exercises(directory, count):
    """Write a library of simulated traffic patterns, which repeat after the twelfth."""
    write_library(
        directory,
        create_flight_specs(count, 1, None, None),
        simulate_flight=lambda seed, *rest: _simulate_cached(seed % 12, *rest),
    )


_simulate_cached = cache(fly)
