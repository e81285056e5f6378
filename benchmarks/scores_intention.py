"""Multiscale models on six public sets, with people held out and default settings, through the code that runs live."""

import csv
import gzip
import itertools
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from pilotd.drivers.files.formats import open_recording
from pilotd.study import evaluate_models, score_model, train_model

DRIVING_SIGNALS = "heart_rate,breathing_rate,eda,control,gaze,Perinasal"
EMPTY_HANDED = {"ignore_from": ["grasp_*"], "ignore_until": ["release_*"]}
LEAD_TIMES = (0.2, 0.5, 1.0, 2.0)
"""In seconds."""


def read_table(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return list(csv.DictReader(file))


def write_manifest(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def list_flights(manifest):
    """Return a manifest row without labels for each file of `manifest`."""
    participants = {row["file"]: row["participant"] for row in read_table(manifest)}
    return [{"file": manifest.parent / file, "participant": name} for file, name in participants.items()]


def split_flights(flights, directory):
    """Return the manifests of two thirds of the participants, and of the other third."""
    test_names = sorted({flight["participant"] for flight in flights})[::3]
    return [
        write_manifest(directory / name, [f for f in flights if (f["participant"] in test_names) == is_test])
        for name, is_test in (("train.csv", False), ("test.csv", True))
    ]


def read_track(track):
    return map(np.concatenate, zip(*track.blocks(), strict=True))


def describe_states(title, result):
    baselines, (low, high) = result["baselines"], result["models"]["multiscale"]["interval"]
    return (
        f"- {title}: balanced accuracy {result['balanced_accuracy']:.3f} ({low:.2f} to {high:.2f}), "
        f"{result['valid_fraction']:.1%} valid; elapsed time {baselines['elapsed time']['balanced_accuracy']:.3f}, "
        f"shuffled labels {baselines['shuffled labels']['balanced_accuracy']:.3f}. {result['chosen_learners']}"
    )


def describe_forecast(title, result):
    alerts = result["alerts"]
    baselines = ", ".join(f"{name} {item['auc']:.3f}" for name, item in result["baselines"].items())
    return (
        f"- {title}: AUC {result['auc']:.3f}, {result['valid_fraction']:.1%} valid; {baselines}. "
        f"With a budget of {alerts['max_false_alarms']:g}, {alerts['false_alarms_per_minute']:.2f} false alarms a "
        f"minute, and {alerts['foreseen_fraction']:.1%} of {alerts['events']} events foreseen by a median of "
        f"{alerts['median_lead_time'] or 0:.2f} s. {result['chosen_learners']}"
    )


def report_distraction(data, directory):
    manifest = data / "distracted-driving/labels-load.csv"
    yield describe_states("Load", evaluate_models(manifest, signals=DRIVING_SIGNALS, ablation=False))


def report_distraction_types(data, directory):
    manifest = data / "distracted-driving/labels.csv"
    yield describe_states("Four labels", evaluate_models(manifest, signals=DRIVING_SIGNALS, ablation=False))


def report_grasps(data, directory):
    manifest = write_manifest(directory / "gaipat.csv", list_flights(data / "gaipat/labels.csv"))
    options = {"labels": "events", "marker": ["grasp_*=grasp"], "horizon": 1, "signals": "gaze,marker"}
    yield describe_forecast(
        "A grasp within 1 s", evaluate_models(manifest, ablation=False, **options, **EMPTY_HANDED)
    )


def report_blocks(data, directory):
    """Which block is grasped next. Trees for 24 labels take minutes, so this uses the ELM."""
    train, test = split_flights(list_flights(data / "gaipat/labels.csv"), directory)
    options = {
        "labels": "events",
        "marker": ["grasp_*"],
        "horizon": max(LEAD_TIMES),
        "signals": "gaze,marker",
    }
    model = train_model(train, learner="elm", **options, **EMPTY_HANDED)
    table, blocks = score_model(model, test).predictions, model.labels[1:]
    keys = [(Path(file).name, round(10 * end)) for file, end in zip(table["file"], table["end"], strict=True)]
    best_indices = table[[f"score_{block}" for block in blocks]].to_numpy().argmax(axis=1)
    guesses = {key: blocks[index] for key, index in zip(keys, best_indices, strict=True)}
    files, commonest = {file for file, _ in keys}, max(blocks, key=model.training["windows"].get)
    actions = read_table(data / "gaipat/actions.csv")
    grasps = [action for action in actions if action["event"] == "grasp" and action["file"] in files]
    yield f"- The first valid result of a recording comes after at most {table.groupby('file')['end'].min().max():.1f} s."
    phrases = []
    for lead in LEAD_TIMES:
        # A grasp with no valid result at that time counts as wrong.
        earlier = [guesses.get((grasp["file"], int(10 * (float(grasp["time"]) - lead)))) for grasp in grasps]
        accuracy = np.mean([guess == f"grasp_{g['block']}" for guess, g in zip(earlier, grasps, strict=True)])
        phrases.append(f"{accuracy:.1%} at {lead:g} s")
    chance = np.mean([f"grasp_{grasp['block']}" == commonest for grasp in grasps])
    yield (
        f"- Which of {len(model.labels) - 1} blocks, in {len(grasps)} grasps by a third of the people: "
        f"{', '.join(phrases)}; the commonest block has {chance:.1%}."
    )


def list_control_studies(data):
    """Return the title, flights, axis names and options of each set with control movements."""
    stick = dict.fromkeys(("stick_x", "stick_y"), "control")
    driving = list_flights(data / "distracted-driving/labels-load.csv")
    return [
        ("Driving", driving, ("steering", "throttle", "brake"), {"horizon": 3, "signals": DRIVING_SIGNALS}),
        (
            "Thumb stick",
            list_flights(data / "ceap-joystick/labels.csv"),
            tuple(stick),
            {"horizon": 2, "kinds": stick},
        ),
    ]


def report_control_inputs(data, directory, indices=(0, 1)):
    for title, flights, _, options in map(list_control_studies(data).__getitem__, indices):
        manifest = write_manifest(directory / "controls.csv", flights)
        result = evaluate_models(manifest, labels="controls", ablation=False, **options)
        yield describe_forecast(f"{title}, an input from rest within {options['horizon']} s", result)


def label_movements(path, axes, times, horizon):
    """Return whether any axis moves by 0.1 within `horizon` seconds of `times`, and whether all were still for 1 s."""
    table = read_table(Path(path))
    sample_times = np.array([float(next(iter(row.values()))) for row in table])
    values = np.array([[float(row.get(axis) or "nan") for axis in axes] for row in table])
    moves, is_still = [], []
    for t in times + sample_times[0] + 1e-4:
        first, now, last = sample_times.searchsorted([t - 1.001, t, t + horizon])
        distances = np.nan_to_num(np.abs(values[first:last] - values[now - 1]))
        moves.append(distances[now - first :].max(initial=0) >= 0.1)
        is_still.append(distances[: now - first].max() < 0.02 and t + horizon < sample_times[-1])
    return np.array(moves), np.array(is_still)


def report_plain_movements(data, directory, indices=(0, 1)):
    """Score the same forecasts against labels that do not depend on pilotd's definition of an input."""
    for title, flights, axes, options in map(list_control_studies(data).__getitem__, indices):
        train, test = split_flights(flights, directory)
        model, parts = train_model(train, labels="controls", **options), []
        table = score_model(model, test, kinds=options.get("kinds", {})).predictions
        for file, rows in table.groupby("file"):
            times, scores = rows["end"].to_numpy(), 1 - rows["score_none"].to_numpy()
            parts.append((scores, *label_movements(file, axes, times, options["horizon"])))
        scores, moves, is_still = map(np.concatenate, zip(*parts, strict=True))
        yield (
            f"- {title}, an axis moves by 0.1 within {options['horizon']} s, in a third of the people: "
            f"AUC {roc_auc_score(moves, scores):.3f} at all moments, and "
            f"{roc_auc_score(moves[is_still], scores[is_still]):.3f} after 1 s without movement."
        )


def report_physiology_alone(data, directory):
    manifest = write_manifest(directory / "controls.csv", list_control_studies(data)[0][1])
    options = {"labels": "controls", "horizon": 3, "signals": "heart_rate,breathing_rate,eda"}
    yield describe_forecast(
        "Driving, from physiology alone", evaluate_models(manifest, ablation=False, **options)
    )


def report_stress_stages(data, directory):
    rows = []
    for path in sorted(data.glob("noneeg-stress/*_AccTempEDA.hea")):
        starts, names = read_track(open_recording(path).tracks[-1])
        file = f"{path} + {path.with_name(path.name.replace('AccTempEDA', 'SpO2HR'))}"
        for start, end, name in zip(starts, [*starts[1:], ""], names[:, 0], strict=True):
            # As for the windowed models, no window overlaps the first minute.
            interval = {
                "start": max(start, 60),
                "end": end,
                "label": "relax" if name == "Relax" else "stress",
            }
            rows.append({"file": file, "participant": path.name.partition("_")[0], **interval})
    manifest = write_manifest(directory / "noneeg.csv", rows)
    yield describe_states("noneeg-stress", evaluate_models(manifest, window=30, ablation=False))
    shuffled = evaluate_models(manifest, window=30, ablation=False, shuffle=True)
    yield f"- noneeg-stress with all labels shuffled: balanced accuracy {shuffled['balanced_accuracy']:.3f}."


def report_rest_and_driving(data, directory):
    spans = [
        ("a", 0.45, 15.95, "rest"),
        ("a", 15.95, 99, "driving"),
        ("b", 0.36, 10.17, "driving"),
        ("b", 10.17, 25.17, "rest"),
    ]
    rows = [
        {"file": data / f"drivedb-17/drive17{half}.hea", "participant": "17", "eda": "hand GSR"}
        | {"start": 60 * start, "end": 60 * end, "label": label}
        for half, start, end, label in spans
    ]
    manifest = write_manifest(directory / "drivedb.csv", rows)
    yield describe_states("drivedb-17", evaluate_models(manifest, window=30, ablation=False))


def report_approaches(data, directory):
    """As for the windowed models, a label is whether the mean rating of the last 30 s is above the pilot's median."""
    rows = []
    for pilot, group in itertools.groupby(
        sorted(data.glob("pilot-spo-ecg/flights/*.gz")), lambda p: p.name[:3]
    ):
        ratings = {
            path: list(read_track(open_recording(path, rate=300).tracks[0]))[1][:, 1] for path in group
        }
        median = np.median(np.concatenate(list(ratings.values())))
        for path, rating in ratings.items():
            sums, start = np.append(0, np.cumsum(rating - median))[::300], 29.5
            for is_high, run in itertools.groupby(sums[30:] - sums[:-30] > 1e-6):
                end = start + len(list(run))
                interval = {"start": start, "end": end, "label": "high" if is_high else "low"}
                rows.append({"file": path, "participant": pilot, "rate": 300, "ecg": "Value", **interval})
                start = end
    manifest = write_manifest(directory / "approaches.csv", rows)
    yield describe_states("pilot-spo-ecg", evaluate_models(manifest, window=0, ablation=False))


SECTIONS = {
    "Distraction (distracted-driving)": (report_distraction, report_distraction_types),
    "Grasps (gaipat)": (report_grasps, report_blocks),
    "Control movements": (report_control_inputs, report_plain_movements, report_physiology_alone),
    "Physiology": (report_stress_stages, report_rest_and_driving, report_approaches),
}


def generate_report(data):
    with tempfile.TemporaryDirectory() as directory:
        for title, functions in SECTIONS.items():
            yield from (f"### {title}", "")
            for report_section in functions:
                yield from report_section(data.resolve(), Path(directory))
            yield ""
