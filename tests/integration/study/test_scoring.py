"""Participants, duplicates, `score` and the library calls, on synthetic recordings."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import edfio
import numpy as np
import pytest
from harness import run_cli
from sklearn.metrics import balanced_accuracy_score

from pilotd.core.errors import InputError
from pilotd.daemon.replay.track_mapping import map_all_tracks
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.xdf import writer
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import load_model
from pilotd.study import adapt_model, evaluate_models, score_model, train_model
from pilotd.study.data.participants import normalize_participant
from pilotd.study.study import Study

OPTIONS = {"window": 8, "signals": ["eda", "resp"]}


def write_flight(path, seed, include_stream=lambda name: name in ("EDA", "Script") or "resp" in name.lower()):
    chunks = [writer.encode_file_header()]
    for index, track in enumerate(pilot.generate_flight(110, seed).tracks):
        if include_stream(track.stream.name):
            chunks.append(writer.encode_stream_header(index, track.stream))
            chunks.append(writer.encode_samples(index, track.stream.dtype, *next(track.blocks())))
            chunks.append(writer.encode_stream_footer(index, 0.0, track.last_timestamp, track.sample_count))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(chunks))
    return path


def write_edf(path, patient, seed):
    signal = edfio.EdfSignal(np.random.default_rng(seed).normal(size=100), 10, label="EDA")
    content = edfio.Edf([signal]).to_bytes()
    path.write_bytes(content[:8] + patient.ljust(80).encode() + content[88:])


def replay_intents(model_path, *files):
    out = files[0].with_suffix(".jsonl")
    run_cli("replay", *files, "--model", model_path, "--out", out)
    messages = map(json.loads, out.read_text().splitlines())
    return [message for message in messages if message["topic"].startswith("intent/") and message["valid"]]


@pytest.fixture(scope="module")
def training_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    for seed, name in enumerate(["Anna1", "Boris2"]):
        write_flight(directory / f"sub-{name}.xdf", seed)
    train_model(str(directory), out=directory / "model.npz", search=False, **OPTIONS)
    return directory


def test_directory_names_are_not_participants(tmp_path):
    for seed, name in enumerate(["day1/P01.xdf", "day2/P01.xdf", "day1/P02.xdf"]):
        write_flight(tmp_path / name, seed)
    with pytest.raises(InputError, match=r"3 of 3 flights have no participant.*--write-manifest"):
        evaluate_models(tmp_path, **OPTIONS)
    record = train_model(tmp_path, search=False, **OPTIONS).training
    assert (record["participants"], record["score"]["held_out"]) == (None, "flights")
    single = evaluate_models(tmp_path / "day1/P01.xdf", models=["elm"], folds=2, **OPTIONS)
    assert single["held_out"] == single.participants.index.name == "stretches of time"

    run_cli("study", tmp_path, "--window", 8, "--write-manifest", manifest := tmp_path / "study.csv")
    header, *rows = manifest.read_text("utf-8-sig").splitlines()
    assert rows == ["day1/P01.xdf,", "day1/P02.xdf,", "day2/P01.xdf,"]
    manifest.write_text("\n".join([header, *map(str.__add__, rows, ["P01", "P02", "p 1"], strict=True)]))
    result = evaluate_models(manifest, models=["elm"], **OPTIONS)
    assert list(result.participants.index) == ["P01", "P02"]
    assert result["balanced_accuracy"] == result.scores.loc["elm", "balanced_accuracy"]
    assert result.confusion.to_numpy().sum() == result["rows"]


def test_distinct_names_have_distinct_keys():
    names = ["P1", "P10", "P1-11", "P11-1", "P111", "P0", "P", "Q1", "-", "_"]
    assert len(set(map(normalize_participant, names))) == len(names)


def test_patient_code_precedes_path_unless_it_is_a_placeholder(tmp_path, caplog):
    patients = {
        "a": "MCH-07 F X X",
        "b": "X F X X",
        "c": "Anna Smith",
        "sub-P2": "P9 M X X",
        "sub-P3": "Anonymous X X X",
    }
    for seed, (name, patient) in enumerate(patients.items()):
        write_edf(tmp_path / f"{name}.edf", patient, seed)
    participants = [flight.participant for flight, _ in Study(tmp_path).list_sessions()]
    assert participants == ["MCH-07", "unknown", "unknown", "P9", "P3"]
    assert caplog.text.count("but its path has") == 1


def test_journal_gives_the_participant_and_companions_are_played(tmp_path):
    stored = Path(__file__).parents[2] / "stored/v2/flight.xdf.gz"
    flight = Path(shutil.copy(stored, tmp_path / "sub-Renamed.xdf.gz"))
    (session,) = Study(flight).list_sessions()
    assert session.flight.participant == "Synthetic"
    assert "sub-Renamed" in session.flight.conflict
    (companion := tmp_path / "extra.csv").write_text("time,airspeed\n0,1\n1,2\n2,3\n")
    own_sources = map_all_tracks(open_recording(flight))
    assert list(map_all_tracks(open_recording(flight, companion))) == [*own_sources, "extra"]


def test_duplicates_are_flagged_and_used_at_most_once(tmp_path):
    original = write_flight(tmp_path / "sub-A.xdf", 0)
    (tmp_path / "copy.xdf.gz").write_bytes(gzip.compress(original.read_bytes(), 1))
    shutil.copy(write_flight(tmp_path / "sub-B.xdf", 1), tmp_path / "sub-C.xdf")
    assert [flight.path for flight, _ in Study(tmp_path).list_sessions()] == [original]
    report = json.loads(run_cli("study", tmp_path, "--window", 8, "--json").stdout)
    assert [bool(flight["duplicate_of"]) for flight in report["flights"]] == [True, False, True, True]
    assert report["total"]["labelled"] == 1


def test_score_equals_replay(training_directory, tmp_path):
    model_path, flight = training_directory / "model.npz", write_flight(tmp_path / "sub-New.xdf", 5)
    result = score_model(str(model_path), str(flight))
    intents = replay_intents(model_path, flight)
    table = result.predictions
    assert table["predicted"].tolist() == [intent["label"] for intent in intents]
    assert table["score_steady"].tolist() == [intent["scores"]["steady"] for intent in intents]
    table = table.dropna(subset="label")
    assert result["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table.label, table.predicted))
    assert result["baselines"]["shuffled labels"]["balanced_accuracy"] == pytest.approx(0.5)
    assert (result["warnings"], result["valid_fraction"]) == ([], 1)


def test_score_reports_training_overlap_without_stored_names(training_directory, tmp_path):
    model_path = training_directory / "model.npz"
    write_flight(tmp_path / "sub-anna01.xdf", 4)
    renamed = shutil.copy(training_directory / "sub-Boris2.xdf", tmp_path / "sub-Z.xdf")
    new_flight = write_flight(tmp_path / "sub-New.xdf", 5)
    report = json.loads(run_cli("score", model_path, tmp_path, "--json").stdout)
    assert report["in_training"] == {
        "participants": ["Z", "anna01"],
        "recordings": [str(renamed)],
        "complete": True,
    }
    assert report["without_training"]["balanced_accuracy"] == report["participants"]["New"]
    assert "without training data" in run_cli("score", model_path, tmp_path).stdout
    model = load_model(str(model_path))
    assert "anna" not in json.dumps(model.training).casefold()
    adapt_model(model, new_flight).save(str(tmp_path / "adapted.npz"))
    assert score_model(tmp_path / "adapted.npz", new_flight)["in_training"]["participants"] == ["New"]
    assert not score_model(model, new_flight)["in_training"]["participants"]


def test_score_reuses_marker_options_and_counts_unknown_labels(training_directory):
    model = train_model(training_directory, marker={"steady": "a", "manoeuvre": "b"}, search=False, **OPTIONS)
    result = score_model(model, training_directory)
    changed = score_model(model, training_directory, marker={"steady": "A", "manoeuvre": "c"})
    assert changed["unknown_labels"] == {"c": result.confusion.loc["b"].sum()}
    assert changed["rows"] == result.confusion.loc["a"].sum()


def test_score_of_procedure_file_counts_unknown_as_error(tmp_path):
    (tmp_path / "sop.toml").write_text(
        '[procedures.up]\nsteps = ["a", "b"]\n[procedures.down]\nsteps = ["c", "d"]'
    )
    rows = ["participant,label,operations", "P1,up,a b", "P01,up,x y z", "P2,Down,c d", "P2,taxi,a"]
    (tmp_path / "sequences.csv").write_text("\n".join(rows))
    result = score_model(tmp_path / "sop.toml", tmp_path / "sequences.csv")
    assert (result["participants"], result["unknown_labels"]) == ({"P1": 0.5, "P2": 1}, {"taxi": 1})
    assert result.confusion.loc["up", "unknown"] == 1


def test_workers_do_not_rerun_a_script_without_main_guard(training_directory, tmp_path):
    lines = [
        "from pilotd.study import survey_study",
        "print('started', flush=True)",
        f"print(survey_study({str(training_directory)!r}, jobs=2, window=8).report['total']['usable'])",
    ]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    assert subprocess.check_output([sys.executable, script], text=True, timeout=90) == "started\n2\n"


def test_replay_joins_files_that_share_a_clock(training_directory, tmp_path):
    complete = write_flight(tmp_path / "complete.xdf", 5)
    first = write_flight(tmp_path / "a.xdf", 5, lambda name: name in ("EDA", "Script"))
    second = write_flight(tmp_path / "b.xdf", 5, lambda name: "resp" in name.lower())
    model_path = training_directory / "model.npz"
    assert replay_intents(model_path, first, "+", second) == replay_intents(model_path, complete) != []
    assert len(json.loads(run_cli("info", first, second, "--json").stdout)["streams"]) == 3


def test_a_problem_of_every_flight_is_stated_once(tmp_path):
    for index in range(4):
        rows = "".join(f"{t},{60 + index + t % 5}\n" for t in range(60))
        (tmp_path / f"{index}.csv").write_text(f"time (s),heart rate\n{rows}")
    output = run_cli("study", tmp_path, "--write-manifest", tmp_path / "study.csv").stdout
    assert (
        output.count("has none of the markers") == output.count("Every flight has none of the markers") == 1
    )
