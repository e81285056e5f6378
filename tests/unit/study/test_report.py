"""The debrief of synthetic flights, read back as a browser would parse it."""

import re
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
from debrief_page import ParsedPage, create_debrief, get_text, run_report
from harness import MemorySink, make_recording, make_stream, make_track, read_track

from pilotd.bus.messages import Feature, GradeResult, Reason
from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.core.errors import InputError
from pilotd.daemon.config.loader import load_config
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import StateChange
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import EngineSetup, RecordingStart
from pilotd.daemon.replay.factory import create_player
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Notice, Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.drivers.synthetic import pilot
from pilotd.drivers.synthetic.gaze import AREAS, generate_gaze_flight
from pilotd.dsp.kinds import registry
from pilotd.dsp.kinds.base import Display, FeatureOutput, SignalKind
from pilotd.dsp.stages import StageMessage, StreamStage
from pilotd.models.file import load_model
from pilotd.models.perception.gaze_features import FEATURE_NAMES
from pilotd.models.perception.model import PerceptionModel
from pilotd.models.perception.warning_tracker import WarningMarkers
from pilotd.study.grading import read_exercises
from pilotd.study.report.flight import summarize_flight
from pilotd.study.report.page import render_page
from pilotd.study.report.traces import BIN_COUNT, MAX_SPANS, MinMaxTrace, SpanSet

MARKUP = '"><script>x()</script><img src=x onerror=y()>&amp;</title></svg>'
PROCEDURES_TOML = """
procedures.start.steps = ["battery", "fuel", "mixture", "primer", "starter", "avionics", "lights"]
procedures.land.steps = ["radio", "power_back", "flaps", "gear_down", "trim", "flare"]
"""


def make_marker_track(name, timestamps, labels):
    return make_track(make_stream(name, "marker", 0, dtype=TEXT), timestamps, np.array(labels, object))


def write_config(tmp_path, toml):
    (tmp_path / "lab.toml").write_text(toml)
    return load_config(tmp_path / "lab.toml")


@pytest.mark.parametrize("chunk_size", [7, 1000, 20_000])
def test_trace_keeps_bin_extremes_for_any_chunk_size(chunk_size):
    t = 5 + np.arange(20_000) / 32
    values = np.random.default_rng(0).normal(size=(len(t), 1))
    values[3000:3400] = np.nan
    trace = MinMaxTrace(1)
    for first in range(0, len(t), chunk_size):
        trace.add(t[first : first + chunk_size], values[first : first + chunk_size])
    starts, low, high = trace.get_bins(0)
    assert BIN_COUNT / 2 <= len(starts) <= BIN_COUNT
    bins = [values[(t >= start) & (t < start + trace.bin_width), 0] for start in starts]
    np.testing.assert_array_equal(low, [np.fmin.reduce(samples) for samples in bins])
    np.testing.assert_array_equal(high, [np.fmax.reduce(samples) for samples in bins])


def test_span_count_is_bounded_and_total_duration_is_exact():
    spans, starts = SpanSet(), np.cumsum(np.random.default_rng(0).exponential(1, 5000) + 0.25)
    for start in starts:
        spans.add(start, start + 0.25)
    assert 1 < len(spans.spans) <= MAX_SPANS
    assert spans.seconds == pytest.approx(1250)
    assert all(any(first <= start <= last for first, last in spans.spans) for start in starts[::50])


def test_page_of_one_hour_is_small_and_shows_single_sample_spike():
    t = np.arange(3600 * 100) / 100
    values = np.random.default_rng(0).uniform(-1, 1, (len(t), 2))
    values[123_457, 0] = 77
    flight = make_recording(make_track(make_stream("load", "other", 100, 2), t, values))
    html = render_page(flight, summarize_flight(flight, None, {}))
    assert len(html) < 50_000
    assert ">77<" in html
    assert "Duration 1:00:00" in html


def test_flat_ecg_is_invalid_in_all_sections_and_results_match_replay(model):
    ecg, *others = pilot.generate_flight(100, 0).tracks
    t, values = read_track(ecg)
    values[50 * 512 : 60 * 512] = 0
    flight = make_recording(make_track(ecg.stream, t, values), *others)
    summary, page = create_debrief(flight, intent=model)
    create_player(flight, None, {"intent": Deployment(model)}).run(sink := MemorySink())

    intents = summary.intents["intent"]
    for message in sink.get_messages("intent/")[1:]:
        span_set = intents.labels[message["label"]] if message.valid else intents.invalid
        assert any(start < message.t <= end for start, end in span_set.spans)
    assert not any(start < 60 and end > 52 for start, end in intents.labels.spans)
    section = page.sections["Intents against controls"]
    names = [get_text(label) for label in section.iterfind(".//b") if get_text(label)]
    assert names == ["manoeuvre", "steady", "no result", "pitch", "roll", "rudder"]
    assert section.find(".//path[@class='invalid']") is not None
    assert "flat" in get_text(page.root.find(".//div[@id='appendix']"))

    rates = [message["rate"] for message in sink.get_messages("feature/ECG/") if message.header.get("rate")]
    assert page.cards["Heart rate"] == f"{np.mean(rates):.0f}"
    ((start, end),) = summary.sources["ECG"].quality.faults.spans
    assert (start, end) == pytest.approx((50, 60), abs=1)
    usable = {row[0]: row[2] for row in page.get_rows("Signal quality")}
    assert usable.pop("ECG") == page.cards["Signal quality"] in ("89%", "90%", "91%")
    assert set(usable.values()) == {"100%"}
    assert len(page.sections["ESAX icons"].findall(".//svg")) == 2 * 4
    page.assert_no_active_content()


def test_gaps_in_a_source_are_not_counted_as_usable():
    t = np.arange(0, 100, 0.1)
    sample_mask = (t < 30) | ((t >= 50) & (t < 90))
    sim = make_track(make_stream("sim", "flight", 10), t[sample_mask], np.sin(t[sample_mask]))
    _, page = create_debrief(make_recording(sim, make_track(make_stream("air", "other", 10), t, np.cos(t))))
    row = page.get_rows("Signal quality")[0]
    assert row[2] in ("69%", "70%")
    assert row[4].startswith("no samples for 0:30")
    assert page.sections["Signals"].find(".//path[@class='trace']").get("d").count("M") == 2
    assert list(page.sections) == ["Signal quality", "Signals"]


def test_procedures_show_steps_and_skipped_steps(tmp_path):
    (tmp_path / "sop.toml").write_text(PROCEDURES_TOML)
    operations = [
        "battery",
        "fuel",
        "mixture",
        "starter",
        "avionics",
        "lights",
        "radio",
        "power_back",
        "flaps",
    ]
    config = write_config(
        tmp_path, 'sources.panel = { driver = "lsl", name = "panel", as_operations = true }'
    )
    flight = make_recording(make_marker_track("panel", 500 + 10 * np.arange(9), operations))
    _, page = create_debrief(flight, config, sop=load_model(tmp_path / "sop.toml"))
    start, land = page.get_rows("Procedures")
    assert (start[0], start[1], start[3]) == ("0:00", "start", "completed skipped primer")
    assert (land[0], land[1], land[3]) == ("1:00", "land", "left open next: gear down")
    assert "starter 0:30" in start[2]
    assert [row[1] for row in page.get_rows("Alerts")] == ["skipped"]
    assert "“primer” was skipped" in get_text(page.root.find(".//ul[@class='findings']"))
    assert (page.cards["Procedures"], page.cards["Alerts"]) == ("1", "1")


def test_each_trial_is_one_attempt_and_the_presenters_json_is_not_shown(tmp_path):
    (tmp_path / "sop.toml").write_text(PROCEDURES_TOML)
    sources = """sources.panel = { driver = "lsl", name = "panel", as_operations = true }
    sources.marks = { driver = "lsl", name = "marks" }"""
    flight = make_recording(
        make_marker_track("panel", [501.0, 502.0, 511.0, 512.0], ["battery", "fuel", "mixture", "primer"]),
        make_marker_track(
            "marks", [500.0, 510.0, 520.0], ["task:start", "task:start", 'presenter:{"seed":1}']
        ),
    )
    _, page = create_debrief(flight, write_config(tmp_path, sources), sop=load_model(tmp_path / "sop.toml"))
    assert [row[:2] for row in page.get_rows("Procedures")] == [["0:01", "start"], ["0:11", "start"]]
    markers = get_text(page.root.find(".//ul[@class='markers']"))
    assert "warning run started" in markers and "seed" not in markers


def test_warnings_are_seen_missed_or_not_judged(tmp_path):
    flight, warnings = generate_gaze_flight(100, 9)
    t, values = read_track(flight.tracks[0])
    tracking_loss_time = warnings[-1][0]
    values[t > tracking_loss_time] = np.nan
    sources = 'sources.marks = { driver = "lsl", name = "Warnings" }\n[sources.eyes]\ndriver = "lsl"\nname = "Gaze"\n'
    areas = "".join(f"gaze.areas.{name} = {list(box)}\n" for name, box in AREAS.items())
    dwell_classifier = SimpleNamespace(
        threshold=0.2,
        requires_area=True,
        find_missing_features=lambda row: [],
        compute_probabilities=lambda rows: rows[:, FEATURE_NAMES.index("area_dwell")],
    )
    _, page = create_debrief(
        make_recording(make_track(flight.tracks[0].stream, t, values), flight.tracks[1]),
        write_config(tmp_path, sources + areas),
        seen=PerceptionModel(dwell_classifier, WarningMarkers(window=5)),
    )
    expected = ["seen" if acknowledged else "missed" for *_, acknowledged in warnings[:-1]]
    assert set(expected) == {"seen", "missed"}
    rows = page.get_rows("Warnings seen and missed")
    assert [row[2] for row in rows] == [*expected, "not judged tracking lost"]
    assert [row[1] for row in rows] == [area for _, area, _ in warnings]
    assert page.cards["Warnings seen"] == f"{expected.count('seen')} of {len(warnings)}"
    assert page.get_rows("Instrument scan")[0][0] == "attitude"


def test_pilotd_recording_replays_exactly_and_shows_disconnected_joystick(tmp_path):
    (tmp_path / "sop.toml").write_text(PROCEDURES_TOML)
    settings = {"stick": SourceSettings(), "panel": SourceSettings(as_operations=True)}
    engine = Engine(settings, {"sop": Deployment(load_model(tmp_path / "sop.toml"))}, MemorySink())
    stick = make_stream("stick", "control", 0)
    items = [
        (100, "", RecordingStart({"participant": "P07"})),
        (100, "", EngineSetup.from_engine(engine)),
        (100, "stick", Opened(stick)),
        (100, "panel", Opened(make_stream("panel", "marker", 0, dtype=TEXT))),
        (100, "stick", Samples(np.array([100.0]), np.array([[0.5]]))),
        (120, "stick", Notice("It was unplugged.", disconnected=True)),
        (120, "stick", StateChange(120, "stale", "No samples are arriving.")),
        (140, "stick", Opened(stick)),
        (140, "stick", Notice("")),
        (140, "stick", Samples(np.array([140.0]), np.array([[-0.5]]))),
        (180, "panel", Samples(np.array([180.0]), np.array([["battery"]], object))),
    ]
    encoder = RecordingEncoder(settings)
    seconds = [encoder.encode([item for item in items if item[0] == t], t) for t in range(100, 182)]
    (tmp_path / "own.xdf").write_bytes(b"".join(seconds) + encoder.encode_footers())
    summary, page = create_debrief(open_recording(tmp_path / "own.xdf"))
    assert "Participant P07" in page.text
    assert "the results that ran live" in page.text
    assert summary.sources["stick"].quality.usable.seconds == pytest.approx(60, abs=2)


def test_user_text_is_escaped():
    t = np.arange(200) / 10
    stream = Stream("sim", (Channel(f"name{MARKUP}", "control", f"unit{MARKUP}"),), 10)
    flight = make_recording(
        make_track(stream, t, np.where(t < 10, t, np.nan)), make_marker_track("notes", [3], [f"mark{MARKUP}"])
    )
    flight.warnings.append(f"warning{MARKUP}")
    _, page = create_debrief(flight)
    page.assert_no_active_content()
    for word in ("name", "unit", "mark", "warning"):
        assert word + MARKUP in page.text


@pytest.mark.parametrize("values", [[1.0], [np.nan] * 3, [np.inf, 1e308, -1e308], [2.0] * 3])
def test_degenerate_values_render_without_nan(values):
    flight = make_recording(make_track(make_stream("odd", "flight", 10), np.arange(len(values)) / 10, values))
    _, page = create_debrief(flight)
    assert "odd" in get_text(page.sections["Signals"])
    assert not any("nan" in value for element in page.root.iter() for value in element.attrib.values())


def test_recording_without_samples_is_rejected():
    with pytest.raises(InputError, match="no samples"):
        summarize_flight(make_recording(make_track(make_stream("ecg", "ecg", 512), [], [])), None, {})


def write_log(path, seed, speed_offset=0.0):
    t = np.arange(0, 60, 0.25)
    noise = np.random.default_rng(seed).normal(size=(3, len(t)))
    speed = 70 + 5 * np.sin(t / 9) + 0.3 * noise[0] + speed_offset * ((t > 30) & (t < 45))
    columns = np.column_stack([t, speed, 500 - 8 * t + noise[1], 3 * np.sin(t / 4) + 0.2 * noise[2]])
    np.savetxt(path, columns, "%.3f", ",", header="time,airspeed,height,roll", comments="")
    return path


def test_grade_section_shows_parameter_and_instructor_comment(tmp_path):
    (library := tmp_path / "library").mkdir()
    quoted = MARKUP.replace('"', '""')
    lines = [f'{write_log(library / f"{n}.csv", n).name},normal,"{quoted}"\n' for n in range(10)]
    (library / "labels.csv").write_text("file,label,comment\n" + "".join(lines))
    run_report(
        write_log(tmp_path / "fast.csv", 99, speed_offset=15), "--library", library, "-o", tmp_path / "a.html"
    )
    page = ParsedPage((tmp_path / "a.html").read_text())
    page.assert_no_active_content()
    assert page.cards["Grade"] == "Abnormal"
    name, _, finding, when = page.get_rows("Grade")[0]
    assert (name, finding) == ("airspeed", "too high")
    assert [int(s) for s in re.findall(r"0:(\d\d)", when)] == pytest.approx([30, 45], abs=3)
    section = page.sections["Grade"]
    assert MARKUP in get_text(section.find("blockquote"))
    assert section.find(".//path[@class='envelope']").get("d")
    assert len(section.findall(".//svg[@class='map']/path")) == 10 + 1  # One is in the legend.

    (tmp_path / "other.csv").write_text("gust,wind\n" + "".join(f"{n % 5},{n % 7}\n" for n in range(50)))
    run_report(tmp_path / "other.csv", "--rate", 1, "--library", library, "-o", tmp_path / "b.html")
    page = ParsedPage((tmp_path / "b.html").read_text())
    assert page.cards["Grade"] == "Not graded"
    assert "wind" in get_text(page.sections["Signals"])


def test_existing_file_is_replaced_only_with_force(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, out = write_log(tmp_path / "flight.csv", 0), tmp_path / "flight.html"
    out.write_text("mine")
    assert "--force" in run_report(log, status=2).stderr
    for target, remedy in ((log, "End it in .html"), (tmp_path / "no" / "a.html", "does not exist")):
        assert remedy in run_report(log, "--out", target, "--force", status=2).stderr
    assert out.read_text() == "mine"
    run_report(log, "--force")
    assert "airspeed" in ParsedPage(out.read_text()).text
    assert not out.stat().st_mode & 0o007
    assert sorted(tmp_path.iterdir()) == [log, out]


def test_live_grades_from_another_grader_and_invalid_grades_are_shown():
    flight = make_recording(make_track(make_stream("sim", "flight", 10), np.arange(600) / 10, np.ones(600)))
    summary = summarize_flight(flight, None, {})
    result = GradeResult(
        t=summary.start + 20, exercise="turn", start=summary.start + 5, label=MARKUP, abnormal=True
    )
    summary.send("grade/", result)
    invalid = GradeResult(t=summary.start + 30, exercise="stall", start=None)
    summary.send("grade/", invalid.with_reason(Reason("not_graded", "No start marker.")))
    page = ParsedPage(render_page(flight, summary))
    page.assert_no_active_content()
    assert page.cards["Grade: turn at 0:05"] == f"{MARKUP}, abnormal"
    assert page.cards["Grade: stall at 0:30"] == "Not graded"
    assert "No start marker." in page.text


class GripFeature(Feature):
    kind: Literal["grip"] = "grip"
    force: float | None = None


class GripStage(StreamStage):
    state_fields = ()

    def process(self, times, values, flags):
        return [StageMessage(row, GripFeature(t=t, force=2.25)) for row, t in enumerate(times.tolist())]

    def report_stale(self, now):
        return []


@pytest.fixture
def grip_kind(monkeypatch):
    """Install a kind whose features have no `channel` field."""
    output = FeatureOutput(
        message_type=GripFeature, units={"force": "N"}, title="Grip force", short_title="Grip", decimals=2
    )
    kind = SignalKind(
        name="grip",
        create_stream_stage=lambda stream, _: GripStage() if stream.channels[0].kind == "grip" else None,
        outputs=(output,),
        samples_are_graded=False,
        display=Display(needs_close_up=True),
    )
    monkeypatch.setitem(registry.load_outputs(), "grip", output)
    monkeypatch.setitem(registry.load_kinds(), "grip", kind)
    yield
    registry.get_kind.cache_clear()


def test_installed_kind_appears_in_debrief_and_in_grading(tmp_path, grip_kind):
    settings = {"hand": SourceSettings()}
    engine = Engine(settings, {}, sink := MemorySink())
    items = [(100, "", RecordingStart({})), (100, "", EngineSetup.from_engine(engine))]
    for t in range(100, 130):
        inputs = [Opened(make_stream("hand", "grip", 1))] if t == 100 else []
        for item in *inputs, Samples(np.array([float(t)]), np.array([[np.sin(t)]])):
            items.append((t, "hand", item))
            engine.feed_input("hand", item)
    items += [
        (129, m.topic, GripFeature(t=m.t, seq=m.seq, force=m["force"])) for m in sink.get_messages("feature/")
    ]
    encoder = RecordingEncoder(settings)
    (tmp_path / "grip.xdf").write_bytes(encoder.encode(items, 130) + encoder.encode_footers())

    _, page = create_debrief(open_recording(tmp_path / "grip.xdf"))
    assert page.cards["Grip force"] == "2.25"
    assert "Grip force N" in get_text(page.sections["Heart, breathing, skin and grip"])
    assert "mean N; 2.25 to 2.25" in page.text
    assert "first clean 8 s" in get_text(page.sections["Signals"])
    (exercise,) = read_exercises(tmp_path / "grip.xdf")
    assert (exercise.parameters, exercise.units) == (("grip.force",), ("N",))
    np.testing.assert_array_equal(exercise.values, 2.25)


def test_coordinates_are_not_blamed_and_no_column_is_empty(tmp_path):
    def write_takeoff(path, seed, longitude=8.5):
        t, noise = np.arange(0, 30, 0.25), np.random.default_rng(seed).normal(size=(2, 120))
        columns = np.column_stack([t, 2 * t + 0.3 * noise[0], longitude + 1e-5 * (t**2 + noise[1])])
        np.savetxt(path, columns, "%.7f", ",", header="time,ground_speed,longitude", comments="")
        return path

    (library := tmp_path / "library").mkdir()
    lines = [f"{write_takeoff(library / f'{n}.csv', n).name},normal\n" for n in range(10)]
    (library / "labels.csv").write_text("file,label\n" + "".join(lines))
    (library / "grading.toml").write_text('parameters = ["ground_speed", "longitude"]')
    run_report(write_takeoff(tmp_path / "a.csv", 3, 8.6), "--library", library, "-o", tmp_path / "a.html")
    page = ParsedPage((tmp_path / "a.html").read_text())
    text = get_text(page.sections["Grade"]) + get_text(page.root.find(".//section[@id='summary']"))
    assert "path over the ground" in text
    assert "ground speed" in text
    assert not re.search("longitude|_|scores|false alarms", text)
    assert "false alarms" in get_text(page.root.find(".//div[@id='appendix']"))
    for table in page.root.iter("table"):
        columns = zip(*([get_text(cell) for cell in row] for row in table.find("tbody")), strict=True)
        assert all(map(any, columns))


def test_two_models_give_one_procedure_table_and_are_named_only_in_the_appendix(tmp_path):
    (tmp_path / "sop.toml").write_text(PROCEDURES_TOML)
    config = write_config(
        tmp_path, 'sources.panel = { driver = "lsl", name = "panel", as_operations = true }'
    )
    flight = make_recording(make_marker_track("panel", 10 * np.arange(3), ["radio", "power_back", "flaps"]))
    model = load_model(tmp_path / "sop.toml")
    _, page = create_debrief(flight, config, tracker1=model, tracker2=model)
    assert len(page.sections["Procedures"].findall("table")) == 1
    body, appendix = page.text.split("Appendix: methods")
    assert "tracker" not in body
    assert "tracker2 named the same procedure at 3 of 3 steps" in appendix
