"""The presenter's schedule and the panel's trials."""

import random
from collections import Counter

import pytest

from pilotd.bus.trial_markers import classify_trial, parse_trials
from pilotd.core.errors import InputError, OperationError
from pilotd.monitor.experiment import ActiveTrial
from pilotd.monitor.trial_plan import draw_task
from pilotd.monitor.warning_plan import CODINGS, WarningPlan


def test_seed_determines_the_warnings():
    warnings = WarningPlan(5).generate_warnings()
    assert warnings == WarningPlan(5).generate_warnings() != WarningPlan(6).generate_warnings()
    assert Counter(warning["coding"] for warning in warnings) == dict.fromkeys(CODINGS, 4)
    assert all(20 <= warning["gap"] <= 60 for warning in warnings)
    assert len({WarningPlan(seed).generate_warnings()[0]["coding"] for seed in range(30)}) == 4
    with pytest.raises(InputError, match="Swap"):
        WarningPlan(5, min_gap=9, max_gap=3).generate_warnings()


@pytest.mark.parametrize(
    ("condition", "operations", "expected_bits"),
    [
        ("segment", "ab", "1100"),
        ("abnormal", "xaxbca", "1110"),
        ("special", "ca", "1001"),
        ("special", "aa", "1010"),
    ],
)
def test_completed_steps_depend_on_the_condition(condition, operations, expected_bits):
    trial = ActiveTrial("task", "Task", condition, "abac", operations=list(operations))
    assert trial.completed_mask == [bit == "1" for bit in expected_bits]


@pytest.mark.parametrize(
    ("condition", "operations", "end", "expected"),
    [
        ("segment", "abc", "done", ""),
        ("segment", "ab", "timeout", ""),
        ("segment", "axbc", "done", "off condition"),
        ("segment", "bac", "timeout", "off condition"),
        ("abnormal", "axbc", "done", ""),
        ("abnormal", "abc", "done", "off condition"),
        ("special", "bac", "done", ""),
        ("special", "aaxbc", "done", "off condition"),
        ("special", "", "done", "with no operation"),
    ],
)
def test_trial_is_scored_only_under_a_condition_that_it_follows(condition, operations, end, expected):
    [trial] = parse_trials(enumerate(["prompt:a b c", f"condition:{condition}", "task:t", f"task-{end}"]))
    assert classify_trial(trial, list(operations)) == expected


def test_segment_fits_one_procedure_unless_ambiguity_is_allowed():
    generator = random.Random(0)
    for _ in range(20):
        shared = "".join(generator.choices("abc", k=12))
        procedures = {"long": f"x{shared}y", "other": f"{shared}z", "inner": shared}
        counts = Counter()
        for _ in range(6):
            task, steps = draw_task("P1", "segment", None, procedures, counts, counts)
            assert [name for name, text in procedures.items() if steps in text] == [task]
            counts[task] += 1
        assert counts == {"long": 3, "other": 3}
    with pytest.raises(OperationError, match="Allow ambiguous"):
        draw_task("P1", "segment", "inner", procedures, counts, counts)
    assert draw_task("P1", "segment", "inner", procedures, counts, counts, True)[1] in shared
