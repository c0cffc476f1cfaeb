"""The least graph for each fault that the long runs have found."""

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import BackendError, ModelError
from edgekit.bundle.plain import bundle_of
from edgekit.runtime import open_engine
from tests.runtime.cpu.networks import Network, needs_kernels
from tests.support.graphs import run_unoptimised

pytestmark = needs_kernels
on_both_backends = pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])


def run(model, net, backend="cpu"):
    with open_engine(bundle_of(model), backend, 1) as engine:
        return engine.run(net.feed)


def agrees(net, outputs, backend):
    model = net.model(dict.fromkeys(outputs))
    results = run(model, net, backend)
    for name, expected in run_unoptimised(model, net.feed).items():
        np.testing.assert_array_equal(results[name], expected, strict=True)


def test_a_float_output_that_is_called_uint8_is_not_written():
    net = Network()
    with pytest.raises(BackendError):
        run(net.model({net.exact_conv(1, 16, 32, 32): [1, 16, 32, 32]}, "uint8"), net)


def test_offsets_that_32_bits_cannot_hold_are_refused():
    net = Network()
    value = net.conv(net.codes(1, 16, 4, 4), 16, 16, dilations=[2**26, 1], pads=[2**26, 1] * 2)
    with pytest.raises(BackendError, match="the kernels address 1024"):
        run(net.finish(value), net)


def test_a_last_window_that_starts_in_the_padding_is_not_counted(tmp_path):
    net = Network()
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    pooled = net.node("MaxPool", net.exact_conv(1, 16, 5, 5), **window)
    joined = net.node("Concat", pooled, net.node("Sign", pooled), axis=1)
    agrees(net, [joined], "cpu")
    report = edgekit.export_model(net.model({joined: [None] * 4}), tmp_path / "net.edgekit")
    with edgekit.load(report.path) as engine:
        assert engine.outputs[0].usual_shape == engine(*net.feed.values()).shape == (1, 32, 3, 3)


def test_output_padding_does_not_widen_what_is_to_stay_the_same():
    net = Network()
    window = {"strides": [2, 2], "output_padding": [1, 1], "auto_pad": "SAME_UPPER"}
    value = net.node("ConvTranspose", net.codes(1, 1, 3, 3), np.ones((1, 1, 3, 3), np.float32), **window)
    agrees(net, [net.node("Conv", value, np.ones((1, 1, 1, 1), np.float32))], "cpu")


@on_both_backends
def test_an_output_is_not_quantised_for_a_later_reader(backend):
    net = Network()
    value = net.node("Floor", net.node("Mul", net.floats(4, 8), np.float32(500)))
    agrees(net, [value, net.q(net.node("Transpose", value, perm=[1, 0]))], backend)


@on_both_backends
def test_a_clip_whose_limits_cross_gives_the_upper_one(backend):
    net = Network()
    agrees(net, [net.q(net.q(net.node("Clip", net.codes(2, 8), *np.float32([2, -1])), 1 / 8))], backend)


@on_both_backends
def test_nodes_may_be_out_of_order_and_a_weight_may_be_an_output(backend):
    net = Network()
    value = net.exact_conv(1, 16, 2, 2)
    net._nodes.reverse()
    agrees(net, [value, net._weight(np.float32([1, 2]))], backend)


@pytest.mark.parametrize("scale", [1e-45, 1e-30, 3e38])
def test_a_wild_scale_gives_what_the_graph_says(scale):
    net = Network()
    agrees(net, [net.q(net.node("Relu", net.exact_conv(1, 16, 2, 2)), scale)], "cpu")


@on_both_backends
@pytest.mark.parametrize(
    "spoil",
    [
        lambda graph: graph.node[-1].input.append("absent"),
        lambda graph: graph.node[-1].input.pop(),
        lambda graph: graph.node[-1].attribute.append(onnx.helper.make_attribute("axis", "x")),
        lambda graph: graph.node[0].input.__setitem__(0, graph.node[-1].output[0]),
        lambda graph: graph.initializer[-1].dims.append(7),
        lambda graph: graph.node.append(onnx.helper.make_node("Split", ["x0"], ["a", "b"], num_outputs=1)),
    ],
    ids=["unknown value", "missing input", "wrong attribute", "cycle", "short tensor", "miscounted outputs"],
)
def test_a_malformed_graph_gets_one_error(spoil, backend):
    net = Network()
    model = net.finish(net.node("Mul", net.exact_conv(2, 16, 2, 2), np.float32(2)))
    spoil(model.graph)
    with pytest.raises((BackendError, ModelError)):
        run(model, net, backend)


def test_export_keeps_an_epsilon(tmp_path):
    net = Network()
    x = net.floats(1, 4)
    result = net.node("Div", x, net.node("Add", net.node("ReduceL2", x), np.float32(1e-12)))
    with edgekit.load(edgekit.export_model(net.finish(result), tmp_path / "net.edgekit").path) as engine:
        np.testing.assert_array_equal(engine(np.zeros((1, 4), np.float32)), 0)


def test_a_large_array_between_small_inputs_and_outputs_has_memory():
    net = Network()
    wide = net.node("MatMul", net.floats(1, 4, 4, 4), np.ones((4, 512), np.float32))
    pooled = net.node("MaxPool", wide, kernel_shape=[4, 64], strides=[4, 64])
    with open_engine(bundle_of(model := net.finish(pooled)), "cpu", 1) as engine:
        expected = run_unoptimised(model, net.feed)[pooled]
        np.testing.assert_allclose(engine(*net.feed.values()), expected, atol=1e-5)


@on_both_backends
def test_an_empty_image_does_not_reach_the_instance_norm(backend):
    net = Network()
    value = net.node("InstanceNormalization", net.floats(1, 2, 0), net.normal(2), net.normal(2))
    with pytest.raises(BackendError, match="empty"):
        run(net.model({value: None}), net, backend)


def test_an_output_without_a_name_is_refused():
    net = Network()
    with pytest.raises(ModelError, match="no name"):
        run(net.model({net.exact_conv(1, 4, 2, 2): None, "": None}), net)
