"""A small synthetic study through the commands, on several processes, and on a Dask cluster."""

import csv
import dataclasses
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import run_cli, wait_until

from pilotd.bus.streams import TEXT
from pilotd.core.errors import InputError
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.xdf import writer as xdf_write
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import load_model
from pilotd.study.data.manifest import read_manifest
from pilotd.study.execution import executors, fingerprint
from pilotd.study.execution.executors import SERIAL, DaskExecutor, ProcessExecutor, ignore_progress
from pilotd.study.execution.sessions import FlightSession, catch_errors
from pilotd.study.methods.elm.dataset import build_dataset
from pilotd.study.methods.elm.method import ElmMethod
from pilotd.study.methods.elm.options import WindowOptions, load_windows
from pilotd.study.options import LabelSource
from pilotd.study.study import Study

SECONDS, VALID_FILE_COUNT = 110, 6
INVALID_FILES = ["broken.xdf", "no_eda.xdf", "short.xdf"]


def write_flight(path, seed, seconds=SECONDS, omitted_stream="", flat_stream=""):
    tracks = [
        track for track in pilot.generate_flight(seconds, seed).tracks if track.stream.name != omitted_stream
    ]
    chunks = [xdf_write.encode_file_header()]
    for index, track in enumerate(tracks):
        timestamps, values = next(track.blocks())
        if track.stream.name == flat_stream:
            values[len(values) // 2 :] = 0
        chunks += [
            xdf_write.encode_stream_header(index, track.stream),
            xdf_write.encode_samples(index, track.stream.dtype, timestamps, values),
            xdf_write.encode_stream_footer(index, 0.0, float(track.last_timestamp), track.sample_count),
        ]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(chunks))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    files = [f"sub-P{seed // 2}/{seed}.xdf" for seed in range(VALID_FILE_COUNT)]
    for seed, name in enumerate(files):
        write_flight(directory / name, seed, flat_stream="ECG" if seed == 5 else "")
    (directory / "broken.xdf").write_text("not a recording")
    write_flight(directory / "no_eda.xdf", 7, omitted_stream="EDA")
    write_flight(directory / "short.xdf", 8, seconds=12)
    rows = [
        f"{name},=P{seed // 2},{start},{end},@{label}"
        for seed, name in enumerate(files + INVALID_FILES)
        for start, end, label in pilot.generate_phases(SECONDS, seed)
    ]
    (directory / "study.csv").write_text("\n".join(["file,participant,start,end,label", *rows]))
    return directory


@pytest.fixture(autouse=True)
def in_study_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


def run_study_command(*arguments, status=0):
    """Run a command with windows of 8 s. Return its `stdout`, or its `stderr` if it is expected to fail."""
    result = run_cli(*arguments, "--window", 8, status=status)
    return result.stderr if status else result.stdout


def load_dataset(executor=SERIAL, window=8.0, labels=None, **study_options):
    """Return the dataset of study.csv, and the files that it excludes."""
    study = Study(Path("study.csv"), **study_options)
    study.executor = executor
    return load_windows(study, WindowOptions(window=window, labels=labels)), study.excluded_files


def assert_equal_datasets(actual, expected):
    np.testing.assert_equal(vars(actual[0]), vars(expected[0]))
    assert list(actual[1].items()) == list(expected[1].items())


def test_overview_of_manifest_and_feature_table(tmp_path):
    report = json.loads(run_study_command("study", "study.csv", "--json", "--out", tmp_path / "features.csv"))
    flights = {flight["file"]: flight for flight in report["flights"]}
    assert [flight["passes_quality"] for flight in flights.values()] == [True] * 5 + [
        False,
        False,
        True,
        False,
    ]
    assert [flight["labelled"] for flight in flights.values()] == [True] * 6 + [False, True, False]
    assert [person["usable"] for person in report["participants"]] == [2, 2, 1, 1, 0]
    for file, message in [("sub-P2/5.xdf", "ecg: "), ("broken.xdf", "not an XDF")]:
        assert message in flights[file]["problems"][0]
    assert (flights["no_eda.xdf"]["missing_signals"], flights["no_eda.xdf"]["problems"]) == (["eda"], [])
    with (tmp_path / "features.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    data, _ = load_dataset()
    assert np.array_equal([[float(row[name]) for name in data.recipe.columns] for row in rows], data.rows)
    assert {row["label"] for row in rows} == {"", "'@steady", "'@manoeuvre"}
    assert (rows[0]["participant"], rows[0]["passes_quality"], rows[-1]["passes_quality"]) == (
        "'=P0",
        "1",
        "0",
    )
    assert "--force" in run_study_command("study", "study.csv", "--out", tmp_path / "features.csv", status=2)
    assert "part of the study" in run_study_command(
        "study", "study.csv", "--out", "study.csv", "--force", status=2
    )


def test_overview_judges_incomplete_flights_on_their_own_signals(tmp_path):
    shutil.copytree("sub-P1", tmp_path / "a")
    write_flight(tmp_path / "b_flat.xdf", 1, omitted_stream="EDA", flat_stream="ECG")
    shutil.copy("no_eda.xdf", tmp_path / "c_good.xdf")
    rows = "".join(f"{index / 10},{index * 37 % 800},{index * 53 % 600}\n" for index in range(300))
    (tmp_path / "d_gaze.csv").write_text(f"time (s),gaze_x (px),gaze_y (px)\n{rows}")
    flights = json.loads(run_study_command("study", tmp_path, "--json"))["flights"]
    assert [flight["passes_quality"] for flight in flights] == [True, True, False, True, True]
    assert [len(flight["missing_signals"]) for flight in flights] == [0, 0, 1, 1, 3]
    assert "ecg: " in flights[2]["problems"][0]
    assert not flights[4]["labelled"] and "marker" in flights[4]["problems"][0]
    assert "c_good.xdf: has no eda channel" in run_study_command("study", tmp_path)
    flights = json.loads(run_study_command("study", tmp_path, "--signals", "ecg,eda", "--json"))["flights"]
    assert [flight["passes_quality"] for flight in flights] == [True, True, False, False, False]


def test_overview_lists_a_missing_file(tmp_path):
    (tmp_path / "few.csv").write_text(
        f"file,participant\n{next(Path('sub-P1').resolve().iterdir())},P1\ngone.xdf,P2"
    )
    present, gone = json.loads(
        run_study_command("study", tmp_path / "few.csv", "--labels", "markers", "--json")
    )["flights"]
    assert (present["passes_quality"], gone["passes_quality"]) == (True, False)
    assert "does not exist" in gone["problems"][0]


def test_overview_of_directory(tmp_path):
    shutil.copytree("sub-P1", tmp_path / "sub-P1")
    shutil.copy("study.csv", tmp_path)
    write_flight(tmp_path / "anna" / "unmarked.xdf", 1, omitted_stream="Script")
    (tmp_path / "empty.xdf").touch()
    lines = [" ".join(line.split()) for line in run_study_command("study", tmp_path).splitlines()]
    assert "unknown 2 1 0 0 -" in lines
    assert any(line.startswith("P1 2 2 2 2 ") and "steady" in line for line in lines)
    assert "Flights: 4, of which 3 can be read, 3 pass quality, 2 are labelled" in lines[-2]


def test_overview_names_other_commands_for_flight_without_physiology(tmp_path):
    shutil.copy("sub-P1/2.xdf", tmp_path)
    log = "".join(f"{t},{t % 7}\n" for t in range(50))
    (tmp_path / "log.csv").write_text(f"time,airspeed\n{log}")
    (tmp_path / "unnamed.csv").write_text(f"time,A1\n{log}50,1\n")
    panel = pilot.create_marker_track("panel", "marker", [(0, "task:land"), (1, "flaps"), (2, "task-done")])
    chunks = (
        xdf_write.encode_stream_header(0, panel.stream),
        xdf_write.encode_samples(0, TEXT, *next(panel.blocks())),
    )
    (tmp_path / "presses.xdf").write_bytes(b"".join([xdf_write.encode_file_header(), *chunks]))
    lines = run_study_command("study", tmp_path, "--labels", "markers").splitlines()
    verdicts = ["pass", "for grade", "for evaluate", "FAIL"]
    assert all(verdict in line for verdict, line in zip(verdicts, lines[1:5], strict=True))
    assert [Path(line.split()[0]).name for line in lines if "has no ecg" in line] == ["unnamed.csv"]
    flights = json.loads(run_study_command("study", tmp_path, "--signals", "ecg", "--json"))["flights"]
    assert all(flight["problems"] and not flight["only_for"] for flight in flights[1:])


def test_excluded_files_are_named_in_model_and_report(tmp_path):
    stdout = run_study_command("train", "study.csv", "--no-search", "--out", tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    scores = json.loads(run_study_command("evaluate", "study.csv", "--models", "elm", "--json"))
    assert list(model.training["left_out"]) == INVALID_FILES
    assert scores["left_out"] == model.training["left_out"]
    assert str(Path.cwd()) not in json.dumps(model.training)
    assert ", ".join(INVALID_FILES) in stdout
    assert f"Elapsed time alone scores {model.training['score']['elapsed_time']:.3f}" in stdout
    for accuracy, is_warned in ((0.8, True), (0.81, False)):
        score = model.training["score"] | {"balanced_accuracy": accuracy, "elapsed_time": 0.8}
        modified = dataclasses.replace(model, training=model.training | {"score": score})
        assert ("does NOT beat" in "".join(ElmMethod().describe_model(modified, tmp_path))) == is_warned


def test_cached_features_equal_engine_features(monkeypatch):
    uncached = load_dataset()
    sessions = [
        FlightSession(flight, open_recording(flight.path))
        for flight in read_manifest(Path("study.csv"))[:VALID_FILE_COUNT]
    ]
    np.testing.assert_equal(vars(uncached[0]), vars(build_dataset(sessions, uncached[0].recipe)))
    monkeypatch.setattr("pilotd.study.methods.elm.dataset.extract_features", lambda *_: 1 / 0)
    assert_equal_datasets(load_dataset(), uncached)
    for change in ({"window": 9}, {"labels": LabelSource.CONTROLS}, {"kinds": {"phase": "other"}}):
        with pytest.raises(InputError, match=r"ZeroDivisionError.*No other recording"):
            load_dataset(**change)


def test_process_executor_matches_serial_and_survives_a_crash(monkeypatch):
    monkeypatch.setenv("PILOTD_CACHE_MB", "0")
    with closing(ProcessExecutor(2)) as executor:
        assert_equal_datasets(load_dataset(executor), load_dataset())
        results = executor.map(partial(catch_errors, eval), ["1", "__import__('os')._exit(1)", "1 / 0", "4"])
    assert results[::3] == [1, 4]
    assert "died" in results[1].reason
    assert "ZeroDivisionError" in results[2].reason


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yield the scheduler's address, its process and two workers. Without --host, Dask probes an external route."""
    tmp_path = tmp_path_factory.mktemp("cluster")
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    loopback_options += ["--scheduler-file", str(file := tmp_path / "scheduler.json")]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path)]
    # Dask's profiler and its event-loop monitor otherwise wake each process 150 times a second.
    environment = os.environ | {
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
        "PILOTD_CACHE_MB": "0",
    }
    with ExitStack() as stack:
        processes = []
        for role in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *role, *loopback_options]
            process = subprocess.Popen(command, cwd=tmp_path, env=environment)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), 90)
        yield json.loads(file.read_text())["address"], *processes


def test_dask_executor_matches_serial_when_a_worker_is_killed(cluster, monkeypatch):
    address, *processes = cluster
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT", 90)
    local = load_dataset()
    with closing(DaskExecutor(address)) as executor:
        client = executor._client
        client.wait_for_workers(2, timeout=90)
        sockets = [
            socket for process in processes for socket in psutil.Process(process.pid).net_connections()
        ]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        assert_equal_datasets(load_dataset(executor), local)
        pids, killed = client.run(os.getpid), []

        def kill_busy_worker(fraction):
            if not killed and (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                killed.append(next(process for process in processes if process.pid == pids[busy[0]]))
                killed[0].kill()

        def start_progress(title):
            return kill_busy_worker if title == "Extracting features" else ignore_progress

        assert_equal_datasets(load_dataset(executor, start_progress=start_progress), local)
        assert [process.wait(10) for process in killed] == [-9]
    assert run_study_command("study", "study.csv", "--json", "--scheduler", address) == run_study_command(
        "study", "study.csv", "--json"
    )
    monkeypatch.setattr(fingerprint, "CODE_DIGEST", "another")
    assert "another version" in run_study_command("study", "study.csv", "--scheduler", address, status=1)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """A directory with a procedure file, a table of its sequences, and a table of fixations."""
    directory, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    steps = {"climb": list("abcd"), "land": list("cefg")}
    procedures = [f"[procedures.{name}]\nsteps = {json.dumps(steps[name])}" for name in steps]
    sequences = ["participant,label,operations"]
    fixations = ["participant,trial,label,start,duration,x,y"]
    for index in range(24):
        participant, is_positive = f"P{index % 4}", index // 4 % 2
        label = list(steps)[is_positive]
        sequences.append(f"{participant},{label},{' '.join(rng.choice(steps[label], 3))}")
        for start in range(5):
            duration, (x, y) = rng.uniform(0.2, 0.5), rng.normal(0, 2 + is_positive, 2)
            fixations.append(f"{participant},{index},{is_positive},{start},{duration},{x},{y}")
    for name, lines in (("sop.toml", procedures), ("sequences.csv", sequences), ("fixations.csv", fixations)):
        (directory / name).write_text("\n".join(lines))
    return directory


@pytest.mark.parametrize(
    "arguments",
    [
        "study.csv --method elm --window 8 --models elm",
        pytest.param(
            "study.csv --method multiscale --window 8 --learner linear --no-ablation", marks=pytest.mark.slow
        ),
        pytest.param("{tables}/sequences.csv --method bilstm", marks=pytest.mark.slow),
        pytest.param("{tables}/fixations.csv --method drsn", marks=pytest.mark.slow),
        "{tables}/sequences.csv --method procedures --procedures {tables}/sop.toml",
    ],
    ids=lambda arguments: arguments.split()[2],
)
def test_method_gives_equal_reports_on_dask_and_locally(cluster, tables, arguments, monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT", 90)
    command = [
        "evaluate",
        *(word.format(tables=tables) for word in arguments.split()),
        "--folds",
        2,
        "--json",
    ]
    local = json.loads(run_cli(*command).stdout)
    monkeypatch.setattr(
        executors.Executor, "_run_tasks", lambda *_: pytest.fail("a task ran outside the cluster")
    )
    assert json.loads(run_cli(*command, "--scheduler", cluster[0]).stdout) == local


@pytest.mark.parametrize(
    ("table", "row_type"), [("sequences.csv", "sequences"), ("fixations.csv", "warnings")]
)
def test_network_is_scored_on_its_training_table_with_a_warning(tables, table, row_type, tmp_path):
    run_cli("train", tables / table, "--out", tmp_path / "model.npz")
    report = json.loads(run_cli("score", tmp_path / "model.npz", tables / table, "--json").stdout)
    assert (report["rows"], report["row_type"]) == (24, row_type)
    assert report["in_training"]["participants"] == ["P0", "P1", "P2", "P3"]
    assert report["balanced_accuracy"] > 0.6


def test_study_api_does_not_import_typer_or_rich():
    code = (
        "import sys, pathlib, pilotd.study as api;"
        "api.train_model(pathlib.Path('sub-P0'), window=8, search=False);"
        "print({'typer', 'rich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheduler", "tcp://127.0.0.1:port"], "Give the address"),
        (["--scheduler", "tcp://127.0.0.1:port", "--jobs", "2"], "Omit --jobs"),
        (["--out", "features.xlsx"], "ends in .csv"),
    ],
)
def test_invalid_option_error_gives_a_remedy(options, message):
    assert message in run_study_command("study", "study.csv", *options, status=2)
