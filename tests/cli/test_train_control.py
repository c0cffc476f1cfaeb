import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

pytest.importorskip("gymnasium")
pytest.importorskip("mujoco")

from tests.support.policies import balancer, graph_of, linear_controller
from tests.support.worlds import PENDULUM, TOY
from tests.test_imports import imported_by

PAGE = Path(__file__).parents[2] / "docs/robust-control.md"
SMALL_GRID = ("--set", "cells=2", "--set", "episodes=2")


def test_from_training_to_a_heat_map_and_the_manuals_example(edgekit):
    train = ("train", "control", "--data", "InvertedDoublePendulum-v5", "--steps", 40, "--json")
    trained = edgekit(*train).json
    assert (trained["bundle"], trained["resumed_from"]) == ("policy.edgekit", 0)
    assert edgekit(*train).json == trained | {"resumed_from": 40}

    evaluate = ("eval", "policy.edgekit", "InvertedDoublePendulum-v5", *SMALL_GRID, "--set", "mass=2")
    scores = edgekit(*evaluate, "--draw", "grid.png", "--json").json
    assert (scores["masses"], scores["frictions"], scores["friction_of"]) == ([2], [0, 10], "joints")
    assert (scores["grid_return"], scores["solved_percent"]) == (pytest.approx(np.mean(scores["returns"])), 0)
    assert "Mass times 2" in edgekit(*evaluate).out
    with Image.open("grid.png") as picture:
        assert picture.format == "PNG"

    np.save("seen.npy", np.zeros((3, 9)))
    assert edgekit("run", "policy.edgekit", "seen.npy", "-o", "a.npz", "--json").json["shapes"] == {
        "action": [3, 1]
    }
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert "torch" not in imported_by(example)


def test_a_policy_stays_fp32_unless_asked_and_is_then_judged_in_closed_loop(edgekit):
    onnx.save(graph_of(linear_controller([-0.01, 0.0], 10, 14, mean=[500.0, 7])), "toy.onnx")
    export = ("export", "toy.onnx", "--json", "--calib")
    assert {layer["precision"] for layer in edgekit(*export, TOY).json["layers"]} == {"fp32"}
    accuracy = edgekit(*export, TOY, "--precision", "int8", "--max-drop", 10).json["accuracy"]
    assert (accuracy["metric"], accuracy["samples"]) == ("return (% of the source's)", 200)
    before, after = (edgekit("eval", name, TOY, "--json").json for name in ("toy.onnx", "toy.edgekit"))
    assert (before["masses"], before["solved_percent"]) == ([1], None)
    assert after["nominal_return"] == pytest.approx(before["nominal_return"], rel=0.1)

    np.save("seen.npy", np.random.default_rng(0).normal([500, 7], [50, 0], (64, 2)))
    recorded = edgekit(*export, "seen.npy", "--precision", "int8").json
    assert list(recorded["accuracy"]["output_errors"]) == ["action"]
    assert "held to --max-error" in " ".join(recorded["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--data", "Nowhere-v0"), "cannot make the Gymnasium environment"),
        (("--data", "CartPole-v1"), "continuous actions"),
        (("--data", TOY, "--epsilon", "nan"), "--epsilon is nan"),
        (("--data", TOY, "--preset", "huge"), "choose from reference, edge"),
        (("--data", TOY, "--steps", 1), "at least two steps"),
    ],
)
def test_wrong_training_is_refused_and_writes_nothing(edgekit, tmp_path, arguments, message):
    assert message in edgekit("train", "control", *arguments).error
    assert not list(tmp_path.iterdir())


def test_wrong_evaluation_is_refused(edgekit, monkeypatch):
    onnx.save(graph_of(balancer()), "policy.onnx")
    assert "name its own environment" in edgekit("eval", "policy.onnx", TOY).error
    for option in ("mass=0:1", "friction=-1", "mass=nan", "mass=1:2:3", "friction_of=air", "episodes=1"):
        assert (
            f"--set {option.split('=')[0]}" in edgekit("eval", "policy.onnx", PENDULUM, "--set", option).error
        )
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    assert '".[control]"' in edgekit("eval", "policy.onnx", PENDULUM).error
