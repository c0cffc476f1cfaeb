"""Scene graphs from `edgekit train` to the Python call, on coloured squares."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("torch")

from edgekit import export_model, load
from edgekit.errors import DataError, InputError, ModelError
from edgekit.models.scenes.recipe import Recipe
from edgekit.models.scenes.training import train_scenes
from edgekit.tasks.scenes import SceneGrapher
from edgekit.tasks.scenes.task import SceneTask
from tests.support.bundles import save_bundle
from tests.support.graphs import int8_classifier
from tests.support.scene_graphs import NAMES, save_scenes, save_squares, shrink, squares

ORT = "--backend", "onnxruntime"
FRAME, ENTRY = squares(1000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    save_squares(folder / "data", range(24), "annotations_train.json")
    save_squares(folder / "data", range(100, 110), "annotations_test.json")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        train_scenes(
            folder / "data", folder / "net.onnx", Recipe("reldn", steps=60, detector_steps=150), device="cpu"
        )
        yield folder


@pytest.fixture(scope="module")
def grapher(folder):
    with SceneGrapher(load(folder / "net.onnx", "onnxruntime", threads=1), top=3) as grapher:
        yield grapher


def named(graph):
    return sorted((triplet.subject.name, triplet.predicate, triplet.object.name) for triplet in graph)


def test_it_learns_the_squares_and_the_gate_judges_by_recall(edgekit, folder):
    report = export_model(folder / "net.onnx", "net.edgekit", calib=folder / "data", max_drop=30)
    assert report.accuracy.metric == "SGDet R@50"
    assert report.accuracy.source_score > 50
    scores = edgekit("eval", "net.edgekit", folder / "data", "--json", *ORT).json
    assert scores["samples"] == 10
    assert min(scores["predcls_r20"], scores["sgcls_mr20"]) > 90
    assert scores["sgdet_r50"] > 50
    assert "SGDet" not in edgekit("eval", "net.edgekit", folder / "data", "--set", "mode=PredCls", *ORT).out


def test_without_labels_the_gate_looks_for_the_sources_own_triplets(grapher, folder):
    task, run = SceneTask(grapher.engine.manifest), grapher.engine.run
    exam = task.exam(task.samples(folder / "data/images", run).select(range(3)))
    source = [exam.attempt(run, case) for case in range(len(exam))]
    blind = [graph.best(0) for graph in source]
    assert [exam.scorer(source, judged)(range(3)) for judged in (source, blind)] == [100, 0]
    with pytest.raises(DataError, match="finds no triplets"):
        exam.scorer(blind, blind)


def test_boxes_come_back_in_the_frames_own_pixels(grapher):
    wide = np.pad(FRAME.repeat(3, 0).repeat(3, 1), [(0, 0), (0, 8), (0, 0)], "edge")
    names, boxes = [NAMES.objects[label] for label in ENTRY["labels"]], 3 * np.array(ENTRY["boxes"])
    expected = sorted((names[s], NAMES.predicates[p], names[o]) for s, p, o in ENTRY["relations"])
    for given in ({"labels": names}, {"labels": np.array(ENTRY["labels"])}, {}):
        graph = grapher(wide[..., ::-1], boxes=boxes, **given)
        assert named(graph) == expected
        np.testing.assert_allclose(graph.objects.boxes, boxes, atol=1e-3)
    found = grapher(wide, order="rgb")
    assert np.abs(found.objects.boxes[:, None] - boxes).max(2).min(0).max() < 12
    assert len(found) == 3


def test_no_boxes_give_no_triplets_and_still_a_drawing(grapher):
    graph = grapher(FRAME, boxes=[], labels=[])
    assert not list(graph)
    assert graph.draw(FRAME).height == 960


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": ["red"]}, "labels go with boxes"),
        ({"boxes": [[5, 5, 1, 9]]}, "left, top, right, bottom"),
        ({"boxes": [[0, 0, np.nan, 9]]}, "left, top, right, bottom"),
        ({"boxes": [0, 0, 9, 9]}, r"shape \[4\]"),
        ({"boxes": [[0, 0, 9, 9]] * 5}, "5 boxes and the model takes 4"),
        ({"boxes": [[0, 0, 9, 9]], "labels": ["blue"]}, "no object 'blue'"),
        ({"boxes": [[0, 0, 9, 9]], "labels": [0, 1]}, "1 boxes and 2 labels"),
        ({"picture": None}, "trained on pictures"),
    ],
)
def test_a_wrong_call_is_explained(grapher, given, message):
    with pytest.raises(InputError, match=message):
        grapher(**{"picture": FRAME} | given)


def test_another_kind_of_model_is_refused(tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier())
    with load(path, "onnxruntime") as engine, pytest.raises(ModelError, match="not a scenes model"):
        SceneGrapher(engine)


def test_run_prints_saves_and_draws(edgekit, folder):
    command = "run", folder / "net.onnx", folder / "data/images/100.png", "--set", "top=2", *ORT
    assert (
        len(re.findall(r"[:;] \w+ \d [a-z ]+ \w+ \d \(0\.\d\d\)", edgekit(*command, "--draw", "drawn").out))
        == 2
    )
    assert len(list(Path("drawn").iterdir())) == 1
    assert edgekit(*command, "--json").json["results"][0]["triplets"][0]["predicate"] in NAMES.predicates
    edgekit(*command, "-o", "out.npz")
    assert np.load("out.npz")["boxes"].shape == (2, 2, 4)


def test_the_documented_examples_run_without_torch(folder, tmp_path):
    shutil.copy(folder / "net.onnx", tmp_path)
    Image.fromarray(FRAME).save(tmp_path / "room.jpg")
    page = (Path(__file__).parents[2] / "docs/scene-graphs.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    for theirs, ours in {
        '"reldn.edgekit"': 'edgekit.load("net.onnx", "onnxruntime")',
        "cube": "red",
        '"book"': '"green"',
    }.items():
        code = code.replace(theirs, ours)
    code = f"import sys; sys.modules.update(dict.fromkeys(['torch', 'scipy'])); import edgekit\n{code}"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "graph.png").exists()


def test_boxes_alone_train_a_model_that_takes_boxes_alone(edgekit, folder, caplog):
    data = save_squares(Path("boxes"), range(24), pictures=False)
    command = "train", "rtpb", "--data", data, "-o", "net.onnx", "--steps", 40, "--json"
    trained = edgekit(*command, "--bias", "none").json
    assert "no picture of boxes/annotations.json was found" in caplog.text
    assert trained["held_out"]["predcls_r20"] > 90
    assert "sgdet_r20" not in edgekit("eval", "net.onnx", data, "--json", *ORT).json
    with SceneGrapher(load("net.onnx", "onnxruntime")) as grapher:
        assert grapher(boxes=ENTRY["boxes"], labels=ENTRY["labels"]).draw().mode == "RGB"
        with pytest.raises(InputError, match="without pictures"):
            grapher(FRAME)
    assert "bias was none and is now cb" in edgekit(*command).error
    assert "needs pictures" in edgekit("train", "sparse-rcnn", "--data", data).error
    assert "no pictures" in edgekit("eval", folder / "net.onnx", data, *ORT).error


def test_a_borrowed_detector_is_used_as_it_is(folder, tmp_path, monkeypatch):
    from safetensors.numpy import load_file

    monkeypatch.setattr("edgekit.models.scenes.training.onnx_graph", lambda network: None)
    monkeypatch.setattr("edgekit.training.outputs.Outputs.write_graph", lambda *_: None)
    lender = folder / "net.safetensors"
    trained = train_scenes(
        folder / "data", tmp_path / "net.onnx", Recipe("sparse-rcnn", steps=2), detector=lender
    )
    ours, theirs = load_file(trained.weights), load_file(lender)
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs if name.startswith("detector."))
    assert list(trained.scores) == ["SGDet"]


def test_wrong_requests_fail_before_training(edgekit, folder):
    def error(*options):
        return edgekit("train", "hlnet", "--data", folder / "data", *options).error

    assert "filter, propagation, signs" in error("--without", "siamese")
    assert "multiples of 8" in error("--size", "100x100")
    assert "--objects is 1" in error("--objects", 1)
    assert "as a scene graph model" in error("--detector", folder / "net.onnx")
    assert "other scenes" in error("--val", folder / "data/annotations_train.json")
    other = save_scenes(Path("other"), [ENTRY], names=NAMES.model_copy(update={"objects": ("a", "b")}))
    assert "other objects or predicates" in error("--val", other)
    assert "too few scenes" in edgekit("train", "hlnet", "--data", other).error
    assert edgekit("train", "hlnet", "--data", other, "--bias", "cb").status == 2
