"""Each fused layer against ONNX Runtime, given the same input."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import Network, as_floats, on_every_instruction_set, within_one_code

pytestmark = on_every_instruction_set
f32 = np.float32

ACTIVATIONS = {
    "none": lambda net, x: x,
    "relu": lambda net, x: net.node("Relu", x),
    "relu6": lambda net, x: net.node("Clip", x, f32(0), f32(1.5)),
    "leaky": lambda net, x: net.node("LeakyRelu", x, alpha=0.1),
    "prelu": lambda net, x: net.node("PRelu", x, net.normal(24, 1, 1)),
    "silu": lambda net, x: net.node("Mul", x, net.node("Sigmoid", x)),
    "hard-swish": lambda net, x: net.node("HardSwish", x),
    "gelu": lambda net, x: net.node("Gelu", x),
    "gelu-tanh": lambda net, x: net.node("Gelu", x, approximate="tanh"),
    "tanh": lambda net, x: net.node("Tanh", x),
    "elu": lambda net, x: net.node("Elu", x, alpha=0.7),
    "min": lambda net, x: net.node("Min", x, net.normal(24, 1, 1)),
    "max": lambda net, x: net.node("Max", net.normal(24, 1, 1), x),
    "affine": lambda net, x: net.node("Div", net.node("Sub", net.normal(24, 1, 1), x), f32(0.7)),
    "batch-norm": lambda net, x: net.node("BatchNormalization", x, *np.abs(net.normal(4, 24))),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("check", [within_one_code, as_floats])
def test_activations_fuse(isa, activation, check):
    net = Network()
    result = ACTIVATIONS[activation](net, net.conv(net.codes(1, 32, 7, 6), 32, 24, sparse=True))
    (kernel,) = check(net, result, isa)
    assert "2:4" in kernel


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "attributes"),
    [
        (3, 32, 7, {"strides": [2, 2]}),
        (1, 8, 5, {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
        (20, 17, 2, {"auto_pad": "SAME_LOWER"}),
        (16, 16, 3, {"dilations": [2, 3], "pads": [2, 0, 1, 3]}),
        (64, 64, 3, {"group": 16}),
        (24, 48, 3, {"group": 24}),
        (40, 40, 3, {"group": 40, "strides": [2, 2]}),
        (96, 96, 5, {"group": 96}),
    ],
)
@pytest.mark.parametrize("is_float", [False, True])
def test_convolutions(isa, inputs, outputs, size, attributes, is_float):
    net, shape = Network(), (2, inputs, 11, 13)
    if not is_float:
        within_one_code(net, net.conv(net.codes(*shape), inputs, outputs, size, **attributes), isa)
        return
    weights = net.normal(outputs, inputs // attributes.get("group", 1), size, size, spread=0.1)
    as_floats(net, net.node("Conv", net.floats(*shape), weights, net.normal(outputs), **attributes), isa)


def test_one_dimensional_convolution(isa):
    net = Network()
    within_one_code(net, net.node("Conv", net.codes(2, 8, 50), net.int8_weight((16, 8, 5)), pads=[4, 0]), isa)


@pytest.mark.parametrize("group", [1, 32])
def test_residual_is_part_of_the_convolution(isa, group):
    net = Network()
    source, skip = net.codes(2, 32, 9, 7), net.q(net.floats(2, 32, 9, 7), 0.02)
    total = net.node("Add", net.conv(source, 32, 32, group=group), skip)
    assert len(within_one_code(net, net.node("Relu", total), isa)) == 1


@pytest.mark.parametrize(
    ("size", "stride", "pads", "extra"), [(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (2, 3, 0, 2)]
)
def test_transposed_convolution(isa, size, stride, pads, extra):
    net = Network()
    operands = net.codes(2, 16, 5, 6), net.int8_weight((16, 10, size, size), axis=1), net.normal(10)
    attributes = {"strides": [stride] * 2, "pads": [pads] * 4, "output_padding": [extra] * 2}
    within_one_code(net, net.node("ConvTranspose", *operands, **attributes), isa)


@pytest.mark.parametrize("shape", [(1, 100), (5, 64), (2, 19, 48), (2, 3, 5, 7)])
def test_matrix_products(isa, shape):
    net = Network()
    within_one_code(net, net.node("MatMul", net.codes(*shape), net.int8_weight((shape[-1], 37), axis=1)), isa)
    net = Network()
    as_floats(net, net.linear(net.floats(*shape), shape[-1], 37), isa)


def test_gemm_factors(isa):
    net = Network()
    operands = net.codes(3, 40), net.int8_weight((21, 40)), net.normal(21)
    as_floats(net, net.node("Gemm", *operands, transB=1, alpha=0.5, beta=2.0), isa)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("MaxPool", {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [3, 1], "strides": [2, 2]}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
        ("GlobalAveragePool", {}),
    ],
)
@pytest.mark.parametrize("is_float", [False, True])
def test_pooling(isa, operator, attributes, is_float):
    net = Network()
    source = net.exact_conv(2, 24, 9, 12)
    as_floats(net, net.node(operator, net.node("Tanh", source) if is_float else source, **attributes), isa)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("target", [[np.array([1, 1, 2, 2], f32)], ["", np.array([2, 20, 13, 4])]])
def test_resize(isa, mode, coordinates, target):
    net = Network()
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    as_floats(net, net.node("Resize", net.exact_conv(2, 20, 5, 7), "", *target, **attributes), isa)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize(("block", "channels"), [(2, 20), (3, 3), (4, 1)])
def test_pixel_shuffle(isa, mode, block, channels):
    net = Network()
    source = net.exact_conv(2, channels * block**2, 4, 5)
    as_floats(net, net.node("DepthToSpace", source, blocksize=block, mode=mode), isa)


@pytest.mark.parametrize("channels", [2, 40, 192])
def test_layer_norm_and_softmax(isa, channels):
    net = Network()
    normal = net.node(
        "LayerNormalization", net.floats(2, 9, channels), *net.normal(2, channels), epsilon=0.01
    )
    assert within_one_code(net, normal, isa) == ["layer norm"]
    net = Network()
    as_floats(net, net.node("Softmax", net.exact_conv(2, channels, 3, 5), axis=1), isa)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_mean_of_each_image(isa, keepdims):
    net = Network()
    as_floats(net, net.node("ReduceMean", net.exact_conv(2, 20, 3, 5), [-1, 2], keepdims=keepdims), isa)


def test_squeeze_and_excite(isa):
    net = Network()
    source = net.exact_conv(2, 40, 6, 5)
    squeezed = net.node("Conv", net.node("GlobalAveragePool", source), net.normal(40, 40, 1, 1))
    within_one_code(net, net.node("Mul", source, net.node("HardSigmoid", squeezed)), isa)


def test_rounding_takes_ties_to_even(isa):
    net = Network()
    as_floats(net, net.node("Round", net.node("Mul", net.exact_conv(1, 20, 5, 6), f32(16))), isa)
