"""What image-to-image networks need: uint8 ends, edge padding, and maps of one channel."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import Network, as_floats, on_every_instruction_set, session_for
from tests.support.graphs import GraphBuilder, run_unoptimised

pytestmark = on_every_instruction_set
f32, i64 = np.float32, np.int64


def frame_to_frame(mode="edge", white=255):
    """Pads to a multiple of 4 by sums on its own shape, mixes the pixels of each block, and crops back."""
    net = GraphBuilder()
    floats = net.node("Cast", net.input("frame", [1, "h", "w", 3], "uint8"), to=1)
    size, stride = net.node("Shape", floats, start=1, end=3), i64([4, 4])
    spare = net.node("Mod", net.node("Sub", stride, net.node("Mod", size, stride)), stride)
    pads = net.node("Concat", np.zeros(6, i64), spare, axis=0)
    x = net.node("Pad", net.node("Transpose", floats, perm=[0, 3, 1, 2]), pads, mode=mode)
    x = net.node("Mul", net.node("SpaceToDepth", x, blocksize=2), net.input("gain", [1, 1, 1, 1]))
    x = net.node("Conv", x, net.random.integers(-1, 2, (12, 12, 3, 3)).astype(f32), pads=[1] * 4)
    x = net.node("Slice", net.node("DepthToSpace", x, blocksize=2), i64([0, 0]), size, i64([2, 3]))
    x = net.node("Clip", net.node("Transpose", x, perm=[0, 2, 3, 1]), f32(0), f32(white))
    return net.model({net.node("Cast", net.node("Round", x), to=2): [1, "h", "w", 3]}, "uint8")


@pytest.mark.parametrize(
    ("size", "options", "is_native"),
    [
        ((8, 12), {}, True),
        ((5, 15), {}, True),
        ((1, 1), {}, True),
        ((5, 15), {"mode": "constant"}, False),
        ((5, 15), {"white": 200}, False),
    ],
)
def test_frames_of_any_size_are_exact(isa, size, options, is_native):
    model = frame_to_frame(**options)
    frame = np.random.default_rng(0).integers(256, size=(1, *size, 3), dtype=np.uint8)
    feed = {"frame": frame, "gain": np.full((1, 1, 1, 1), 0.25, f32)}
    session = session_for(model, isa)
    steps = session.time_layers(list(feed.values()))
    (result,), (expected,) = session.run(list(feed.values())), run_unoptimised(model, feed).values()
    session.close()
    assert expected.any()
    np.testing.assert_array_equal(result, expected)
    assert all(step.native for step, _ in steps) == is_native


@pytest.mark.parametrize("pads", [(1, 1, 1, 1), (0, 3, 2, 0)])
def test_edge_padding(isa, pads):
    net = Network()
    amounts = i64([0, 0, *pads[:2], 0, 0, *pads[2:]])
    assert (
        as_floats(net, net.node("Pad", net.exact_conv(2, 20, 5, 6), amounts, mode="edge"), isa)[-1]
        == "resample"
    )


@pytest.mark.parametrize("is_float", [False, True])
def test_dividing_by_the_mean_magnitude_of_the_channels(isa, is_float):
    net = Network()
    x = net.exact_conv(2, 20, 5, 6)
    magnitude = net.node("Abs", x) if is_float else net.q(net.node("Abs", x))
    mean = net.node("Add", net.node("ReduceMean", magnitude, i64([1])), f32(0.1))
    as_floats(net, net.node("Div", x, mean), isa)
