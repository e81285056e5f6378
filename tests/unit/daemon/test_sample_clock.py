"""Heart results through the engine, from ECG that has crossed a link."""

import json
from pathlib import Path

import numpy as np
import pyedflib
import pytest
from harness import (
    MemorySink,
    make_recording,
    make_stream,
    make_track,
    read_track,
    run_cli,
)
from links import START, Link, draw_link
from unit.daemon.assertions import WIRELESS_FILES, assert_heart_results

from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import Flush, StateChange
from pilotd.daemon.engine.sinks import FanoutSink
from pilotd.daemon.recording.directory import RecordingLabels
from pilotd.daemon.replay.exact import ExactReplay
from pilotd.daemon.replay.factory import create_player
from pilotd.daemon.replay.verify import verify_results
from pilotd.daemon.runtime.recorder import Recorder
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.summary import summarise_track
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.drivers.synthetic import pilot
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.study.export.recording import export_recording

DURATION = 90


def synthesise_ecg(true_times, seed):
    """Return a synthetic ECG at `true_times`, and the times of its beats."""
    random = np.random.default_rng(seed)
    beats = START + np.cumsum(0.8 + 0.05 * np.sin(np.arange(200)) + random.normal(0, 0.01, 200))
    nearest = beats[np.searchsorted((beats[1:] + beats[:-1]) / 2, true_times)]
    ecg = np.exp(-0.5 * ((true_times - nearest) / 0.012) ** 2) + random.normal(0, 0.002, len(true_times))
    return ecg[:, None], beats


def replay_recording(source, models=None):
    sink = MemorySink()
    create_player(source, None, models or {}).run(sink)
    return sink


def select_kind(sink, kind):
    return [message for message in sink.messages if message.header.get("kind") == kind]


@pytest.mark.parametrize("seed", range(40))
def test_no_link_gives_a_wrong_interval_and_replay_is_exact(tmp_path, seed):
    link, random = draw_link(seed, DURATION), np.random.default_rng(seed)
    indices, true_times, timestamps = link.transmit(DURATION, seed)
    ecg, beat_times = synthesise_ecg(true_times, seed)
    sink, recorder = MemorySink(), Recorder(tmp_path, "rig")
    engine = Engine({"ecg": SourceSettings()}, {}, FanoutSink(sink, [recorder]))
    recorder.runner = live = LiveRunner(engine, {}, [recorder.observe_input])
    live.feed_input("ecg", Opened(make_stream("ecg", "ecg", link.rate)))
    chunks = np.array_split(np.arange(len(ecg)), np.unique(random.integers(1, len(ecg), 200)))
    first_recorded = random.integers(100)
    for number, chunk in enumerate(chunks):
        if number == first_recorded:
            path = Path(recorder.start_recording(RecordingLabels())["file"])
        live.feed_input("ecg", Samples(timestamps[chunk], ecg[chunk]))
        if random.random() < 0.01:
            live.feed_input("ecg", StateChange(0.0, "stale", "No samples are arriving."))
    live.feed_input("ecg", Flush())
    recorder.stop_recording(wait_for_sources=False)

    times, raw = sink.get_samples("signal/ecg/")[0], sink.get_samples("raw/ecg/")[1]
    assert np.array_equal(raw, ecg)
    missing_counts = np.diff(indices, prepend=0) - 1
    lost_time = np.cumsum(missing_counts.clip(0)) / link.rate
    beats = [beat for beat in select_kind(sink, "beat") if beat.valid and beat["interval"]]
    assert len(beats) > 0.4 * DURATION / 0.8
    for beat in beats:
        true_time = np.interp(beat.t, times, true_times)
        index = np.abs(beat_times - true_time).argmin()
        start, end = np.searchsorted(true_times, [beat_times[index] - 1.7, beat_times[index] + 0.05])
        if not 0 < lost_time[min(end, len(ecg) - 1)] - lost_time[max(start - 1, 0)] <= link.detection_limit:
            expected = beat_times[index] - beat_times[index - 1]
            assert beat["interval"] == pytest.approx(expected, abs=1 / link.rate), (link, true_time)
    stored = open_recording(path)
    player = create_player(stored, None, {})
    assert type(player) is ExactReplay
    verdict = verify_results(player, stored)
    assert verdict.passed, verdict.lines


@pytest.mark.parametrize("name", WIRELESS_FILES)
def test_wireless_ecg_from_a_file(data, tmp_path, name):
    source, (rate, loss_count) = open_recording(data / name), WIRELESS_FILES[name]
    sink, ecg = replay_recording(source), read_track(source.tracks[0])[1][:, 0]
    assert_heart_results(select_kind(sink, "heart"), ecg, rate, not loss_count)
    summary = summarise_track(source.tracks[0])
    assert summary["real_rate"] == pytest.approx(rate, rel=0.002)
    assert summary["clock_steps"] == len(select_kind(sink, "clock_step")) == name.endswith("step_back.xdf")
    assert summary["gaps"] == len(select_kind(sink, "loss")) == loss_count
    warnings = "\n".join(export_recording(source, tmp_path / "ecg.edf", "edf"))
    with pyedflib.EdfReader(str(tmp_path / "ecg.edf")) as edf:
        assert edf.getSampleFrequency(0) == pytest.approx(rate, rel=0.002)
        assert np.count_nonzero(edf.readSignal(0, digital=True) > -32768) == pytest.approx(len(ecg), abs=2), (
            warnings
        )


def test_times_after_a_burst_and_a_loss_are_true(data):
    source = open_recording(data / "wireless-ecg/burst_then_loss.xdf")
    sink, timestamps = replay_recording(source), read_track(source.tracks[0])[0]
    ((loss),) = select_kind(sink, "loss")
    assert (loss.t, loss["samples"]) == (pytest.approx(1051.5), 150)
    for topic in ("raw/", "signal/"):
        np.testing.assert_allclose(sink.get_samples(topic)[0][5000:], timestamps[5000:], rtol=0, atol=1e-6)


def test_gaze_across_a_clock_reset(data):
    path = data / "field-inputs/gaze_clock_reset.xdf"
    sink = replay_recording(open_recording(path))
    assert (len(select_kind(sink, "saccade")), len(select_kind(sink, "clock_step"))) == (9, 1)
    assert np.diff(sink.get_samples("raw/")[0]) == pytest.approx(0.005, abs=1e-3)
    (summary,) = json.loads(run_cli("info", path, "--json").stdout)["streams"]
    assert (summary["duration"], summary["clock_steps"]) == (pytest.approx(5, abs=0.01), 1)


def test_a_table_of_beat_intervals_gives_heart_results(tmp_path):
    intervals = 800 + 20 * (-1) ** np.arange(60)
    rows = "".join(f"{t:.3f};{rr}\n" for t, rr in zip(np.cumsum(intervals) / 1000, intervals, strict=True))
    (tmp_path / "strap.txt").write_text(f"time (s);RR-interval [ms]\n{rows}")
    source = open_recording(tmp_path / "strap.txt")
    assert source.tracks[0].stream.rate == 0
    last = select_kind(replay_recording(source), "heart")[-1]
    assert (last["rate"], last["rmssd"]) == (pytest.approx(75, abs=0.2), pytest.approx(40))


def test_a_corrected_rate_discards_earlier_intervals():
    _, true_times, timestamps = Link(200, 10, "backdated", 0.002, drift=163 / 200 - 1).transmit(40)
    ecg = synthesise_ecg(true_times, 0)[0]
    features = select_kind(
        replay_recording(make_recording(make_track(make_stream("ecg", "ecg", 200), timestamps, ecg))), "heart"
    )
    valid = [feature for feature in features if feature.valid and feature.t > START + 8]
    assert len(valid) > 30
    assert all(feature["rate"] == pytest.approx(75, abs=2) for feature in valid)
    assert max(feature["sdnn"] for feature in valid if feature["sdnn"] is not None) < 50


@pytest.mark.parametrize(
    "shifted_names", [["ECG"], ["ECG", "Respiration", "EDA", "Controls"]], ids=["one", "all"]
)
def test_a_jump_ahead_of_a_day_is_one_gap(model, shifted_names):
    flight = {
        track.stream.name: (track.stream, *read_track(track))
        for track in pilot.generate_flight(60, seed=9).tracks[:4]
    }
    for name in shifted_names:
        timestamps = flight[name][1]
        flight[name] = flight[name][0], timestamps + 86_400 * (timestamps >= 30), flight[name][2]
    results = []
    for chunk_count in (1, 50):
        sink = MemorySink()
        engine = Engine(dict.fromkeys(flight, SourceSettings()), {"intent": Deployment(model)}, sink)
        for name, (stream, *_) in flight.items():
            engine.feed_input(name, Opened(stream))
        for number in range(chunk_count):
            for name, (_, *arrays) in flight.items():
                engine.feed_input(
                    name, Samples(*(np.array_split(array, chunk_count)[number] for array in arrays))
                )
        results.append(sink.get_results())
    assert results[0] == results[1]
    from_file = replay_recording(
        make_recording(*(make_track(*arguments) for arguments in flight.values())),
        {"intent": Deployment(model)},
    )
    for output in (sink, from_file):
        assert len(output.get_messages("intent/")) < 200
        assert [loss.topic for loss in select_kind(output, "loss")].count("event/ECG/") == 1
        assert output.get_messages("intent/")[-1].valid == (len(shifted_names) > 1)


def test_a_stale_source_ends_each_feature_with_one_invalid_message():
    tracks = [*pilot.generate_flight(40, seed=9).tracks[:3], generate_gaze_flight(40, 1)[0].tracks[0]]
    sink = MemorySink()
    engine = Engine({track.stream.name: SourceSettings() for track in tracks}, {}, sink)
    for track in tracks:
        name = track.stream.name
        engine.feed_input(name, Opened(track.stream))
        engine.feed_input(name, Samples(*read_track(track)))
        engine.feed_input(name, StateChange(45.0, "stale", "No samples are arriving."))
        *_, before, last = sink.get_messages(f"feature/{name}/")
        assert before.valid
        assert last["reason_code"] == "stale"
        assert (last.reason, last["kind"]) == ("stale", before["kind"])
        assert last.header.keys() - {"reason", "reason_code"} == before.header.keys()


def test_export_to_csv_uses_the_sample_clock(tmp_path):
    _, true_times, timestamps = Link(130, 73, "arrival", 0.0, stalls=((10, 3),)).transmit(30)
    export_recording(
        make_recording(make_track(make_stream("ecg", "ecg", 130), timestamps, true_times)),
        tmp_path / "ecg.csv",
        "csv",
    )
    times, values = np.loadtxt(tmp_path / "ecg.csv", delimiter=",", skiprows=1, encoding="utf-8-sig").T
    np.testing.assert_allclose(times, values - values[0], atol=1e-6)
