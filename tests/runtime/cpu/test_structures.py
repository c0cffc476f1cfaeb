"""Branches, attention and operators without kernels, against ONNX Runtime."""

import numpy as np
import pytest

from edgekit.runtime.cpu.fit import why_onnxruntime_is_faster
from edgekit.runtime.cpu.stages import stage_model
from tests.runtime.cpu.networks import (
    STEP,
    Network,
    as_floats,
    compare,
    on_every_instruction_set,
    within_one_code,
)

pytestmark = on_every_instruction_set


def test_aligned_concatenation_copies_nothing(isa):
    net = Network()
    parts = [net.exact_conv(2, channels, 6, 7) for channels in (16, 48, 32)]
    kernels = within_one_code(net, net.conv(net.q(net.node("Concat", *parts, axis=1)), 96, 16), isa)
    assert "pointwise" not in kernels


@pytest.mark.parametrize("channels", [(5, 16, 3), (16, 20, 16), (32, 7)])
@pytest.mark.parametrize("is_quantised", [False, True])
def test_ragged_concatenation(isa, channels, is_quantised):
    net = Network()
    parts = [net.exact_conv(2, count, 3, 5) for count in channels]
    late = net.node("Floor", parts[0])
    joined = net.node("Concat", late, *parts[1:], net.node("Relu", parts[1]), parts[1], axis=1)
    as_floats(net, net.q(joined) if is_quantised else joined, isa, all_native=False)


def test_split_branches_rejoin(isa):
    net = Network()
    source = net.exact_conv(1, 64, 8, 8)
    left, right = net.split(source, 2, axis=1)
    middle = net.node("Slice", source, np.array([-41]), np.array([50]), np.array([1]))
    branch = net.q(net.node("Add", net.conv(right, 32, 32), right))
    joined = net.node("Concat", left, right, branch, middle, axis=1)
    within_one_code(net, joined, isa)


def attention(net, queries, keys, values, joined_shape, scale, biased=lambda scores: scores):
    scores = net.node(
        "Mul", net.node("MatMul", queries, net.node("Transpose", keys, perm=[0, 1, 3, 2])), scale
    )
    mixed = net.node("MatMul", net.node("Softmax", biased(scores), axis=-1), values)
    return net.node("Reshape", net.node("Transpose", mixed, perm=[0, 2, 1, 3]), np.array(joined_shape))


@pytest.mark.parametrize("tokens", [1, 5, 37])
def test_self_attention_from_one_projection(isa, tokens):
    net = Network()
    projected = net.node(
        "Reshape", net.linear(net.floats(2, tokens, 24), 24, 288), np.array([2, tokens, 3, 3, 32])
    )
    parts = net.split(net.node("Transpose", projected, perm=[2, 0, 3, 1, 4]), 3, axis=0)
    parts = [net.node("Squeeze", name, np.array([0])) for name in parts]
    result = attention(net, *parts, [2, tokens, 96], np.float32(0.3))
    assert as_floats(net, result, isa) == ["float", "attention"]


@pytest.mark.parametrize("heads_are_runs", [True, False])
def test_cross_attention(isa, heads_are_runs):
    net = Network()

    def heads(tokens, size):
        shape, order = ([2, size], [0, 2, 1, 3]) if heads_are_runs else ([size, 2], [0, 3, 1, 2])
        projected = net.linear(net.floats(1, tokens, 8), 8, 2 * size)
        return net.node(
            "Transpose", net.node("Reshape", projected, np.array([1, tokens, *shape])), perm=order
        )

    result = attention(net, heads(19, 16), heads(50, 16), heads(50, 48), [1, 19, 96], np.float32(4))
    compare(net, [result], isa, atol=1e-4, all_native=heads_are_runs)


def test_heads_of_any_width(isa):
    net = Network()

    def heads(tokens, size):
        projected = net.node(
            "Reshape", net.linear(net.floats(2, tokens, 8), 8, 3 * size), np.array([2, -1, 3, size])
        )
        return net.node("Transpose", projected, perm=[0, 2, 1, 3])

    as_floats(net, attention(net, heads(7, 20), heads(9, 20), heads(9, 6), [2, 7, 18], np.float32(0.3)), isa)


@pytest.mark.parametrize("window", [{"pads": [1, 0, 1, 2]}, {"strides": [2, 2], "ceil_mode": 1}])
def test_an_average_that_leaves_out_its_padding(isa, window):
    net = Network()
    as_floats(net, net.node("AveragePool", net.exact_conv(2, 20, 6, 4), kernel_shape=[3, 3], **window), isa)


def window_masks(net, scores):
    """As in Swin: a bias for each head, and a mask for each of an image's two windows."""
    mask = np.where(net.random.random((1, 2, 1, 19, 21)) < 0.3, -np.inf, 0).astype(np.float32)
    scores = net.node("Reshape", net.node("Add", scores, net.normal(3, 19, 21)), np.array([2, 2, 3, 19, 21]))
    return net.node("Reshape", net.node("Add", scores, mask), np.array([4, 3, 19, 21]))


BIASES = {
    "constant": lambda net, scores: net.node("Add", scores, net.normal(19, 21)),
    "windows": window_masks,
    "for each key": lambda net, scores: net.node("Add", scores, net.floats(4, 1, 1, 21)),
    "for each pair": lambda net, scores: net.node("Add", scores, net.floats(1, 3, 19, 21)),
    "for each query": lambda net, scores: net.node("Add", scores, net.floats(4, 1, 19, 1)),
}


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("check", [as_floats, within_one_code])
def test_attention_with_a_bias(isa, bias, check):
    net = Network()

    def heads(tokens):
        projected = net.node("Reshape", net.linear(net.floats(4, tokens, 8), 8, 48), np.array([4, -1, 3, 16]))
        return net.node("Transpose", projected, perm=[0, 2, 1, 3])

    parts = heads(19), heads(21), heads(21)
    result = attention(net, *parts, [4, 19, 48], np.float32(0.3), lambda scores: BIASES[bias](net, scores))
    check(net, result, isa, all_native=bias != "for each query")


def test_channels_last_input_and_output(isa):
    net = Network()
    planar = net.q(net.node("Transpose", net.floats(2, 9, 8, 3), perm=[0, 3, 1, 2]))
    as_floats(net, net.node("Transpose", net.conv(planar, 3, 20), perm=[0, 2, 3, 1]), isa)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("reversed_at", [None, 0, 1])
def test_preprocessing_is_part_of_the_input_kernel(isa, dtype, reversed_at):
    net, shape = Network(), [2, 5, 21, 3]
    net.feed["frame"] = net.random.integers(0, 256, shape).astype(dtype)
    value = net.node("Cast", net.input("frame", shape, dtype), to=1)
    value = net.node("Gather", value, np.array([2, 1, 0]), axis=3) if reversed_at == 0 else value
    value = net.node("Transpose", net.node("Sub", value, np.float32([120, 100, 140])), perm=[0, 3, 1, 2])
    value = net.node("Gather", value, np.array([2, 1, 0]), axis=1) if reversed_at == 1 else value
    value = net.node("Div", value, np.float32([32, 64, 16]).reshape(3, 1, 1))
    assert as_floats(net, net.conv(net.q(value), 3, 8), isa) == ["int8 dense"]


def test_operators_without_kernels_take_turns(isa):
    net = Network()
    first = net.exact_conv(1, 16, 8, 8)
    second = net.conv(net.q(net.node("Floor", first)), 16, 16)
    total = net.node("Add", net.node("Sin", second), first)
    compare(net, [total, first, net.node("Flatten", second)], isa, atol=1e-4, all_native=False)


@pytest.mark.parametrize("threads", [1, 3])
def test_buffers_are_reused_without_harm(isa, threads):
    """Integer weights and scales of a power of two make every rounding the same, so nothing may differ."""
    net = Network()

    def conv(value, size):
        weights = net.random.choice([-1, 0, 0, 0, 1], (32, 32, size, size)).astype(np.int8)
        exact = net.node("DequantizeLinear", weights, np.float32(1 / 2**size), np.int8(0))
        return net.node("Conv", value, exact, pads=[size // 2] * 4)

    value = net.codes(2, 32, 20, 17)
    for size in (3, 1, 3, 5, 1, 3):
        inner = net.q(net.node("Relu", conv(value, size)))
        total = net.node("Add", conv(inner, 3), value)
        value = net.q(total if size == 1 else net.node("Relu", total), 2 * STEP)
    compare(net, [value], isa, atol=0, threads=threads)


@pytest.mark.parametrize(("layers", "is_worth_it"), [(1, False), (20, True)])
def test_many_small_layers_pay_for_a_turn_in_onnxruntime(isa, layers, is_worth_it):
    net = Network()
    value = net.node("Sin", net.floats(1, 16))
    for _ in range(layers):
        value = net.node("Relu", net.linear(value, 16, 16))
    staged = stage_model(net.finish(value).SerializeToString(), [(1, 16)], isa)
    assert (not why_onnxruntime_is_faster(staged)) == is_worth_it


def test_a_quantised_picture_is_pooled_by_a_kernel(isa):
    net = Network()
    pooled = net.node("AveragePool", net.codes(2, 3, 16, 24), kernel_shape=[8, 8], strides=[8, 8])
    assert as_floats(net, pooled, isa) == ["int8 depthwise"]
