"""Pooling."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, operand, optional_operand
from edgekit.kernels.layout import Encoding
from edgekit.kernels.pooling import ImageSum, MaxPool
from edgekit.kernels.window import Window
from edgekit.runtime.cpu.expression import Expression, bounds_of
from edgekit.runtime.cpu.lowering import Lowering, Stored
from edgekit.runtime.cpu.operations import Buffer, Call, Operation, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.layers import MOST_SUM, weighted_sums
from edgekit.runtime.cpu.rules.parameters import window_of
from edgekit.runtime.cpu.tensor import Tensor, View

_MOST_TAPS = 256


def max_pool(lowering: Lowering, node: ir.Node) -> Tensor:
    window, view = window_of(node, lowering.shape(operand(node, 0)), attribute(node, "kernel_shape"))
    covers_padding_only = any(pad >= window.size[side % 2] for side, pad in enumerate(window.pads))
    if window.dilations != (1, 1) or covers_padding_only or math.prod(window.size) > _MOST_TAPS:
        raise UnsupportedError("its window is dilated, very large, or can lie wholly in the padding")
    source = lowering.stored(operand(node, 0), planar=True)
    output = Buffer(view.grid, view.channels, source.buffer.encoding)

    def build() -> Call:
        return MaxPool(source.buffer.layout, window, output.layout), [source.buffer, output]

    lowering.work.append(Operation([node], [source.buffer], output, build))
    return Tensor(view, Expression.of(output).scaled(source.scale))


def average_pool(lowering: Lowering, node: ir.Node) -> Tensor:
    window, view = window_of(node, lowering.shape(operand(node, 0)), attribute(node, "kernel_shape"))
    counts_padding = attribute(node, "count_include_pad", 0) and not attribute(node, "ceil_mode", 0)
    if (any(window.pads) and not counts_padding) or math.prod(window.size) > _MOST_TAPS:
        raise UnsupportedError("its window is very large, or its divisor changes at the edges")
    source = lowering.stored(operand(node, 0), planar=True)
    sums = _sums(lowering, source, window, (view.channels, 1), view)
    return Tensor(view, sums.scaled(1 / math.prod(window.size)), (node,))


def _sums(
    lowering: Lowering, source: Stored, window: Window, shape: tuple[int, int], view: View
) -> Expression:
    """As a convolution with ones. `shape` is its outputs, and the inputs of each."""
    kind = np.float32 if source.buffer.encoding is Encoding.FLOAT else np.int8
    sums = weighted_sums(lowering, source, window, np.ones((*shape, *window.size), kind), shape[0], view)
    assert sums.producer is not None
    sums.producer.macs = 0
    if source.buffer.encoding is Encoding.POSITIVE:
        sums.producer.low = 0
    return sums


def mean(lowering: Lowering, node: ir.Node) -> Tensor:
    rank, given = len(lowering.shape(operand(node, 0))), constant(optional_operand(node, 1))
    axes = attribute(node, "axes", []) if given is None else given.ravel().tolist()
    axes = sorted(axis % rank for axis in axes)
    if rank == 4 and axes == [1] and attribute(node, "keepdims", 1):
        return _channel_mean(lowering, node)
    if rank < 3 or axes not in (list(range(2, rank)), list(range(1, rank - 1))):
        raise UnsupportedError("it is neither over the whole of each image nor over its channels")
    return global_average_pool(lowering, node, planar=axes[0] == 2)


def _channel_mean(lowering: Lowering, node: ir.Node) -> Tensor:
    source = lowering.stored(operand(node, 0), planar=True)
    view, count = source.view.with_channels(1), source.view.channels
    return Tensor(view, _sums(lowering, source, Window(), (1, count), view).scaled(1 / count), (node,))


def global_average_pool(lowering: Lowering, node: ir.Node, planar: bool = True) -> Tensor:
    source = lowering.stored(operand(node, 0), planar)
    buffer, count = source.buffer, math.prod(source.view.grid[1:])
    if 128 * count > MOST_SUM:
        raise UnsupportedError("its sums could overflow 32 bits")
    low, high = (end * count for end in bounds_of(buffer))
    sums = Producer([buffer], lambda epilogue: (ImageSum(buffer.layout, epilogue), [buffer]), low, high)
    view = View(lowering.shape(node.outputs[0]), planar)
    return Tensor(view, Expression.of(sums).scaled(source.scale / count), (node,))
