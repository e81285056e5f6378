import json
from dataclasses import replace

import numpy as np
import pytest

from pilotd.core.errors import InputError
from pilotd.models.archive import pack_tree
from pilotd.study.evaluation.cross_validation import EvaluationSettings
from pilotd.study.evaluation.presentation import describe_report
from pilotd.study.methods.bilstm import (
    BilstmSettings,
    LabelledSequence,
    evaluate_bilstm,
    read_sequences,
    train_bilstm,
)
from pilotd.study.methods.bilstm.evaluation import describe_live_scores

EXPECTED = [
    LabelledSequence(("gear", "flaps", "trim"), "land", "Ann"),
    LabelledSequence(("power",), "climb", "Bo"),
]
# The first two differ only in their order.
PROCEDURES = {"climb": "abcd", "descend": "dcba", "land": "efgh"}
FAST_SETTINGS = BilstmSettings(units=12, learning_rate=0.02, epochs=25, block_length=4)


def read_sequence_text(tmp_path, text):
    (tmp_path / "sequences.csv").write_text(text, encoding="utf-8")
    return read_sequences(tmp_path / "sequences.csv")


@pytest.mark.parametrize(
    "text",
    [
        "participant,label,operations\nAnn,land,gear flaps  trim\nBo,climb,power\n",
        'Pilot,Intent,Sequence\nAnn,land,"gear, flaps, trim,"\nBo,climb,power\n',
        "participant,label,operations\nAnn,land,gear;flaps;trim\nBo,climb,power\n",
        "\ufeffStudy 4\r\n\r\nSubject ID;Actions;Class\r\nAnn;gear,flaps,trim;land\r\n;;\r\nBo;power;climb\r\n",
        "participant,sequence,label,operation\nAnn,1,land,gear\nBo,1,climb,power\nann.,1,Land,flaps\nAnn,1,land,trim\n",
        "pilot;trial;label;action;Time (s)\nAnn;1;land;trim;10,5\nAnn;1;land;gear;2\n"
        "Ann;1;land;flaps;9,5\nBo;2;climb;power;0\n",
        "pilot,run,label,event,start\nAnn,a,land,trim,2024-05-02 00:00:01\nAnn,a,land,gear,2024-05-01 23:59:58\n"
        "Ann,a,land,flaps,2024-05-01 23:59:59\nBo,b,climb,power,2024-05-03 10:00:00\n",
    ],
)
def test_row_per_sequence_and_row_per_operation_tables_are_read(tmp_path, text):
    assert read_sequence_text(tmp_path, text) == EXPECTED


def test_names_may_contain_spaces_when_punctuation_separates_them(tmp_path):
    examples = read_sequence_text(
        tmp_path, "participant,label,operations\nAnn,land,gear down; trim\nBo,climb,gear up\n"
    )
    assert [example.operations for example in examples] == [("gear down", "trim"), ("gear up",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant,lable,operations\nAnn,land,a b\n", "line 1: there is no 'label'.*'lable'"),
        ("participant,label,operation\nAnn,land,a\n", "line 1: there is no 'sequence'"),
        ("participant,sequence,label,opration\nAnn,1,land,a\n", "line 1: there is no 'operation'"),
        ("pilot,subject,label,operations\nAnn,1,land,a\n", "line 1: both"),
        ("participant,label,operations\n", "no rows"),
        ("participant,label,operations\nAnn,land,a\nBo,,a\n", "line 3: the label"),
        ("participant,label,operations\nAnn,land,a\nBo,land,;\n", "line 3: there are no operations"),
        ("participant,label,operations\nAnn,land,a,b\n", "line 2"),
        ("participant,label,operations,,\nAnn,land,a,b,c\n", "line 2: the operations fill"),
        ("participant,sequence,label,operation\nAnn,1,land,a\nAnn,1,climb,b\n", "line 3: .* on line 2"),
        ("participant,sequence,label,operation,time\nAnn,1,land,a,1\nAnn,1,land,b,soon\n", "line 3: 'soon'"),
    ],
)
def test_error_names_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_sequence_text(tmp_path, text)


@pytest.fixture(scope="module")
def examples():
    return [
        LabelledSequence(tuple(steps[:skipped] + steps[skipped + 1 :]), label, f"P{participant}")
        for participant in range(6)
        for label, steps in PROCEDURES.items()
        for skipped in (1, 2, 4)
    ]


@pytest.fixture(scope="module")
def network(examples):
    return train_bilstm(examples, settings=FAST_SETTINGS)


def test_network_learns_order_and_classifies_prefixes_and_noisy_sequences(network):
    for label, steps in PROCEDURES.items():
        assert network.predict_sequence(steps)[0] == label
        for sequence in (steps[:1], steps[:2] + "?" + steps[2:]):
            assert network.labels[network.predict_sequence(sequence)[1].argmax()] == label


def test_stream_network_tracks_a_change_of_intent(network):
    stream = "abcd" + "efgh" + "dcba"
    predicted = [network.predict_last_step(stream[:end])[0] for end in (3, 4, 7, 8, 11, 12)]
    assert predicted == ["climb", "climb", "land", "land", "descend", "descend"]


def test_training_without_augmentation_learns_full_sequences(examples):
    plain = train_bilstm(examples, settings=replace(FAST_SETTINGS, augment=False))
    assert [plain.predict_sequence(steps)[0] for steps in PROCEDURES.values()] == list(PROCEDURES)


def test_random_sequences_are_mostly_unknown(network):
    sequences = np.random.default_rng(0).choice(list("abcdefgh"), (200, 4)).tolist()
    assert np.mean([label is None for label, _ in network.predict_sequences(sequences)]) > 0.7


def test_seed_determines_the_network_and_progress_sums_to_one(examples, network):
    fractions = []
    assert pack_tree(
        train_bilstm(examples, settings=FAST_SETTINGS, progress=fractions.append).to_tree()
    ) == pack_tree(network.to_tree())
    assert sum(fractions) == pytest.approx(1)
    other = train_bilstm(examples, seed=1, settings=FAST_SETTINGS)
    assert not np.array_equal(other.sequence_weights["output"], network.sequence_weights["output"])


def test_thresholds_are_validated_on_held_out_participants_or_sequences(examples, network):
    validation = network.training["validation"]
    assert validation["sequences"] == 9 * validation["participants"] < len(examples)
    assert not any(repr(example.participant) in repr(network.training) for example in examples)
    single_participant = train_bilstm(
        [replace(example, participant="Ann") for example in examples], settings=FAST_SETTINGS
    )
    assert single_participant.training["validation"]["held_out"] == "groups of sequences"
    assert single_participant.sequence_threshold > 1 / 3


def test_report_compares_candidates_and_is_printable(examples):
    fractions = []
    evaluation = EvaluationSettings(fold_count=2, progress=fractions.append)
    report = json.loads(json.dumps(evaluate_bilstm(examples, evaluation, FAST_SETTINGS)))
    live = report["live"]["contenders"]
    assert sum(fractions) == pytest.approx(1)
    assert report["models"]["bilstm"]["macro_f1"] == 1
    assert report["models"]["bilstm"]["against"]["majority"]["beats"]
    assert report["baselines"]["shuffled labels"]["accuracy"] < 0.8
    assert live["bilstm"]["stream"]["accuracy"] > 0.9 > 0.5 > live["majority"]["stream"]["accuracy"]
    assert "holding out 6 participants" in next(describe_report(report))
    assert any(line.startswith("naive Bayes") for line in describe_live_scores(report))


def test_participant_specific_operations_score_at_chance():
    private = [
        LabelledSequence((f"{label}{participant}",) * 2, label, participant)
        for participant in "1234"
        for label in PROCEDURES
    ]
    report = evaluate_bilstm(private, EvaluationSettings(fold_count=2), replace(FAST_SETTINGS, epochs=5))
    assert all(result["accuracy"] == pytest.approx(1 / 3) for result in report["models"].values())
    assert report["live"]["contenders"]["bilstm"]["whole"]["unknown"] == 1


def test_insufficient_data_is_rejected(examples):
    with pytest.raises(InputError, match="two labels"):
        train_bilstm([example for example in examples if example.label == "land"])
    with pytest.raises(InputError, match="more than one person"):
        evaluate_bilstm(EXPECTED)
