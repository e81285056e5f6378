"""Grading, on real UAV flights with faults (Keipour, Mousaei and Scherer) and on simulated traffic patterns."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from sklearn.metrics import roc_auc_score

from pilotd.study.grading import ExerciseSelection, GradingSettings, Library, read_exercises
from pilotd.study.simulated import MISTAKES, SKILLS, fly

METHODS = {
    "Default": GradingSettings(),
    "Published, wavelet metric": GradingSettings(preset="published"),
    "Eigenvalue metric": GradingSettings(metric="eigen"),
}
ASSESSMENTS = ("nearest", "distribution", "bayes", "discriminant")
LIBRARY_SEEDS, NORMAL_SEEDS, MISTAKE_SEEDS = range(1000, 1120), range(2000, 2150), range(3000, 3108)
"""The method was tuned on seeds below 150."""


def format_row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def format_header(*cells):
    return format_row(*cells) + "\n" + "|---" * len(cells) + "|"


def format_percent(flags):
    return f"{fmean(flags):.1%}"


def score_alfa(data, settings, exclude=(), last=25):
    """Return the AUC and the counts of faulty and normal flights flagged. No flight is in its own library."""
    selection = ExerciseSelection(last=last, exclude=("is_boundary", *exclude))
    paths = sorted((data / "alfa-uav").glob("*/*.csv"))
    flights = [replace(read_exercises(path, selection)[0], label=path.parent.name) for path in paths]
    normal = [flight for flight in flights if flight.label == "no_failure"]
    full_library = Library.of(normal, settings)
    fault_grades = [full_library.grade(flight) for flight in flights if flight.label != "no_failure"]
    normal_grades = [
        Library.of([flight for flight in normal if flight is not held_out], settings).grade(held_out)
        for held_out in normal
    ]
    auc = roc_auc_score(
        [1] * len(fault_grades) + [0] * len(normal_grades),
        [grade.score for grade in fault_grades + normal_grades],
    )
    return auc, sum(grade.abnormal for grade in fault_grades), sum(grade.abnormal for grade in normal_grades)


def get_mistake(seed):
    return list(MISTAKES)[seed // len(SKILLS) % len(MISTAKES)] if seed in MISTAKE_SEEDS else None


def simulate_exercise(seed):
    skill = list(SKILLS)[seed % len(SKILLS)]
    return replace(read_exercises(fly(seed, SKILLS[skill], get_mistake(seed)))[0], label=skill)


def is_cause_in_top_two(grade, seed):
    return any(parameter.name in MISTAKES[get_mistake(seed)] for parameter in grade.parameters[:2])


def report_real_flights(data) -> Iterator[str]:
    yield format_header("ALFA", "AUC", "Without throttle", "Faults flagged, of 36", "Normal flagged, of 10")
    runs = [(name, settings, 25) for name, settings in METHODS.items()]
    for name, settings, last in [
        *runs,
        *((f"Default, last {last} s", GradingSettings(), last) for last in (20, 30)),
    ]:
        auc, *flagged = score_alfa(data, settings, last=last)
        yield format_row(
            name, f"{auc:.3f}", f"{score_alfa(data, settings, ['throttle'], last)[0]:.3f}", *flagged
        )


def report_simulated_flights() -> Iterator[str]:
    library_flights, normal, fault_flights = (
        [simulate_exercise(seed) for seed in seeds] for seeds in (LIBRARY_SEEDS, NORMAL_SEEDS, MISTAKE_SEEDS)
    )
    yield format_header("Simulated", "Mistakes flagged", "False alarms", "Cause in top two", *ASSESSMENTS)
    missed = []
    for name, settings in METHODS.items():
        library = Library.of(library_flights, settings)
        normal_grades, fault_grades = (
            [library.grade(flight) for flight in group] for group in (normal, fault_flights)
        )
        yield format_row(
            name,
            format_percent([grade.abnormal for grade in fault_grades]),
            format_percent([grade.abnormal for grade in normal_grades]),
            format_percent(list(map(is_cause_in_top_two, fault_grades, MISTAKE_SEEDS, strict=True))),
            *(
                format_percent(
                    [
                        grade.assessments[assessment].label == flight.label
                        for grade, flight in zip(normal_grades, normal, strict=True)
                    ]
                )
                for assessment in ASSESSMENTS
            ),
        )
        if name == "Default":
            missed = [
                f"{get_mistake(seed)} ({flight.label})"
                for seed, flight, grade in zip(MISTAKE_SEEDS, fault_flights, fault_grades, strict=True)
                if not grade.abnormal
            ]
    yield f"\nMissed by the default: {', '.join(missed) or 'none'}.\n"
    yield format_header(
        "Libraries of ten normal flights", "Mistakes flagged", "False alarms", "Cause in top two"
    )
    groups = {
        "All classes mixed": [(library_flights[k : k + 10], None) for k in range(0, len(library_flights), 10)]
    }
    groups["One class, grading its own"] = [
        ([flight for flight in library_flights if flight.label == skill][k : k + 10], skill)
        for skill in SKILLS
        for k in range(0, len(library_flights) // len(SKILLS), 10)
    ]
    worst_rates = {}
    for name, libraries in groups.items():
        alarms, fault_grades = [], []
        for members, skill in libraries:
            library = Library.of([replace(flight, label="normal") for flight in members])
            flags = [library.grade(flight).abnormal for flight in normal if skill in (None, flight.label)]
            alarms += flags
            worst_rates[name] = max(worst_rates.get(name, 0.0), fmean(flags))
            fault_grades += [
                (library.grade(flight), seed)
                for flight, seed in zip(fault_flights, MISTAKE_SEEDS, strict=True)
                if skill in (None, flight.label)
            ]
        yield format_row(
            name,
            format_percent([grade.abnormal for grade, _ in fault_grades]),
            format_percent(alarms),
            format_percent([is_cause_in_top_two(*pair) for pair in fault_grades]),
        )
    yield ""
    yield from (
        f"{name}: the worst library has {rate:.0%} false alarms." for name, rate in worst_rates.items()
    )


def generate_report(data) -> Iterator[str]:
    yield from report_real_flights(data)
    yield ""
    yield from report_simulated_flights()
