"""Layers that take turns on bands of rows. The bands are made thin, so that small graphs have many."""

import numpy as np
import pytest

from edgekit.runtime.cpu import chains
from edgekit.runtime.cpu.compiler import compile_program
from edgekit.runtime.cpu.stages import stage_model
from edgekit.streaming.fuser import Fuser
from tests.runtime.cpu.networks import (
    STEP,
    Network,
    compare,
    needs_kernels,
    on_every_instruction_set,
    session_for,
)
from tests.support.graphs import run_unoptimised

pytestmark = needs_kernels


@pytest.fixture
def thin_bands(monkeypatch):
    def use(rows):
        for name in ("LEAST_CHAIN_BYTES", "LEAST_LAYER_BYTES", "BAND_BYTES"):
            monkeypatch.setattr(chains, name, 1)
        monkeypatch.setattr(chains, "LEAST_BAND_ROWS", rows)

    return use


def u_net(net, batch, height):
    """With a stride, a dilation, pooling, a residual, resizing and a joined skip connection."""
    skip = net.block(net.codes(batch, 3, height, 10), 3, 16)
    down = net.block(skip, 16, 16, strides=[2, 2])
    mixed = net.q(net.conv(down, 16, 16, group=16, dilations=[2, 2], pads=[2] * 4))
    pooled = net.node("MaxPool", mixed, kernel_shape=[3, 3], pads=[1] * 4)
    added = net.q(net.node("Add", pooled, down))
    up = net.q(net.node("Resize", added, "", np.float32([1, 1, 2, 2]), mode="linear"))
    return net.q(net.conv(net.q(net.node("Concat", up, skip, axis=1)), 32, 5, sparse=True))


@pytest.mark.parametrize(("batch", "rows", "threads"), [(1, 1, 1), (1, 7, 2), (3, 5, 2), (3, 99, 1)])
def test_bands_change_no_bit(thin_bands, tmp_path, batch, rows, threads):
    net = Network()
    model, inputs = net.finish(u_net(net, batch, 46)), list(net.feed.values())
    (whole,) = session_for(model, cache=tmp_path / "whole").run(inputs)
    thin_bands(rows)
    session = session_for(model, threads=threads, cache=tmp_path / "bands")
    session.run([-array for array in inputs])
    np.testing.assert_array_equal(session.run(inputs)[0], whole)
    assert np.mean(np.abs(whole - next(iter(run_unoptimised(model, net.feed).values())))) < STEP / 10


@on_every_instruction_set
def test_a_border_of_another_code_is_laid_again_for_each_image(thin_bands, isa):
    thin_bands(3)
    net = Network()
    padded = net.node("Pad", net.exact_conv(2, 16, 30, 5), [0, 0, 2, 1, 0, 0, 3, 1], np.float32(7 * STEP))
    output = net.q(net.conv(net.q(padded), 16, 16, pads=[0] * 4))
    assert len(compare(net, [output], isa, atol=1.001 * STEP)) == 2


@on_every_instruction_set
def test_memory_does_not_grow_with_the_height(thin_bands, isa):
    thin_bands(8)

    def arena_size(height):
        net = Network()
        model = net.finish(u_net(net, 1, height)).SerializeToString()
        return compile_program(stage_model(model, [(1, 3, height, 10)], isa), isa)[0].arena_size

    assert arena_size(960) < 1.2 * arena_size(96)


def test_the_fusion_network_gives_the_same_frame(thin_bands, tmp_path):
    random = np.random.default_rng(0)
    frames = random.integers(0, 40, (203, 37, 3), np.uint8), random.integers(0, 256, (203, 37), np.uint8)
    with Fuser(backend="cpu") as fuser:
        whole = fuser(*frames)
    thin_bands(6)
    with Fuser(backend="cpu", cache_dir=tmp_path) as fuser:
        np.testing.assert_array_equal(fuser(*frames), whole)
