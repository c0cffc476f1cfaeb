"""Constant padding, which lives in a buffer's border."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import STEP, Network, as_floats, compare, on_every_instruction_set

pytestmark = on_every_instruction_set
f32 = np.float32


def padded(net, value, code, pads=(1, 1, 1, 1)):
    amounts = np.array([0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]], np.int64)
    return net.q(net.node("Pad", value, amounts, f32(code * STEP)))


@pytest.mark.parametrize("code", [-128, 0, 77])
@pytest.mark.parametrize("group", [1, 32])
@pytest.mark.parametrize("pads", [(1, 1, 1, 1), (0, 3, 2, 0)])
def test_a_convolution_reads_the_padding_in_place(isa, code, group, pads):
    net = Network()
    x = padded(net, net.exact_conv(2, 32, 3, 4), code, pads)
    assert len(as_floats(net, net.conv(x, 32, 32, group=group, pads=[0] * 4), isa)) == 2


def test_readers_that_want_other_padding_get_their_own(isa):
    net = Network()
    x = net.exact_conv(2, 20, 5, 6)
    low, positive = padded(net, x, -128), net.q(net.node("Relu", x))
    sources = [x, low, padded(net, x, 5), padded(net, low, -128), padded(net, positive, -3)]
    sources += [net.node("Concat", low, padded(net, x, 9), axis=1)]
    outputs = [net.conv(source, 20, 8) for source in sources[:-1]] + sources
    compare(net, outputs, isa, atol=1e-4)


def test_buffers_of_one_shape_keep_their_own_borders(isa):
    net = Network()
    x = net.exact_conv(1, 16, 4, 4)
    for code in (-128, 0, 100, 0, -128):
        x = net.q(net.node("MaxPool", padded(net, x, code), kernel_shape=[3, 3]))
        x = net.q(net.node("Neg", x))
    compare(net, [x], isa, atol=0)


def test_one_spatial_axis_and_floats(isa):
    net = Network()
    x = net.node("Conv", net.floats(2, 5, 9), net.normal(6, 5, 1))
    x = net.node("Pad", x, np.array([0, 0, 2, 0, 0, 1], np.int64))
    as_floats(net, net.node("Conv", x, net.normal(4, 6, 3)), isa)


def test_a_value_between_codes_is_left_to_onnxruntime(isa):
    net = Network()
    x = net.node("Pad", net.exact_conv(1, 16, 4, 4), np.array([0, 0, 1, 1] * 2, np.int64), f32(0.01))
    as_floats(net, x, isa, all_native=False)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("is_float", [False, True])
def test_channels_of_zeros(isa, is_stored, is_float):
    net, shape = Network(), [2, 7, 3, 4]
    x = net.exact_conv(2, 20, 3, 4)
    zeros = np.zeros(shape, f32) if is_stored else net.node("ConstantOfShape", np.array(shape))
    x = net.node("Concat", net.node("Sigmoid", x) if is_float else x, zeros, axis=1)
    as_floats(net, net.node("Add", x, net.conv(net.codes(2, 16, 3, 4), 16, 27)), isa)
