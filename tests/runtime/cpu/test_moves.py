"""Picking and reordering pixels."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import Network, as_floats, on_every_instruction_set

pytestmark = on_every_instruction_set


def ints(*values):
    return np.array(values, np.int64)


def channels_last(net, *shape):
    return net.node("Transpose", net.exact_conv(*shape), perm=[0, 2, 3, 1])


def rolled(net, x, axis, by):
    runs = [net.node("Slice", x, ints(a), ints(b), ints(axis)) for a, b in ((by, 99), (0, by))]
    return net.node("Concat", *runs, axis=axis)


def test_shifted_windows_are_one_kernel(isa):
    net = Network()
    x = rolled(net, rolled(net, channels_last(net, 2, 20, 4, 6), 1, 1), 2, 4)
    x = net.node("Reshape", net.node("Pad", x, np.zeros(8, np.int64)), ints(2, 2, 2, 2, 3, 20))
    x = net.node("Reshape", net.node("Transpose", x, perm=[0, 1, 3, 2, 4, 5]), ints(8, 6, 20))
    assert as_floats(net, net.node("Mul", x, net.normal(20)), isa)[1:] == ["gather"]


def test_merging_patches(isa):
    net = Network()
    x = net.node("Reshape", channels_last(net, 2, 16, 4, 6), ints(2, 2, 2, 3, 2, 16))
    x = net.node("Reshape", net.node("Transpose", x, perm=[0, 1, 3, 4, 2, 5]), ints(2, 2, 3, 64))
    as_floats(net, net.node("ReduceMean", x, ints(1, 2), keepdims=0), isa)


@pytest.mark.parametrize("indices", [0, -2, [3, 0, 3]])
def test_a_class_token_for_a_batch_of_any_size(isa, indices):
    net = Network()
    tokens = net.node("Reshape", channels_last(net, 2, 20, 2, 3), ints(2, 6, 20))
    size = net.node("Concat", net.node("Shape", tokens, end=1), ints(1, 1), axis=0)
    x = net.node("Concat", net.node("Expand", net.normal(1, 1, 20), size), tokens, axis=1)
    x = net.node("Add", x, net.normal(1, 7, 20))
    as_floats(net, net.node("Gather", x, np.array(indices), axis=1), isa)


def test_joining_the_scales_of_a_detector(isa):
    net = Network()
    maps = [net.exact_conv(2, 5, side, side) for side in (4, 3, 1)]
    padded = net.conv(maps[0], 5, 5)  # Gives the first a border.
    flat = [net.node("Reshape", x, ints(2, 5, -1)) for x in (*maps, padded)]
    as_floats(net, net.node("Concat", *flat, axis=-1), isa)


def test_cropping_an_image(isa):
    net = Network()
    x = net.node("Slice", net.exact_conv(2, 16, 6, 7), ints(1, -5), ints(4, 99), ints(2, 3))
    as_floats(net, net.conv(net.q(x), 16, 8), isa)


def test_every_second_pixel_and_zeros_round_the_channels(isa):
    """The skip connection of He et al.'s ResNets for CIFAR-10."""
    net = Network()
    x = net.node("Slice", net.exact_conv(2, 16, 5, 6), ints(0, 1), ints(99, 99), ints(2, 3), ints(2, 2))
    as_floats(net, net.conv(net.q(net.node("Pad", x, ints(0, 8, 0, 0, 0, 5, 0, 0))), 29, 8), isa)


@pytest.mark.parametrize("channels", [6, 116])
@pytest.mark.parametrize("is_float", [False, True])
def test_a_channel_shuffle_is_one_kernel(isa, channels, is_float):
    net = Network()
    x = net.conv(net.codes(2, 4, 3, 5), 4, channels) if is_float else net.exact_conv(2, channels, 3, 5)
    x = net.node("Transpose", net.node("Reshape", x, ints(2, 2, -1, 3, 5)), perm=[0, 2, 1, 3, 4])
    assert as_floats(net, net.node("Reshape", x, ints(2, -1, 3, 5)), isa)[1:] == ["pick channels"]


def test_a_shuffle_that_ends_in_its_two_halves(isa):
    """As NanoDet and PP-PicoDet spell it."""
    net = Network()
    x = net.node(
        "Transpose", net.node("Reshape", net.exact_conv(2, 24, 3, 5), ints(24, 2, 15)), perm=[1, 0, 2]
    )
    x = net.node("Reshape", x, ints(2, 2, 12, 3, 5))
    even, odd = (net.node("Gather", x, np.array(half)) for half in (0, 1))
    as_floats(net, net.node("Sub", even, odd), isa)


def test_picking_channels_in_any_order(isa):
    net = Network()
    x = net.node("Gather", net.exact_conv(2, 70, 2, 3), net.random.integers(70, size=41), axis=1)
    as_floats(net, net.node("Slice", x, ints(1), ints(99), ints(1), ints(3)), isa)


def test_unfolding_patches_by_way_of_the_batch(isa):
    """MobileViT folds its channels into the first axis, and takes them out again."""
    net = Network()
    x = net.node(
        "Transpose", net.node("Reshape", net.exact_conv(2, 20, 4, 6), ints(80, 2, 3, 2)), perm=[0, 2, 1, 3]
    )
    x = net.node("Transpose", net.node("Reshape", x, ints(2, 20, 6, 4)), perm=[0, 3, 2, 1])
    assert as_floats(net, net.node("Reshape", x, ints(8, 6, 20)), isa)[1:] == ["gather"]


def test_flattening_an_image_for_a_perceptron(isa):
    net = Network()
    as_floats(net, net.linear(net.node("Flatten", net.exact_conv(2, 5, 3, 4)), 60, 7), isa)


def test_mixing_channels_with_pixels_is_left_to_onnxruntime(isa):
    net = Network()
    x = net.node("Transpose", net.exact_conv(2, 4, 4, 4), perm=[0, 2, 1, 3])
    as_floats(net, net.node("Reshape", x, ints(2, 4, 2, 8)), isa, all_native=False)
