"""Arrays in and out of the arena's layout, and the pieces that kernel tests draw."""

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.formula import Formula, Term
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up
from edgekit.kernels.window import Window

UNWRITTEN = 0x5A
SUM = Formula((Term("sum"),))
NO_CONSTANTS = np.zeros(1, np.float32)


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def layout_of(shape, encoding, border=(0, 0, 0, 0), tight=False):
    return Layout(*shape, encoding, shape[3] if tight else round_up(shape[3], CHANNEL_UNIT), tuple(border))


def signed_encoding(isa):
    return Encoding.SHIFTED if isa.unsigned_activations else Encoding.SIGNED


def random_codes(rng, layout, extreme=False):
    low = 0 if layout.encoding is Encoding.POSITIVE else -128
    shape = layout.batch, layout.height, layout.width, layout.channels
    return rng.choice([low, 127, 127], shape) if extreme else rng.integers(low, 128, shape)


def _grid(stored, layout):
    above, left, below, right = layout.border
    kind = np.float32 if layout.encoding is Encoding.FLOAT else np.int8
    images = stored[: layout.batch * layout.image_pitch].view(kind)
    grid = images.reshape(layout.batch, above + layout.height + below, left + layout.width + right, -1)
    return grid, grid[:, above : above + layout.height, left : left + layout.width]


def store(values, layout):
    """Unused channels and the space after the last image hold rubbish, which must not matter."""
    stored = np.full(layout.size, UNWRITTEN, np.uint8)
    grid, inside = _grid(stored, layout)
    zero = layout.encoding.zero
    grid[..., : layout.channels] = -zero
    inside[..., : layout.channels] = values if zero == 0 else (values + zero).astype(np.uint8).view(np.int8)
    return stored


def blank(layout):
    return np.full(layout.size, UNWRITTEN, np.uint8)


def fetch(stored, layout):
    """The values of an output that began `blank`. Its border must be untouched."""
    stored = stored.copy()
    _, inside = _grid(stored, layout)
    values = inside[..., : layout.channels].copy()
    inside[...] = np.full(4, UNWRITTEN, np.uint8).view(inside.dtype)[0]
    assert (stored == UNWRITTEN).all(), "the kernel wrote on the border"
    if layout.encoding is Encoding.SHIFTED:
        return values.view(np.uint8).astype(np.int64) - 128
    return values


def plain_sums(shape, border=(0, 0, 0, 0)):
    """An epilogue that stores sums as floats, which is exact below 2**24."""
    return Epilogue(SUM, layout_of(shape, Encoding.FLOAT, border))


def results(machine, kernel, operands):
    """Of a kernel whose epilogue is `plain_sums`."""
    output = kernel.epilogue.output
    return fetch(machine.run(kernel, [*operands, blank(output), NO_CONSTANTS], len(operands)), output)


seeds = st.integers(0, 2**32 - 1)
borders = st.tuples(*[st.integers(0, 2)] * 4)


@st.composite
def windows(draw, most_size=4, most_dilation=3):
    """A window, and the height and width of an image that it fits."""
    size, strides, dilations = (
        draw(st.tuples(*[st.integers(1, most)] * 2)) for most in (most_size, 3, most_dilation)
    )
    reach = [(size[axis] - 1) * dilations[axis] + 1 for axis in range(2)]
    pads = tuple(draw(st.integers(0, reach[side % 2] - 1)) for side in range(4))
    least = [max(1, reach[axis] - pads[axis] - pads[axis + 2]) for axis in range(2)]
    return Window(size, strides, dilations, pads), [low + draw(st.integers(0, 14)) for low in least]


def patches(values, window, padding=0):
    """(images, rows, columns, channels, window rows, window columns)"""
    above, left, below, right = window.pads
    padded = np.pad(values, [(0, 0), (above, below), (left, right), (0, 0)], constant_values=padding)
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(window.size, window.dilations, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    (down, across), (tall, wide) = window.strides, window.dilations
    return every[:, ::down, ::across, :, ::tall, ::wide]
