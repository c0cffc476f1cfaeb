"""Each way of naming a model gives an engine that agrees with the module itself."""

import sys
import types

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

import edgekit
from edgekit import ModelError
from edgekit.export.frontends.checkpoints import read_state
from edgekit.export.frontends.timm_models import timm_module

SHAPE = (1, 8)
CODE = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))

def wider():
    return nn.Sequential(nn.Linear(8, 9), nn.ReLU(), nn.Linear(9, 3))

def shorter():
    return nn.Sequential(nn.Linear(8, 8))

def needs(size):
    pass

def nothing():
    pass
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(CODE)
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))


def assert_exports_like(module, model, batch=1, **options):
    report = edgekit.export_model(model, "net.edgekit", **options)
    x = torch.randn(batch, 8)
    with edgekit.load("net.edgekit", backend="onnxruntime") as engine:
        np.testing.assert_allclose(engine(x.numpy()), module(x).detach(), atol=1e-5)
    return report


def test_a_factory_with_pruned_weights_from_a_training_checkpoint(module):
    prune.custom_from_mask(module[0], "weight", torch.tensor([1, 0, 1, 0]).repeat(8, 2))
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in module.state_dict().items()}}, "w.pt")
    report = assert_exports_like(module, "net.py:build", weights="w.pt", shapes=[SHAPE])
    assert (report.manifest.source, report.layers[0].sparsity) == ("net.py:build", "2:4 paired")


def test_asp_masks_are_applied(tmp_path):
    mask = torch.tensor([[True, False, False, True]])
    save_file({"a.b.weight": torch.ones(1, 4), "a.b.__weight_mma_mask": mask}, tmp_path / "w.safetensors")
    assert {k: v.tolist() for k, v in read_state(tmp_path / "w.safetensors").items()} == {
        "a.b.weight": [[1, 0, 0, 1]]
    }


def test_timm_takes_fine_tuned_weights_with_their_own_classes(tmp_path):
    import timm

    tuned = timm.create_model("test_resnet", num_classes=3)
    save_file(tuned.state_dict(), tmp_path / "w.safetensors")
    assert torch.equal(timm_module("test_resnet", tmp_path / "w.safetensors").fc.weight, tuned.fc.weight)


def test_an_exported_program_keeps_its_free_batch(module):
    free = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(module, (torch.randn(2, 8),), dynamic_shapes=free), "net.pt2")
    assert_exports_like(module, "net.pt2", batch=5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("is_script", [True, False])
def test_pickles_open_only_when_trusted(module, is_script):
    torch.jit.script(module).save("net.pt") if is_script else torch.save(module, "net.pt")
    with pytest.raises(ModelError, match="add --trust-pickle"):
        edgekit.export_model("net.pt", "net.edgekit")
    assert_exports_like(module, "net.pt", 3, trust_pickle=True, example_inputs=torch.zeros(SHAPE))


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(("model", "options"), [("trap.pt", {}), ("net.py:build", {"weights": "trap.pt"})])
def test_an_untrusted_pickle_runs_nothing(module, tmp_path, model, options):
    torch.save({"weight": Trap()}, "trap.pt")
    with pytest.raises(ModelError):
        edgekit.export_model(model, "net.edgekit", **options)
    assert not (tmp_path / "sprung").exists()


def test_an_ultralytics_checkpoint_is_answered_with_its_command(module, monkeypatch):
    with monkeypatch.context() as patch:
        package = types.ModuleType("ultralytics")
        package.tasks = types.ModuleType("ultralytics.tasks")
        package.tasks.Model = type("Model", (), {"__module__": "ultralytics.tasks"})
        patch.setitem(sys.modules, "ultralytics", package)
        patch.setitem(sys.modules, "ultralytics.tasks", package.tasks)
        torch.save({"model": package.tasks.Model()}, "best.pt")
    with pytest.raises(ModelError, match=r"yolo export model=best\.pt format=onnx"):
        edgekit.export_model("best.pt", "net.edgekit", trust_pickle=True)


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        ("w.pt", None, r"edgekit export model\.py:factory --weights w\.pt"),
        ("absent.pt", None, "does not exist"),
        ("net.py", None, "file.py:function"),
        ("net.py:absent", None, "it defines build, wider"),
        ("net.py:needs", None, "without arguments"),
        ("net.py:nothing", None, "returns a NoneType"),
        ("net.py:wider", "w.pt", r"another shape for 0\.weight"),
        ("net.py:shorter", "w.pt", r"also holds 2\.weight"),
        ("net.py:build", "net.py", "as plain weights"),
        ("net.onnx", "w.pt", "--weights goes with"),
    ],
)
def test_mistakes_name_their_cure(module, model, weights, message):
    torch.save(module.state_dict(), "w.pt")
    with pytest.raises(ModelError, match=message):
        edgekit.export_model(model, "net.edgekit", weights=weights, shapes=[SHAPE])


def test_a_transformers_model_brings_its_preprocessing_and_classes(module):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=8, id2label={0: "ant", 1: "bee"}, **sizes)
    source = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    source.save_pretrained("vit")
    processor.save_pretrained("vit")
    report = edgekit.export_model("hf:vit", "net.edgekit")
    frame = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    with edgekit.load("net.edgekit", backend="onnxruntime") as engine:
        expected = source(**processor(frame, return_tensors="pt")).logits.detach()
        np.testing.assert_allclose(engine(engine.preprocess(frame, order="rgb")), expected, atol=1e-5)
    assert report.manifest.class_names == ("ant", "bee")
