import numpy as np
import pytest

from edgekit.graph.channels import scalable_channels
from edgekit.graph.io import read_model
from edgekit.graph.layers import sized_layers
from edgekit.graph.sparsity import sparsity_of
from tests.export import networks


def layers_of(model, shapes=None):
    return sized_layers(read_model(model.SerializeToString()), shapes)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, 1, 1, 0], [1, 0, 0, 0]], "dense"),
        ([[1, 1, 0, 0], [1, 0, 1, 0]], "2:4"),
        ([[1, 1, 0, 0], [0, 1, 0, 0]], "paired"),
        ([[1, 1, 0, 0]], "2:4"),
        ([[1, 0, 0]], "dense"),
    ],
)
def test_the_pattern_is_read_from_the_zeros(rows, expected):
    assert sparsity_of(np.array(rows)) == expected


@pytest.mark.parametrize(("axis", "is_sparse"), [(1, True), (0, False), (3, False)])
def test_only_zeros_along_the_input_channels_count(axis, is_sparse):
    net, weight = networks.Net(), np.ones((4, 4, 4, 4), np.float32)
    np.moveaxis(weight, axis, 0)[:2] = 0
    y = net.node("Conv", "x", weight)
    (layer,) = layers_of(net.model({"x": [1, 4, 8, 8]}, {y: None}))
    assert (layer.sparsity != "dense") == is_sparse
    np.testing.assert_array_equal(layer.weight_from(layer.matrix), weight)


def test_multiply_adds_follow_the_input_size():
    net = networks.Net()
    y = net.conv("x", "conv", 4, 6, group=2, strides=[2, 2])
    (layer,) = layers_of(net.model({"x": ["n", 4, "h", "w"]}, {y: None}), {"x": (1, 4, 10, 20)})
    assert layer.macs == 5 * 10 * 6 * 2 * 3 * 3


def test_residual_additions_tie_channels_together():
    found = {
        (frozenset(layer.name for layer in tied.writers), frozenset(layer.name for layer in tied.readers))
        for tied in scalable_channels(layers_of(networks.resnet()))
    }
    expected = [("stem a2", "a1 b1 shortcut"), ("a1", "a2"), ("b1", "b2"), ("b2 shortcut", "head")]
    assert found == {
        (frozenset(writers.split()), frozenset(readers.split())) for writers, readers in expected
    }


def test_a_curved_activation_cannot_be_scaled_through():
    assert scalable_channels(layers_of(networks.perceptron())) == []
