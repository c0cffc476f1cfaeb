from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgekit import load

torch = pytest.importorskip("torch")

ON_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
COLOURS = {"blue": (0, 0, 90), "green": (0, 90, 0), "red": (90, 0, 0)}
PERCEPTRON = """
from torch import nn

def build():
    print("building")
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
"""


def picture(colour, seed):
    return np.uint8(np.random.default_rng(seed).integers(0, 160, (12, 14, 3)) + COLOURS[colour])


def save_folders(root, colours=COLOURS, count=10):
    for colour in colours:
        Path(root, colour).mkdir(parents=True)
        for seed in range(count):
            Image.fromarray(picture(colour, seed)).save(Path(root, colour, f"{seed}.png"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_A_GPU)])
def test_from_folders_to_a_sparse_bundle_that_names_its_classes(edgekit, device):
    save_folders("photos")
    command = "train", "classifier", "--data", "photos", "-o", "net.edgekit", "--device", device, "--json"
    small = "--model", "resnet8", "--size", 8, "--batch-size", 8, "--steps", 60
    result = edgekit(*command, *small, "--method", "fst", "--qat").json
    assert (result["held_out"], result["top1"]["trained"]) == (3, 100)
    assert list(result["dense_layers"]) == ["conv1"]
    for path in ("net.edgekit", "net.onnx"):
        with load(path, "onnxruntime") as engine:
            for colour in COLOURS:
                scores = engine(engine.preprocess(picture(colour, 99), order="rgb"))
                assert engine.manifest.class_names[scores.argmax()] == colour
    layers = load("net.edgekit", "onnxruntime").manifest.layers
    assert [layer.name for layer in layers if layer.sparsity == "2:4"] == result["sparse_layers"]


def test_a_dense_model_is_pruned_and_won_back_and_the_command_resumes(edgekit):
    Path("model.py").write_text(PERCEPTRON)
    x = np.random.default_rng(0).standard_normal((2000, 8), np.float32)
    np.savez("data.npz", x=x, labels=x[:, :3].argmax(1))
    command = (
        "train",
        "classifier",
        "--data",
        "data.npz",
        "--model",
        "model.py:build",
        "--steps",
        100,
        "--json",
    )
    dense = edgekit(*command, "-o", "dense.onnx", "--method", "dense").json
    tuning = *command, "-o", "sparse.onnx", "--weights", dense["weights"], "--learning-rate", 0.003
    tuned = edgekit(*tuning).json
    assert tuned["top1"]["before"] == dense["top1"]["trained"] > 90
    assert (tuned["top1"]["trained"] > 90, tuned["sparse_layers"]) == (True, ["0", "2"])

    weights = Path(tuned["weights"]).read_bytes()
    assert edgekit(*tuning).json["resumed_from"] == 100
    assert Path(tuned["weights"]).read_bytes() == weights
    assert "quantise was False and is now True" in edgekit(*tuning, "--qat").error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "absent"], "not a folder of pictures or an .npz"),
        (["--data", "photos/red"], "has no class"),
        (["--data", "reds"], "has one class"),
        (["--data", "unlabelled.npz"], "class numbers from 0 up in 'labels'"),
        (["--data", "planes.npz"], "expected uint8 RGB pictures"),
        (["--data", "rows.npz"], "does not run on inputs of the shape [2, 5]"),
        (["--data", "rows.npz", "--size", 8], "leave out the picture options"),
        (["--data", "rows.npz", "--data", "photos"], "mixes pictures"),
        (["--data", "photos", "--val", "rows.npz"], "has no class '0'"),
        (["--data", "photos", "--model", "vgg"], "expected timm:NAME"),
        (["--data", "photos", "--classes", 2], "the data has 3"),
        (["--data", "photos", "--weights", "absent.pt"], "does not exist"),
        (["--data", "photos", "--learning-rate", 0], "above 0"),
        (["--data", "photos", "-o", "mine.onnx"], "would replace mine.safetensors"),
    ],
)
def test_mistakes_are_found_before_training(edgekit, options, message):
    save_folders("photos", count=1)
    save_folders("reds", ["red"], 2)
    Path("mine.safetensors").touch()
    np.savez("unlabelled.npz", np.zeros((4, 5)))
    np.savez("planes.npz", np.zeros((4, 3, 8, 8), np.uint8), labels=np.arange(4))
    np.savez("rows.npz", np.zeros((4, 5)), labels=np.arange(4))
    assert message in edgekit("train", "classifier", *options).error
