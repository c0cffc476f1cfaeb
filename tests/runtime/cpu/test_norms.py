"""Group and instance norm, and the norms that are spelt out in arithmetic."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import (
    STEP,
    Network,
    as_floats,
    on_every_instruction_set,
    session_for,
    within_one_code,
)

pytestmark = on_every_instruction_set


def group_norm(net, x, shape, groups):
    x = net.node("Reshape", x, np.int64([0, groups, -1]))
    x = net.node("InstanceNormalization", x, net.normal(groups), net.normal(groups), epsilon=0.01)
    return net.node("Reshape", x, np.int64(shape))


@pytest.mark.parametrize(("channels", "groups"), [(6, 3), (40, 1), (96, 32), (20, 20)])
def test_group_norm(isa, channels, groups):
    net = Network()
    x = group_norm(net, net.conv(net.codes(2, 8, 5, 3), 8, channels), (2, channels, 5, 3), groups)
    within_one_code(net, net.node("Mish", net.node("Mul", x, net.normal(channels, 1, 1))), isa)


def test_instance_norm_of_codes(isa):
    net = Network()
    x = net.node("InstanceNormalization", net.exact_conv(3, 20, 4, 7), net.normal(20), net.normal(20))
    as_floats(net, x, isa)


def test_a_large_mean_does_not_swamp_the_variance(isa):
    net = Network()
    x = net.node("Add", net.exact_conv(1, 16, 24, 24), np.float32(1000))
    x = net.node("InstanceNormalization", x, np.ones(16, np.float32), np.zeros(16, np.float32))
    (result,) = session_for(net.finish(x), isa).run([net.feed["x0"]])
    codes, image = np.rint(net.feed["x0"] / STEP).clip(-128, 127), {"axis": (2, 3), "keepdims": True}
    np.testing.assert_allclose(result, (codes - codes.mean(**image)) / codes.std(**image), atol=5e-4)


def test_a_reshape_that_does_not_restore_the_image_is_no_group_norm(isa):
    net = Network()
    x = group_norm(net, net.exact_conv(2, 8, 4, 4), (2, 4, 8, 4), 2)
    as_floats(net, x, isa, all_native=False)


def test_root_mean_square_norm_of_tokens(isa):
    net = Network()
    x = net.linear(net.floats(2, 5, 12), 12, 20)
    mean = net.node("ReduceMean", net.node("Pow", x, np.float32(2)), np.int64([-1]))
    gain = net.node("Reciprocal", net.node("Sqrt", net.node("Add", mean, np.float32(1e-6))))
    as_floats(net, net.node("Mul", x, gain), isa)


@pytest.mark.parametrize("operator", ["Softplus", "Mish"])
def test_smooth_rectifiers_far_from_zero(isa, operator):
    net = Network()
    as_floats(net, net.node(operator, net.node("Mul", net.exact_conv(1, 16, 8, 8), np.float32(16))), isa)


def test_the_decoder_of_a_temporal_u_net(isa):
    net = Network()
    x = net.node(
        "ConvTranspose", net.floats(2, 6, 5), net.normal(6, 8, 4), net.normal(8), strides=[2], pads=[1, 2]
    )
    as_floats(net, group_norm(net, x, (2, 8, 9), 2), isa)
