"""Uint8 frames into and out of blocks of pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgekit.kernels.frames import ExportFrame, ImportFrame
from edgekit.kernels.layout import Encoding
from tests.kernels import tensors
from tests.kernels.machines import on_every_machine

pytestmark = on_every_machine
frames = st.tuples(st.integers(1, 2), st.integers(1, 11), st.integers(1, 21), st.integers(1, 4))
cases = given(frames, st.integers(1, 4), st.integers(0, 2), tensors.borders, tensors.seeds)


def in_blocks(frame, block, spare):
    batch, height, width, _ = frame.shape
    rows, columns = -(-height // block) + spare, -(-width // block) + spare
    padded = np.pad(frame, [(0, 0), (0, rows * block - height), (0, columns * block - width), (0, 0)], "edge")
    return padded.reshape(batch, rows, block, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)


@tensors.examples(12)
@cases
def test_import(machine, shape, block, spare, border, seed):
    frame = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    expected = in_blocks(frame, block, spare).astype(int) - 128
    layout = tensors.layout_of(expected.shape, tensors.signed_encoding(machine.isa), border)
    stored = machine.run(ImportFrame(layout, block, *shape[1:3]), [frame, tensors.blank(layout)], 1)
    np.testing.assert_array_equal(tensors.fetch(stored, layout), expected)


@tensors.examples(12)
@cases
def test_export(machine, shape, block, spare, border, seed):
    halves = np.random.default_rng(seed).integers(-100, 600, shape)
    blocks = in_blocks(halves, block, spare)
    layout = tensors.layout_of(blocks.shape, Encoding.FLOAT, border)
    operands = [np.zeros(shape, np.uint8), tensors.store(blocks, layout), np.float32([0.5])]
    frame = machine.run(ExportFrame(layout, block, *shape[1:3]), operands, 0)
    np.testing.assert_array_equal(frame, np.rint(halves / 2).clip(0, 255))
