"""A layer's input and output as matrices with a row for each output position."""

import numpy as np

from edgekit.arrays import Array
from edgekit.graph.layers import Layer
from edgekit.graph.nodes import attribute
from edgekit.graph.windows import Window


def position_count(layer: Layer, output: Array) -> int:
    return output.size // layer.out_channels


def output_rows(layer: Layer, output: Array, positions: Array) -> Array:
    """[positions, output channels]"""
    channels_last = np.moveaxis(output, 1, -1) if layer.op_type == "Conv" else np.atleast_2d(output)
    rows: Array = channels_last[np.unravel_index(positions, channels_last.shape[:-1])]
    return rows


def input_rows(layer: Layer, source: Array, positions: Array) -> Array:
    """[positions, groups, columns], with the columns of `layer.matrix`."""
    if layer.op_type != "Conv":
        rows = source.T if attribute(layer.node, "transA", 0) else source.reshape(-1, layer.in_channels)
        return np.asarray(rows[positions, None, :])
    chosen = _patches(layer, source, positions)
    by_group = chosen.reshape(len(positions), -1, layer.groups, layer.in_channels // layer.groups)
    return np.asarray(by_group.swapaxes(1, 2).reshape(len(positions), layer.groups, -1))


def _patches(layer: Layer, source: Array, positions: Array) -> Array:
    """[positions, kernel taps, channels]. Few positions are wanted, so the map is never padded or copied."""
    kernel, size = layer.weight.shape[2:], source.shape[2:]
    window = Window.of(layer.node, kernel, size)
    before, after = np.transpose(window.pads)
    output_size = (size + before + after - window.reach) // window.strides + 1

    sample, *corner = np.unravel_index(positions, (len(source), *output_size))
    offsets = np.indices(kernel).reshape(len(kernel), -1).T * window.dilations - before
    pixels = (np.transpose(corner) * window.strides)[:, None] + offsets
    flat = np.ravel_multi_index(tuple(np.moveaxis(pixels, -1, 0)), size, mode="clip")
    patches: Array = source.reshape(*source.shape[:2], -1)[sample[:, None], :, flat]
    patches[((pixels < 0) | (pixels >= size)).any(axis=-1)] = 0
    return patches
