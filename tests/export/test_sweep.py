import numpy as np
import pytest

from edgekit.bundle.plain import tensor_specs
from edgekit.data import open_dataset
from edgekit.export.assembly import Draft
from edgekit.export.solver import Form
from edgekit.export.sweep import FULL, sweep
from edgekit.graph.io import read_model
from tests.export import networks

INT8 = Form("int8", "dense")


def solved_gain(samples):
    """How much larger the solved weights are than the source's, for inputs that clip at 4."""
    net = networks.Net()
    source = net.model({"x": ["batch", 16]}, {net.gemm("x", "layer", 16, 8): ["batch", 8]})
    model, data = read_model(source.SerializeToString()), open_dataset(samples, tensor_specs(source)[0])
    draft = Draft(model, ["layer"], {"x": 4 / 127})
    original = draft.units["layer"].layer.matrix
    ((_, solved),) = sweep(model, data, {"layer": [INT8]}, {"layer": 1}, FULL, draft, {"layer": INT8})
    return np.linalg.norm(solved[INT8].real) / np.linalg.norm(original)


def test_one_sample_far_past_the_range_does_not_bend_the_fit():
    samples = np.random.default_rng(0).standard_normal((200, 16), np.float32)
    samples[7] *= 1000
    assert solved_gain(samples) == pytest.approx(1, abs=0.02)


def test_clipping_of_most_samples_is_made_up_for():
    assert solved_gain(20 * np.random.default_rng(0).standard_normal((200, 16), np.float32)) > 3
