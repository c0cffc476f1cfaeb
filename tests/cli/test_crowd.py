import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgekit import load
from edgekit.tasks.crowd import CrowdCounter
from tests.support.crowds import crowd, red_counter, save_crowds

QUICK = "--backend", "onnxruntime", "--threads", 1


@pytest.fixture
def train(edgekit, monkeypatch):
    """With a network of three layers in place of the edge preset's."""
    torch, *_ = map(pytest.importorskip, ("torch", "timm", "sklearn"))
    from edgekit.models.crowd import presets, training
    from edgekit.models.crowd.edge import EdgeNetwork
    from edgekit.models.crowd.network import CrowdNetwork

    class Small(CrowdNetwork):
        stride, channels, density, misfit = 8, 16, EdgeNetwork.density, EdgeNetwork.misfit

        def __init__(self, _):
            super().__init__()
            self.stem, self.logit = torch.nn.Conv2d(3, 16, 8, 8), torch.nn.Conv2d(16, 1, 1)
            self.head = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3, padding=1), torch.nn.ReLU())

        def features(self, image):
            return self.stem(image).relu()

    edge = presets.PRESETS["edge"]
    schedule = replace(edge.schedule, optimiser="adamw", learning_rate=0.01)
    monkeypatch.setitem(presets.PRESETS, "edge", replace(edge, network=Small, side=64, schedule=schedule))
    monkeypatch.setattr(training, "timm_module", lambda *_: None)
    save_crowds(Path("data/hall/train"), range(2, 10))
    save_crowds(Path("data/yard/train"), range(20, 60, 5))
    return lambda *options: edgekit("train", "crowd", "--data", "data", "--size", "64x96", *options)


def test_from_points_to_a_sparse_bundle_that_counts(edgekit, train, monkeypatch):
    save_crowds(Path("data/yard/test"), [15, 30, 60])
    result = train("--steps", 100, "--groups", 2, "--json").json
    assert sorted(map(sorted, map(dict.items, result["groups"]))) == [[("hall", 7)], [("yard", 7)]]

    layers = edgekit("inspect", "crowd.onnx", "--json").json["layers"]
    assert [layer["sparsity"] for layer in layers].count("2:4 paired") == 1

    options = "--sparse24", "--calib", "data", "--max-drop", 100, "-o", "crowd.edgekit"
    assert edgekit("export", "crowd.onnx", *options).status == 0
    source, bundle = (
        edgekit("eval", model, "data", "--json").json for model in ("crowd.onnx", "crowd.edgekit")
    )
    assert max(source["domains"]["yard"]["mae"], bundle["domains"]["yard"]["mae"]) < 8
    with load("crowd.edgekit") as engine:
        assert "MAE" in engine.manifest.accuracy.metric
        assert engine.manifest.sparse_share > 0.4

    with CrowdCounter("crowd.onnx") as counter:  # The held-out picture, which training counted in torch.
        error = abs(counter("data/yard/train/images/4.png").count - 40)
    assert error == pytest.approx(result["mae"]["yard"], abs=0.5)

    monkeypatch.setattr("edgekit.training.outputs.Outputs.write_graph", lambda *_: None)
    monkeypatch.setattr("edgekit.models.crowd.training.crowd_graph", lambda *_: None)
    again = train("--steps", 100, "--groups", 2, "--json").json
    assert (again["resumed_from"], again["mae"]) == (150, result["mae"])
    assert "method was inva and is now va" in train("--steps", 100, "--method", "va").error
    for method in ("va", "joint"):
        assert (
            "Held-out MAE, yard"
            in train("--steps", 2, "--dense", "--method", method, "-o", f"{method}.onnx").out
        )


def test_a_run_is_not_resumed_from_another_backbones_weights(train, monkeypatch):
    from torch.nn import Linear

    backbones = iter([Linear(2, 2), Linear(2, 3), None])
    monkeypatch.setattr("edgekit.models.crowd.training.timm_module", lambda *_: next(backbones))
    monkeypatch.setattr("edgekit.training.outputs.Outputs.write_graph", lambda *_: None)
    monkeypatch.setattr("edgekit.models.crowd.training.crowd_graph", lambda *_: None)
    Path("own.pt").touch()
    brief = "--steps", 2, "--dense", "--method", "joint"
    assert train(*brief, "--weights", "own.pt").status == 0
    assert "the digest of --weights was" in train(*brief, "--weights", "own.pt").error
    assert "and is now None" in train(*brief).error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--preset", "huge"), "choose from edge"),
        (("--size", 100), "multiple of 32"),
        (("--steps", 1), "needs two steps"),
        (("--weights", "absent.pt"), "does not exist"),
        (("--data", "absent"), "is not a folder"),
    ],
)
def test_mistakes_are_found_before_training(train, options, message):
    assert message in train(*options).error


def test_eval_and_run_by_hand(edgekit):
    red_counter("red.edgekit")
    save_crowds(Path("data/hall/test"), [3, 8], missed=2)
    save_crowds(Path("data/yard/test"), [40], (128, 192))
    scores = edgekit("eval", "red.edgekit", "data", "--set", "least_scale=1", "--json", *QUICK).json
    hall, yard = scores["domains"].values()
    assert [hall[key] for key in ("mae", "rmse", "bias", "mean_count")] == pytest.approx(
        [2, 2, -2, 7.5], 1e-4
    )
    assert yard["mae"] == pytest.approx(0, abs=1e-3)

    assert "1.png: 8.0 people" in edgekit("run", "red.edgekit", "data/hall", "--draw", "heat", *QUICK).out
    assert [Image.open(path).size for path in Path("heat").iterdir()] == [(96, 64)] * 2
    assert edgekit("run", "red.edgekit", "data/hall", "-o", "out.npz", *QUICK).status == 0
    assert np.load("out.npz")["count"] == pytest.approx([3, 8], 1e-4)


def test_run_counts_inputs_that_are_ready_for_the_model(edgekit):
    frames = [crowd(64, 96, count)[0][..., ::-1].transpose(2, 0, 1) / 255 for count in (4, 6)]
    np.save("frames.npy", np.float32(frames))
    results = edgekit("run", red_counter("red.edgekit"), "frames.npy", "--json", *QUICK).json["results"]
    assert [result["count"] for result in results] == pytest.approx([4, 6], 1e-4)


def test_a_videos_frames_are_counted_as_pictures_are(edgekit):
    cv2 = pytest.importorskip("cv2")
    video = cv2.VideoWriter("wide.avi", cv2.VideoWriter.fourcc(*"FFV1"), 10, (96, 32))
    for count in (4, 9):
        video.write(crowd(32, 96, count)[0])
    video.release()
    red_counter("red.edgekit", mean=(0, 1, 0), letterbox_fill=0)  # Every cell, even of the bars, adds 4.
    results = edgekit("run", "red.edgekit", "wide.avi", "--draw", "heat", "--json", *QUICK).json["results"]
    in_picture = 4 * (32 // 8) * (96 // 8)
    assert [result["count"] - in_picture for result in results] == pytest.approx([4, 9], abs=0.01)
    assert [Image.open(path).size for path in Path("heat").iterdir()] == [(96, 32)] * 2


def test_the_camera_loop_logs_the_count_and_draws_the_map(edgekit):
    pytest.importorskip("av")
    Image.fromarray(crowd(64, 96, 30)[0][..., ::-1]).resize((384, 256), 0).save("a.png")
    command = "fuse", "--rgb", "a.png", "--nir", "a.png", "--counter", red_counter("red.edgekit"), *QUICK
    assert edgekit(*command, "-o", "out.jsonl", "-o", "fused.png").status == 0
    assert edgekit(*command, "-o", "row.png", "--side-by-side").status == 0
    with CrowdCounter("red.edgekit") as counter:
        found = counter("fused.png")
    assert json.loads(Path("out.jsonl").read_text())["outputs"] == {
        "counter": {"count": pytest.approx(found.count, rel=1e-4)}
    }
    drawn = np.asarray(Image.open("row.png"))[40:, -384:]
    np.testing.assert_allclose(drawn, found.heat_map("fused.png", order="rgb")[40:].astype(int), atol=3)
