"""The debrief's duration, losses and usable fractions, against synthetic recordings whose truth is known."""

import numpy as np
import pytest
from debrief_page import ParsedPage, create_debrief, get_text, run_report
from harness import make_stream
from interrupted_flights import Source, write_flight

from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.sinks import NullSink
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import EngineSetup, RecordingEnd, RecordingStart
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Lost, Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.monitor.flights import list_flights
from pilotd.study.report.flight import summarize_flight


def get_quality_rows(page):
    return {row[0]: row[2:] for row in page.get_rows("Signal quality")}


def test_losses_before_the_recording_are_not_counted(tmp_path):
    settings, stream = {"sim": SourceSettings()}, make_stream("sim", "flight", 50)
    engine, times = Engine(settings, {}, NullSink()), np.arange(5000) / 50
    before, during = times[(times < 10) | ((times >= 40) & (times < 60))], times[times >= 60]
    for item in Opened(stream), Lost(12), Samples(before, np.sin(before)[:, None]):
        engine.feed_input("sim", item)
    assert engine.sources["sim"].lost_count > 1000
    items = [("", RecordingStart({})), ("sim", Opened(stream)), ("", EngineSetup.from_engine(engine))]
    encoder = RecordingEncoder(settings)
    data = encoder.encode([(60, *item) for item in [*items, ("sim", Lost(7))]], 60)
    data += encoder.encode([(99, "sim", Samples(during, np.sin(during)[:, None]))], 99)
    data += encoder.encode([(100, "", RecordingEnd())], 100)
    (tmp_path / "clean.xdf").write_bytes(data + encoder.encode_footers())
    _, page = create_debrief(open_recording(tmp_path / "clean.xdf"))
    assert get_quality_rows(page) == {"sim": ["100%", "0", "none"]}


@pytest.mark.parametrize("outage", [(16, 32), (0, 16)])
def test_duration_is_that_of_the_recording_when_every_sensor_is_absent(tmp_path, outage):
    sources = [Source("belt", "resp", 25, [outage]), Source("sim", "flight", 10, [outage])]
    _, page = create_debrief(open_recording(*write_flight(tmp_path, sources, [(0, 32)])))
    assert "Duration 0:32" in page.text
    assert page.cards["Signal quality"] == "50%"
    assert get_quality_rows(page)["belt"] == ["50%", "0", "no samples for 0:16"]


def test_event_driven_sources_are_not_judged_by_their_silence(tmp_path):
    sources = [
        Source("sim", "flight", 10),
        Source("notes", "marker", outages=[(10, 40)], event_times=[2, 5]),
        Source("buttons", "other", event_times=[25]),
    ]
    _, page = create_debrief(open_recording(*write_flight(tmp_path, sources, [(0, 40)])))
    assert page.cards["Signal quality"] == "100%"
    assert "gave no samples" not in page.text
    assert "“notes” sent 2 markers. It was disconnected at 0:10." in page.text


def test_flat_span_counts_from_its_start(tmp_path):
    belt = Source("belt", "resp", 25, flat_spans=[(55, 65)])  # It spans two chunks of 60 s.
    _, page = create_debrief(open_recording(*write_flight(tmp_path, [belt], [(0, 100)])))
    assert get_quality_rows(page)["belt"] == ["90%", "0", "flat for 0:10"]


@pytest.mark.parametrize("opened_index", [0, 1])
def test_debrief_of_either_part_shows_the_whole_flight_with_its_gap(tmp_path, opened_index):
    sources = [Source("sim", "flight", 10), Source("notes", "marker", event_times=[5, 100])]
    paths = write_flight(tmp_path, sources, [(0, 20), (86, 132)], reboots=[1])
    run_report(paths[opened_index], "--out", tmp_path / "a.html")
    page = ParsedPage((tmp_path / "a.html").read_text())
    assert "Sunday 3 January 2027, 18:13" in page.text
    assert "Duration 2:12" in page.text
    assert "interrupted at 0:20, and resumed 1:06 later" in page.text
    assert "the results that ran live" in page.text
    assert [get_text(item) for item in page.sections["Markers"].iter("li")] == ["0:05mark5", "1:40mark100"]
    assert get_quality_rows(page) == {"sim": ["50%", "660", "recording interrupted for 1:06"]}


def draw_spans(rng, duration, max_count):
    """Return up to `max_count` disjoint spans, whose edges are multiples of 4 s after 0."""
    edges = rng.choice(np.arange(4, duration + 1, 4), 2 * rng.integers(max_count + 1), replace=False)
    return np.sort(edges).reshape(-1, 2).tolist()


def is_inside(times, spans):
    return sum(((times >= start) & (times < end) for start, end in spans), np.zeros(len(times))) > 0


@pytest.mark.parametrize("seed", range(24))
def test_duration_losses_and_usable_fractions_equal_the_truth(tmp_path, seed):
    rng = np.random.default_rng(seed)
    duration = 4 * int(rng.integers(10, 30))
    gaps = draw_spans(rng, duration - 4, 2)
    part_spans = np.reshape([0, *np.ravel(gaps), duration], (-1, 2)).tolist()
    sources = [
        Source("belt", "resp", 25, draw_spans(rng, duration, 2)),
        Source("load", "other", 100, draw_spans(rng, duration, 3), remote_uptime=rng.uniform(1, 1e5)),
        Source("stick", "control", 0, draw_spans(rng, duration, 2), event_times=range(0, duration, 4)),
    ]
    reboots = [index for index in (1, 2) if rng.random() < 0.5]
    paths = write_flight(tmp_path, sources, part_spans, reboots=reboots)
    summary = summarize_flight(open_recording(*paths), None, {})

    (listed,) = list_flights(tmp_path)
    assert (summary.duration, listed["duration"]) == pytest.approx((duration, duration), abs=0.01)
    assert listed["gaps"] == pytest.approx([end - start for start, end in gaps], abs=0.01)
    np.testing.assert_allclose(np.ravel(summary.interruptions) - summary.start, np.ravel(gaps), atol=0.01)
    for source in sources:
        times = np.arange(duration * (source.rate or 1)) / (source.rate or 1)
        is_missing, quality = is_inside(times, source.outages + gaps), summary.sources[source.name].quality
        assert quality.usable_fraction == pytest.approx(1 - is_missing.mean(), abs=1e-3), source.name
        lost_count = np.count_nonzero(np.trim_zeros(~is_missing) == 0) if source.rate else 0
        assert quality.lost_count == lost_count, source.name
