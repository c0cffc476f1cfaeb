"""A layer's input and output as matrices with a row for each output position."""

import math

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.graph.layers import Layer
from edgekit.graph.nodes import attribute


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
    rank = len(kernel)
    strides = attribute(layer.node, "strides", [1] * rank)
    dilations = attribute(layer.node, "dilations", [1] * rank)
    reach = tuple((taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True))
    before, after = np.transpose(_pads(layer, size, reach, strides))
    output_size = (size + before + after - reach) // strides + 1

    sample, *corner = np.unravel_index(positions, (len(source), *output_size))
    offsets = np.indices(kernel).reshape(rank, -1).T * dilations - before
    pixels = (np.transpose(corner) * strides)[:, None] + offsets
    flat = np.ravel_multi_index(tuple(np.moveaxis(pixels, -1, 0)), size, mode="clip")
    patches: Array = source.reshape(*source.shape[:2], -1)[sample[:, None], :, flat]
    patches[((pixels < 0) | (pixels >= size)).any(axis=-1)] = 0
    return patches


def _pads(layer: Layer, size: Shape, reach: Shape, strides: Shape) -> list[tuple[int, int]]:
    rule, rank = attribute(layer.node, "auto_pad", "NOTSET"), len(size)
    if not rule.startswith("SAME"):
        pads = attribute(layer.node, "pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    totals = [
        max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        for length, span, stride in zip(size, reach, strides, strict=True)
    ]
    befores = [(total + (rule == "SAME_LOWER")) // 2 for total in totals]
    return [(before, total - before) for before, total in zip(befores, totals, strict=True)]
