"""The rules of a dialogue, worked by hand on a model whose beliefs are a table."""

import json

import numpy as np
import onnx
import pytest

from edgekit.bundle.manifest import StatedTask
from edgekit.bundle.plain import TASK_KEY
from edgekit.errors import DataError, InputError, ModelError
from edgekit.tasks.diagnosis import Diagnoser
from edgekit.tasks.diagnosis.cases import Case, read_cases
from edgekit.tasks.diagnosis.dialogue import Limits
from edgekit.tasks.diagnosis.simulation import simulate
from edgekit.tasks.diagnosis.vocabulary import Vocabulary
from tests.support.graphs import GraphBuilder

WORDS = Vocabulary(diseases=("cold", "flu"), symptoms=("cough", "fever", "rash", "ache", "itch"), slots=3)
COUGH = {"cough": True}
# By the code in the second slot: the chances of each symptom and of END, and those of the diseases.
USUAL = [0.4, 0.2, 0.3, 0.05, 0.005, 0.045], [0.6, 0.4]
AFTER = {
    7: ([0.01, 0.01, 0.01, 0.01, 0.01, 0.95], [0.1, 0.9]),  # Asked about fever: yes.
    8: ([0.1, 0.1, 0.3, 0.1, 0.2, 0.2], [0.8, 0.2]),  # No.
}


def save_model(path, stated=True, gain=1.0):
    graph = GraphBuilder()
    second = graph.node("Gather", graph.input("findings", ["batch", 3], "int32"), np.int64(1), axis=1)
    for column, name in enumerate(("questions", "diseases")):
        table = np.log([AFTER.get(code, USUAL)[column] for code in range(21)], dtype=np.float32)
        graph.node("Gather", gain * table, second, name=name)
    model = graph.model({"diseases": ["batch", 2], "questions": ["batch", 6]})
    if stated:
        task = StatedTask(name="diagnosis", settings=WORDS.model_dump(mode="json"))
        onnx.helper.set_model_props(model, {TASK_KEY: task.model_dump_json()})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("table") / "table.onnx")


DIALOGUES = {
    "it skips what is known and what is unlikely": ({}, {}, ["rash", "fever", "ache"], "cold"),
    "it stops when it is sure of the end": ({"fever": True, "ache": True}, {}, ["rash", "fever"], "flu"),
    "a denial is a finding": ({"fever": False}, {}, ["rash", "fever", "itch", "ache"], "cold"),
    "it stops with its slots full": ({"fever": False, "itch": True}, {}, ["rash", "fever", "itch"], "cold"),
    "turns run out across findings": ({"fever": False}, {"max_turns": 3}, ["rash", "fever", "itch"], "cold"),
    "no turns": ({"fever": True}, {"max_turns": 0}, [], "cold"),
    "a lower threshold": ({}, {"min_probability": 0.001}, ["rash", "fever", "ache", "itch"], "cold"),
    "an earlier end": ({}, {"end_probability": 0.04}, [], "cold"),
}


@pytest.mark.parametrize(("hidden", "limits", "asked", "diagnosis"), DIALOGUES.values(), ids=DIALOGUES)
def test_one_question_at_a_time_and_in_a_batch(model, hidden, limits, asked, diagnosis):
    with Diagnoser(model, **limits) as diagnoser:
        inquiry = diagnoser.begin(COUGH)
        while inquiry.question:
            inquiry.answer(hidden.get(inquiry.question))
        assert (list(inquiry.answers), inquiry.diagnosis) == (asked, diagnosis)
        case = Case(disease=diagnosis, explicit=COUGH, implicit=hidden)
        outcomes = simulate(diagnoser.engine.run, WORDS, [case], Limits(**limits))
    assert (outcomes.turns.tolist(), outcomes.is_right.tolist()) == ([len(asked)], [True])


@pytest.mark.parametrize("batch", [1, 2, 64])
def test_recall_is_pooled_over_cases_and_misses_cost_turns(model, batch):
    hidden = [{"fever": True, "ache": True, "unheard of": True}, {"fever": False}, {}, {"fever": True}]
    cases = [Case(disease="flu", explicit=COUGH, implicit=each) for each in hidden]
    with Diagnoser(model) as diagnoser:
        scores = simulate(diagnoser.engine.run, WORDS, cases, batch=batch).scores()
        assert "recall" not in simulate(diagnoser.engine.run, WORDS, cases[2:3]).scores()
    assert {key: score.value for key, score in scores.items()} == {
        "accuracy": 50,
        "recall": 60,
        "turns": 2.75,
    }


def test_inquiries_are_apart_and_a_refused_answer_changes_nothing(model):
    with Diagnoser(model) as diagnoser:
        first, second = diagnoser.begin(COUGH), diagnoser.begin({})
        first.answer(None)
        with pytest.raises(InputError, match="give True, False, or None"):
            first.answer("no")
        first.answer(np.True_)
        assert list(first.probabilities.items()) == [
            ("flu", pytest.approx(0.9)),
            ("cold", pytest.approx(0.1)),
        ]
        assert (first.answers, second.question) == ({"rash": None, "fever": True}, "cough")
        with pytest.raises(InputError, match="no question left"):
            first.answer(True)


@pytest.mark.parametrize(
    ("limits", "volunteered", "message"),
    [
        ({}, {"Cough": True}, "did you mean 'cough'"),
        ({}, ["cough"], "give a dict"),
        ({}, {"cough": "no"}, "give a dict"),
        ({}, dict.fromkeys(WORDS.symptoms, True), "holds 3 findings"),
        ({"turns": 3}, COUGH, "choose from max_turns"),
        ({"min_probability": 2}, COUGH, "min_probability"),
    ],
)
def test_bad_input_is_named(model, limits, volunteered, message):
    with pytest.raises(InputError, match=message), Diagnoser(model, **limits) as diagnoser:
        diagnoser.begin(volunteered)


def test_a_foreign_or_broken_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a diagnosis model"):
        Diagnoser(save_model(tmp_path / "foreign.onnx", stated=False))
    with (
        Diagnoser(save_model(tmp_path / "nan.onnx", gain=np.nan)) as broken,
        pytest.raises(ModelError, match="NaN"),
    ):
        broken.begin(COUGH)


def test_a_silent_patient_opens_with_a_symptom_and_none_is_told_twice(tmp_path):
    cases = [
        {"explicit": {}, "implicit": {"b": False, "a": True}},
        {"explicit": {"a": True}, "implicit": {"a": False}},
    ]
    (tmp_path / "cases.json").write_text(json.dumps(cases), "utf-8-sig")
    assert read_cases(tmp_path / "cases.json", "test", labelled=False).cases == (
        Case(explicit={"b": False}, implicit={"a": True}),
        Case(explicit={"a": True}),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("disease,cough", "not a JSON file of cases"),
        ('[{"disease": "flu", "explicit": {"cough": "no"}}]', r"0\.explicit\.cough"),
        ('[{"explicit": {}}]', 'case 0 .* no "disease"'),
        ('{"test": [{"disease": "flu", "explicit": {}}]}', 'under "train"'),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "cases.json").write_text(text)
    with pytest.raises(DataError, match=message):
        read_cases(tmp_path / "cases.json", "train")
