import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgekit import load
from edgekit.models.diagnosis.step import Step
from edgekit.models.diagnosis.training import train_diagnosis
from edgekit.tasks.diagnosis.cases import read_cases
from edgekit.tasks.diagnosis.simulation import simulate
from tests.support.patients import patients
from tests.test_imports import imported_by

PAGE = Path(__file__).parents[2] / "docs/diagnosis.md"
TRAIN = ("train", "diagnosis", "--data", "cases.json", "--steps", 30)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosis")
    (folder / "cases.json").write_text(json.dumps({"train": patients(120), "test": patients(70, seed=1)}))
    return train_diagnosis(folder / "cases.json", folder / "diagnosis.onnx", steps=30, device="cpu")


@pytest.fixture(autouse=True)
def _files(trained, tmp_path):
    shutil.copytree(trained.graph.parent, tmp_path, dirs_exist_ok=True)


def test_it_resumes_learns_to_ask_and_runs_the_manuals_example(edgekit):
    summary = edgekit(*TRAIN, "--device", "cpu", "--json").json
    assert (summary["bundle"], summary["resumed_from"]) == ("diagnosis.edgekit", 30)
    assert summary["held_out"]["samples"] == 18

    evaluate = ("eval", "diagnosis.edgekit", "cases.json", "--json")
    asking, silent = edgekit(*evaluate).json, edgekit(*evaluate, "--set", "max_turns=0").json
    assert (asking["samples"], silent["turns"], silent["recall"]) == (70, 0, 0)
    assert asking["accuracy"] > 95 > 50 > silent["accuracy"]
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert "torch" not in imported_by(example)


def test_the_sparse_engine_is_judged_by_dialogues_and_diagnoses_as_torch_does(edgekit, trained):
    report = edgekit("export", "diagnosis.onnx", "--sparse24", "--calib", "cases.json", "--json").json
    assert {(layer["precision"], layer["sparsity"]) for layer in report["layers"]} == {("int8", "2:4")}
    assert (report["accuracy"]["metric"], report["accuracy"]["samples"]) == ("diagnosis accuracy", 50)
    cases, vocabulary = read_cases("cases.json", "test").cases, trained.vocabulary
    expected = simulate(Step(trained.network, vocabulary.slots).run, vocabulary, cases)
    with load("diagnosis.edgekit") as engine:
        np.testing.assert_array_equal(simulate(engine.run, vocabulary, cases).diagnoses, expected.diagnoses)


def test_a_fixed_batch_and_arrays_serve_too(edgekit):
    np.save("findings.npy", np.random.default_rng(0).integers(40, size=(16, 14)))
    export = ("export", "diagnosis.onnx", "--shape", "4x14", "--precision", "fp16", "--json")
    assert edgekit(*export, "--calib", "findings.npy").json["accuracy"]["metric"] is None
    scores = [
        edgekit("eval", name, "cases.json", "--backend", "onnxruntime", "--json").json
        for name in ("diagnosis.onnx", "diagnosis.edgekit")
    ]
    assert scores[0]["accuracy"] == scores[1]["accuracy"]
    assert edgekit("run", "diagnosis.edgekit", "cases.json", "--json").json["calls"] == 70
    assert "questions" in edgekit("run", "diagnosis.edgekit", "findings.npy").out


def test_run_holds_dialogues_with_unlabelled_patients(edgekit):
    Path("new.json").write_text('[{"explicit": {"Cough": true}, "implicit": {"Fever": true, "Aches": true}}]')
    run = ("run", "diagnosis.onnx", "new.json", "--backend", "onnxruntime")
    (result,) = edgekit(*run, "--json").json["results"]
    assert (result["diagnosis"], result["answers"]["Fever"]) == ("Flu", True)
    assert edgekit(*run).out.startswith("new.json[0]: Flu (")
    assert edgekit(*run, "-o", "out.npz", "--json").json["shapes"] == {"probabilities": [1, 3], "turns": [1]}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            {"disease": "Gout", "explicit": {}},
            "case 0 of new.json: the model does not know the disease 'Gout'",
        ),
        ({"disease": "Flu", "explicit": {"Feever": True}}, "did you mean 'Fever'"),
    ],
)
def test_eval_names_what_the_model_does_not_know(edgekit, case, message):
    Path("new.json").write_text(json.dumps([case]))
    assert message in edgekit("eval", "diagnosis.onnx", "new.json", "--backend", "onnxruntime").error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--preset", "huge"), "choose from edge"),
        (("--preset", "edge-no-repeats"), "repeats"),
        (("--data", "absent.json"), "cannot read absent.json"),
        (("--data", "few.json"), "at least 10 cases"),
    ],
)
def test_training_refuses(edgekit, arguments, message):
    Path("few.json").write_text(json.dumps(patients(3)))
    assert message in edgekit(*TRAIN, *arguments).error
