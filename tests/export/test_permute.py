"""Reordering channels must change no output, and must help 2:4."""

import itertools

import numpy as np
import pytest

import edgekit
from edgekit.data import open_dataset
from edgekit.export.permute import permute
from edgekit.export.solver.grouping import best_order
from edgekit.export.sources import Request, load_source
from edgekit.graph.io import serialize
from edgekit.graph.layers import weight_layers
from tests.export import networks
from tests.support.graphs import run_unoptimised

PICTURE = {"x": ["n", 3, 16, 16]}


def between_layers(middle, channels=16):
    net = networks.Net()
    x = middle(net, net.node("Relu", net.conv("x", "first", 3, 16)))
    return net.model(PICTURE, {net.conv(x, "last", channels, 8): ["n", 8, "h", "w"]})


def excite(net, x):
    gate = net.conv(net.node("GlobalAveragePool", x), "squeeze", 16, 16, size=1)
    return net.node("Mul", x, net.node("Sigmoid", gate))


def channels_last(net, x):
    x = net.node("LayerNormalization", net.node("Transpose", x, perm=[0, 2, 3, 1]), net.normal(16))
    return net.node("Transpose", x, perm=[0, 3, 1, 2])


def batch_norm(net, x):
    return net.node("BatchNormalization", x, *net.normal(3, 16), np.abs(net.normal(16)) + 1)


def shuffle(net, x):
    x = net.node("Transpose", net.node("Reshape", x, np.array([-1, 2, 8, 16, 16])), perm=[0, 2, 1, 3, 4])
    return net.node("Reshape", x, np.array([-1, 16, 16, 16]))


def pinned_by_a_later_use(net, x):
    other = net.conv(x, "other", 16, 16)
    return net.node("Concat", net.node("Add", x, other), net.node("Softmax", other, axis=1), axis=1)


def class_token():
    net = networks.Net()
    x = net.node("Reshape", net.conv("x", "first", 3, 16), np.array([0, 16, 256]))
    batch = net.node("Concat", net.node("Shape", "x", end=1), np.array([1, 1]), axis=0)
    token = net.node("Expand", net.normal(1, 1, 16), batch)
    x = net.node("Concat", token, net.node("Transpose", x, perm=[0, 2, 1]), axis=1)
    x = net.node("Add", x, net.normal(1, 257, 16))
    x = net.node("Add", x, net.node("MatMul", net.node("Gelu", x), net.weight(16, 16, fan_in=16)))
    return net.model(PICTURE, {net.gemm(net.node("Gather", x, np.array(0), axis=1), "last", 16, 4): ["n", 4]})


FREE = {
    "depthwise": between_layers(lambda net, x: net.conv(x, "depthwise", 16, 16, group=16)),
    "residual": between_layers(lambda net, x: net.node("Add", x, net.conv(x, "branch", 16, 16))),
    "concat": between_layers(
        lambda net, x: net.node("Concat", x, "x", net.conv(x, "b", 16, 9), x, axis=1), 44
    ),
    "prelu": between_layers(lambda net, x: net.node("PRelu", x, net.normal(16, 1, 1))),
    "along the width": between_layers(lambda net, x: net.node("Mul", x, net.normal(16))),
    "resize": between_layers(lambda net, x: net.node("Resize", x, "", np.float32([1, 1, 2, 2]))),
    "excite": between_layers(excite),
    "channels last": between_layers(channels_last),
    "batch norm": between_layers(batch_norm),
    "class token": class_token(),
}
PINNED = {
    "grouped": between_layers(lambda net, x: net.conv(x, "grouped", 16, 16, group=2)),
    "shuffle": between_layers(shuffle),
    "pixel shuffle": between_layers(lambda net, x: net.node("DepthToSpace", x, blocksize=2), 4),
    "slice": between_layers(lambda net, x: net.node("Slice", x, *np.array([[0], [8], [1]])), 8),
    "crossed axes": between_layers(
        lambda net, x: net.node("Add", x, net.node("Transpose", x, perm=[0, 3, 2, 1]))
    ),
    "later use": between_layers(pinned_by_a_later_use, 32),
}


@pytest.mark.parametrize("target", ["any", "cpu"])
@pytest.mark.parametrize("name", [*FREE, *PINNED])
def test_outputs_are_kept_and_only_free_channels_move(name, target):
    model, x = (FREE | PINNED)[name], networks.pictures(4)
    source = load_source(Request(model))
    moved = permute(source.model, open_dataset(x, source.inputs), target)
    (expected,) = run_unoptimised(model, {"x": x}).values()
    (actual,) = run_unoptimised(serialize(moved), {"x": x}).values()
    assert networks.relative_error(expected, actual) < 1e-5
    before, after = (weight_layers(version.graph)[0].weight for version in (source.model, moved))
    assert np.array_equal(before, after) == (name in PINNED)


def kept(scores):
    return np.sort(scores.reshape(-1, 4))[:, 2:].sum()


def test_the_order_comes_near_the_best_of_all_orders():
    scores = np.random.default_rng(0).standard_normal((6, 8)) ** 2
    splits = [[*half, *sorted({*range(8)} - {*half})] for half in itertools.combinations(range(8), 4)]
    order = best_order(scores.T)
    assert sorted(order) == list(range(8))
    assert kept(scores[:, order]) >= np.quantile([kept(scores[:, split]) for split in splits], 0.95)


def test_rows_that_want_the_same_mask_are_paired():
    random = np.random.default_rng(0)
    rows = (random.standard_normal((8, 64)) ** 2).repeat(2, axis=0)[random.permutation(16)]
    ordered = rows[best_order(np.empty((16, 0)), rows)]
    assert kept(ordered[0::2] + ordered[1::2]) > 0.97 * kept(rows) > kept(rows[0::2] + rows[1::2])


def test_a_layer_whose_strong_channels_are_neighbours_is_pruned_almost_for_nothing(tmp_path):
    net, strength = networks.Net(), np.float32([1] * 8 + [0.01] * 8)
    hidden = net.node("Relu", net.conv("x", "first", 3, 16))
    model = net.model(
        PICTURE, {net.conv(hidden, "last", 16, 8, gain=strength[:, None, None]): ["n", 8, 16, 16]}
    )
    x = np.random.default_rng(0).standard_normal((40, 3, 16, 16), np.float32)
    path = tmp_path / "m.edgekit"
    edgekit.export_model(model, path, calib=x[:32], sparse24=True, precision="fp32")
    expected, actual = (
        next(iter(run_unoptimised(version, {"x": x[32:]}).values()))
        for version in (model, networks.stored_graph(path))
    )
    assert networks.relative_error(expected, actual) < 0.02


def test_the_groups_of_a_source_that_is_already_sparse_are_not_broken_up():
    mask = np.tile(np.float32([1, 1, 0, 0]), 4)[:, None, None]
    model = between_layers(lambda net, x: net.node("Add", x, net.conv(x, "sparse", 16, 16, gain=mask)))
    source = load_source(Request(model))
    moved = permute(source.model, open_dataset(networks.pictures(4), source.inputs), "any")
    assert weight_layers(moved.graph)[1].sparsity == "paired"
