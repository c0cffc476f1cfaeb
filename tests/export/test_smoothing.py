"""Activations with outliers, in transformers and after curved activations."""

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.calibration.ranges import magnitude_histogram, scales_from
from edgekit.data import open_dataset
from edgekit.export.equalise import equalise
from edgekit.export.sources import Request, load_source
from edgekit.graph.attention import after_attention
from edgekit.graph.io import serialize
from tests.export import networks
from tests.export.test_written_graph import Written
from tests.support.graphs import run_unoptimised

LOUD = np.float32([200] + [1] * 15)


def run(model, x):
    return next(iter(run_unoptimised(model, {"x": x}).values()))


def tokens(norm_is_shared):
    net = networks.Net()
    normed = net.node("LayerNormalization", "x", LOUD, net.normal(16, spread=0.1))
    hidden = net.node(
        "Gelu", net.node("MatMul", normed, net.weight(16, 16, fan_in=16) / LOUD[:, None] * LOUD)
    )
    y = net.node("MatMul", hidden, net.weight(16, 16, fan_in=16) / LOUD[:, None])
    y = net.node("Add", y, net.node("Div", normed, LOUD)) if norm_is_shared else y
    return net.model({"x": ["n", 6, 16]}, {y: ["n", 6, 16]}), np.random.default_rng(0).normal(
        size=(48, 6, 16)
    )


def excited():
    """A loud channel after HardSwish, read by squeeze-excite and then by a convolution."""
    net, loud = networks.Net(), LOUD.reshape(16, 1, 1, 1)
    x = net.node("HardSwish", net.conv("x", "wide", 3, 16, gain=loud))
    gate = net.conv(net.node("GlobalAveragePool", x), "squeeze", 16, 16, size=1, gain=1 / loud.swapaxes(0, 1))
    x = net.node("Mul", x, net.node("Sigmoid", gate))
    y = net.conv(x, "narrow", 16, 8, size=1, gain=1 / loud.swapaxes(0, 1))
    return net.model({"x": ["n", 3, 16, 16]}, {y: ["n", 8, 16, 16]}), networks.pictures(48)


@pytest.mark.parametrize(
    ("model", "x"), [tokens(False), tokens(True), excited()], ids=["norm", "post-norm", "excite"]
)
def test_outliers_are_smoothed_and_the_float_outputs_are_kept(model, x, tmp_path, monkeypatch):
    x, source = x.astype(np.float32), load_source(Request(model))
    smoothed = onnx.load_model_from_string(serialize(equalise(source.model, open_dataset(x, source.inputs))))
    assert networks.relative_error(run(model, x), run(smoothed, x)) < 1e-5

    def error():
        edgekit.export_model(model, tmp_path / "m.edgekit", calib=x[:32], precision="int8", max_error=9)
        return networks.relative_error(
            run(model, x[32:]), run(networks.stored_graph(tmp_path / "m.edgekit"), x[32:])
        )

    with_smoothing = error()
    monkeypatch.setattr("edgekit.export.pipeline.equalise", lambda model, _: model)
    assert with_smoothing < error() / 2


def test_a_gelu_uses_the_negative_codes_and_its_zero_stays_exact(tmp_path):
    path = tmp_path / "m.edgekit"
    edgekit.export_model(networks.token_mixer(), path, calib=networks.correlated(64, 6, 16))
    written = Written(path)
    (centre,) = written.of_type("Sub")
    (quantise,) = (node for node in written.of_type("QuantizeLinear") if node.input[0] == centre.output[0])
    code = written.constants[centre.input[1]] / written.constants[quantise.input[1]]
    assert code == pytest.approx(round(float(code)), abs=1e-3)
    assert 64 < code <= 127


def test_a_rare_large_token_is_not_clipped():
    values = np.random.default_rng(0).standard_normal(1 << 20, np.float32)
    values[0] = 9
    samples = [{"x": magnitude_histogram(values)}]
    assert 127 * scales_from(samples)["x"] < 9 <= 127 * scales_from(samples, tokens=["x"])["x"] < 9.6


def test_a_slice_of_a_feature_map_is_cut_from_codes(tmp_path):
    net = networks.Net()
    whole = net.node("Relu", net.conv("x", "stem", 3, 16))
    first, second = (net.node("Slice", whole, *np.array([[at], [at + 8], [1]])) for at in (0, 8))
    y = net.conv(net.node("Concat", first, net.conv(second, "inner", 8, 8), axis=1), "last", 16, 4)
    model = net.model({"x": ["n", 3, 16, 16]}, {y: ["n", 4, 16, 16]})
    edgekit.export_model(model, tmp_path / "m.edgekit", calib=networks.pictures(16))
    written = Written(tmp_path / "m.edgekit")
    cuts = written.of_type("Slice", "Split")
    assert cuts
    for cut in cuts:
        scale = written.constants[written.producers[cut.input[0]].input[1]]
        after = [node for node in written.of_type("QuantizeLinear") if node.input[0] in cut.output]
        assert [written.constants[node.input[1]] for node in after] == [scale] * len(cut.output)


def test_layers_before_and_after_attention_are_all_solved(tmp_path):
    net = networks.Net()
    value = net.node("MatMul", "x", net.weight(16, 16, fan_in=16), name="value")
    scores = net.node("MatMul", "x", net.node("Transpose", "x", perm=[0, 2, 1]))
    mixed = net.node(
        "MatMul", net.node("Softmax", net.node("Mul", scores, np.float32(0.1))), value, name="mix"
    )
    y = net.node(
        "Add", net.node("MatMul", mixed, net.weight(16, 16, fan_in=16), name="project"), "x", name="y"
    )
    model, x = net.model({"x": ["n", 6, 16]}, {y: ["n", 6, 16]}), networks.correlated(8, 6, 16, seed=1)
    graph = load_source(Request(model)).model.graph
    assert {node.name for node in after_attention(graph)} == {"mix", "project", "y"}
    path = tmp_path / "m.edgekit"
    assert (
        edgekit.export_model(model, path, calib=networks.correlated(64, 6, 16), sparse24=True).sparse_share
        == 1
    )
    assert networks.relative_error(run(model, x), run(networks.stored_graph(path), x)) < 0.1
