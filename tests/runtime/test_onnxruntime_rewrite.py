from collections import Counter

import numpy as np
import onnx
import pytest

from edgekit.runtime import onnxruntime_backend
from edgekit.runtime.onnxruntime_backend import OnnxRuntimeSession
from edgekit.runtime.onnxruntime_rewrite import rewrite_bytes
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier, run_unoptimised

SHAPE = [1, 32, 8, 8]
STEP = 0.02
X = np.random.default_rng(1).normal(0, 1.5, SHAPE).astype(np.float32)
ACTIVATIONS = {
    "none": lambda graph, value: value,
    "relu": lambda graph, value: graph.node("Relu", value),
    "narrow clip": lambda graph, value: graph.node("Clip", value, np.float32(0.3), np.float32(1.1)),
    "signed clip": lambda graph, value: graph.node("Clip", value, np.float32(-0.5), np.float32(6)),
}


def rewritten_nodes(model):
    return onnx.load_from_string(rewrite_bytes(model.SerializeToString())).graph.node


def operators(model):
    return Counter(node.op_type for node in rewritten_nodes(model))


def greatest_difference(model, x=X):
    actual = OnnxRuntimeSession(rewrite_bytes(model.SerializeToString()), threads=1).run([x])
    expected = run_unoptimised(model, {"x": x}).values()
    return max(np.abs(a.astype(float) - b).max() for a, b in zip(actual, expected, strict=True))


def start(activation="none"):
    graph = GraphBuilder()
    return graph, graph.quantized(ACTIVATIONS[activation](graph, graph.input("x", SHAPE)), STEP)


def convolve(graph, value, groups=1):
    weight = graph.int8_weight((32, 32 // groups, 3, 3))
    return graph.node("Conv", value, weight, graph.normal(32), pads=[1] * 4, group=groups)


def test_a_float_model_is_left_alone():
    assert rewrite_bytes(accumulator().SerializeToString()) is None


def test_every_layer_of_a_residual_network_runs_on_integers():
    counts = operators(int8_classifier())
    assert (counts["QLinearConv"], counts["QLinearAdd"], counts["MatMulIntegerToFloat"]) == (3, 1, 1)
    assert not counts.keys() & {"Conv", "Gemm", "Add", "Relu"}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("scale", [STEP, STEP / 2, STEP * 4])
def test_codes_stay_exact_through_pooling(activation, scale):
    graph, value = start(activation)
    pooled = graph.node("MaxPool", value, kernel_shape=[1, 2])
    both = graph.node("Concat", pooled, graph.node("Relu", pooled), axis=1)
    outputs = {graph.quantized(pooled, scale): [1, 32, 8, 7], graph.quantized(both, scale): [1, 64, 8, 7]}
    assert greatest_difference(graph.model(outputs)) == 0


@pytest.mark.parametrize("before", ["none", "relu"])
@pytest.mark.parametrize("after", ACTIVATIONS)
@pytest.mark.parametrize("groups", [1, 4, 32])
def test_a_convolution_is_within_one_code(before, after, groups):
    graph, value = start(before)
    model = graph.model(
        {graph.quantized(ACTIVATIONS[after](graph, convolve(graph, value, groups)), STEP): SHAPE}
    )
    assert operators(model)["QLinearConv"] == 1
    assert greatest_difference(model) <= 1.001 * STEP


@pytest.mark.parametrize("before", ["none", "relu"])
@pytest.mark.parametrize("after", ACTIVATIONS)
def test_a_residual_sum_is_within_two_codes(before, after):
    graph, value = start(before)
    total = graph.node("Add", value, convolve(graph, value))
    model = graph.model({graph.quantized(ACTIVATIONS[after](graph, total), STEP): SHAPE})
    assert operators(model)["QLinearAdd"] == 1
    assert greatest_difference(model) <= 2.001 * STEP


@pytest.mark.parametrize("before", ["none", "relu"])
def test_a_matrix_product_is_exact(before):
    graph, value = start(before)
    model = graph.model({graph.node("MatMul", value, graph.int8_weight((8, 5), axis=1)): [1, 32, 8, 5]})
    assert operators(model)["MatMulIntegerToFloat"] == 1
    assert greatest_difference(model) < 1e-5


@pytest.mark.parametrize("before", ["none", "relu"])
@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("has_int32_bias", [False, True])
def test_the_greatest_products_do_not_saturate(before, groups, has_int32_bias):
    graph, value = start(before)
    codes = np.full((32, 32 // groups, 3, 3), 127, np.int8)
    scale = np.float32(1 / (127 * codes[0].size))
    operands = [value, graph.node("DequantizeLinear", codes, scale, np.int8(0))]
    if has_int32_bias:  # As ONNX Runtime's own quantiser writes it.
        operands.append(graph.node("DequantizeLinear", np.ones(32, np.int32), scale * np.float32(STEP)))
    result = graph.quantized(graph.node("Conv", *operands, pads=[1] * 4, group=groups), STEP)
    assert greatest_difference(graph.model({result: SHAPE}), np.full_like(X, 9)) <= 1.001 * STEP


@pytest.mark.parametrize(("saturates", "unsigned_weights"), [(True, 1), (False, 0)])
def test_only_a_signed_input_costs_the_slower_uint8_weights(monkeypatch, saturates, unsigned_weights):
    monkeypatch.setattr(onnxruntime_backend, "products_saturate", lambda: saturates)
    weights = onnx.load_from_string(rewrite_bytes(int8_classifier().SerializeToString())).graph.initializer
    types = [weight.data_type for weight in weights if len(weight.dims) > 1]
    assert (len(types), types.count(onnx.TensorProto.UINT8)) == (4, unsigned_weights)


def test_a_result_that_is_also_needed_in_float_stays_float():
    graph, value = start()
    result = convolve(graph, value)
    active = graph.node("Relu", result)
    model = graph.model(dict.fromkeys([result, active, graph.quantized(active, 1e-3)], SHAPE))
    assert operators(model)["Conv"] == 1
    assert greatest_difference(model) <= 1.001e-3


def test_int8_inputs_and_outputs_keep_their_type():
    graph, parameters = GraphBuilder(), (np.float32(STEP), np.int8(0))
    value = graph.node("DequantizeLinear", graph.input("x", SHAPE, "int8"), *parameters)
    result = graph.node("QuantizeLinear", graph.node("Relu", convolve(graph, value)), *parameters)
    model = graph.model({result: SHAPE}, "int8")
    assert operators(model)["QLinearConv"] == 1
    assert greatest_difference(model, (X * 40).clip(-128, 127).astype(np.int8)) <= 1


def test_a_channel_without_weights_keeps_its_bias():
    graph, value = start()
    weight = graph.node(
        "DequantizeLinear", np.zeros((2, 32, 1, 1), np.int8), np.float32([1e-20, 1e3]), axis=0
    )
    result = graph.quantized(graph.node("Conv", value, weight, np.float32([0.5, -0.7])), STEP)
    model = graph.model({result: [1, 2, 8, 8]})
    assert operators(model)["QLinearConv"] == 1
    assert greatest_difference(model) == 0
