from collections import namedtuple

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn.utils import prune

import edgekit
from edgekit import ModelError
from edgekit.export.frontends.timm_models import stated_class_names, stated_preprocessing
from tests.export import networks


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.edgekit"


def test_a_module_is_exported_in_eval_mode_with_a_free_batch_and_left_unchanged(path):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 8, 3)]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    report = edgekit.export_model(module, path, calib=networks.pictures(64), sparse24=True)
    assert module.training
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())
    assert [layer.name for layer in report.layers] == ["0", "4", "7"]
    x = networks.pictures(5, seed=1)
    with edgekit.load(path) as engine:
        assert networks.relative_error(module.eval()(torch.tensor(x)).detach().numpy(), engine(x)) < 0.1


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (lambda a, b: {"linear": a, "depth": b}, ["linear", "depth"]),
        (namedtuple("Result", "mask depth"), ["mask", "depth"]),
        (lambda a, b: {"x": a, "depth": b}, ["output_0", "output_1"]),
    ],
)
def test_outputs_keep_their_keys_unless_an_input_has_one(path, pack, names):
    class Heads(nn.Linear):
        def forward(self, x):
            return pack(super().forward(x).relu(), 2 * x)

    x = np.ones((1, 4), np.float32)
    edgekit.export_model(Heads(4, 3), path, example_inputs=x)
    with edgekit.load(path, "onnxruntime") as engine:
        outputs = engine.run({"x": x})
    assert list(outputs) == names
    np.testing.assert_array_equal(outputs[names[1]], 2 * x)


class OneAtATime(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, seen, state):
        state = torch.tanh(self.linear(seen.view(8)) + state)
        return state.sum(dim=1), state


def test_a_module_with_a_fixed_batch_several_inputs_and_pruning_hooks(path):
    module, inputs = OneAtATime(), (torch.randn(1, 8), torch.randn(1, 8))
    prune.custom_from_mask(module.linear, "weight", torch.tensor([1, 0, 1, 0]).repeat(8, 2))
    report = edgekit.export_model(module, path, example_inputs=inputs, sparse24=True)
    assert report.sparse_share == 1
    with edgekit.load(path) as engine:
        assert [(spec.name, spec.shape) for spec in engine.inputs] == [("seen", (1, 8)), ("state", (1, 8))]
        for expected, actual in zip(module(*inputs), engine(*(x.numpy() for x in inputs)), strict=True):
            np.testing.assert_allclose(actual, expected.detach(), atol=0.01)


def test_timm_preprocessing_and_classes_come_from_the_model():
    module = timm.create_model("resnet18.a1_in1k")
    steps, config = stated_preprocessing(module), timm.data.resolve_model_data_config(module)
    assert (steps.mean, steps.crop_fraction, steps.shape[1:]) == (
        config["mean"],
        config["crop_pct"],
        config["input_size"],
    )
    assert stated_class_names(module)[281] == "tabby"
    module.reset_classifier(5)
    assert stated_class_names(module) == ()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(4, 4), {}, "example_inputs or --shape"),
        (nn.Linear(4, 4), {"example_inputs": torch.zeros(1, 5)}, r"does not run on float32 \[1, 5\]"),
        (nn.Linear(4, 4), {"example_inputs": (1, 4)}, "an array or a tensor"),
        (nn.Linear(4, 4).state_dict(), {}, "give a torch.nn.Module"),
        ("timm:no_such_model", {}, "check the name"),
    ],
)
def test_mistakes_name_their_cure(path, model, options, message):
    with pytest.raises(ModelError, match=message):
        edgekit.export_model(model, path, **options)


class Gaussian(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_spread = nn.Linear(8, 2), nn.Parameter(torch.ones(2))

    def forward(self, seen):
        return self.mean(seen), self.log_spread.expand(seen.shape[0], 2)


def test_a_module_may_return_a_parameter(path):
    edgekit.export_model(Gaussian(), path, example_inputs=torch.zeros(1, 8))
    with edgekit.load(path) as engine:
        np.testing.assert_array_equal(engine(np.zeros((3, 8), np.float32))[1], np.ones((3, 2)))
