"""Pooling."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, operand, optional_operand
from edgekit.kernels.epilogue import Epilogue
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
    counts_padding = attribute(node, "count_include_pad", 0)
    if (any(window.pads) and counts_padding and attribute(node, "ceil_mode", 0)) or math.prod(
        window.size
    ) > _MOST_TAPS:
        raise UnsupportedError("its window is very large, or it counts only some of its padding")
    source = lowering.stored(operand(node, 0), planar=True)
    sums = _sums(lowering, source, window, (view.channels, 1), view)
    if counts_padding or not any(window.pads):
        return Tensor(view, sums.scaled(1 / math.prod(window.size)), (node,))
    counts = np.outer(*(_taps_inside(window, axis, source.view, view) for axis in range(2)))
    if not counts.all():
        raise UnsupportedError("its window can lie wholly in the padding")
    shares = (1 / counts).astype(np.float32).reshape(1, 1, *view.shape[2:])
    fixed = ir.val(f"{node.name}::shares", ir.DataType.FLOAT, shares.shape, const_value=ir.tensor(shares))
    return Tensor(view, sums * lowering.tensor(fixed, planar=True).expression, (node,))


def _taps_inside(window: Window, axis: int, source: View, output: View) -> Array:
    """For each row or column of the output, how many of its window's are not padding."""
    starts = np.arange(output.grid[1 + axis]) * window.strides[axis] - window.pads[axis]
    taps = starts[:, None] + np.arange(window.size[axis]) * window.dilations[axis]
    return np.asarray(((taps >= 0) & (taps < source.grid[1 + axis])).sum(axis=1))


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
    view = lowering.tensors[operand(node, 0)].view if operand(node, 0) in lowering.tensors else None
    if view and axes == [view.channel_axis] and attribute(node, "keepdims", 1):
        return _channel_mean(lowering, node, view.planar)
    if rank < 3 or axes not in (list(range(2, rank)), list(range(1, rank - 1))):
        raise UnsupportedError("it is neither over the whole of each image nor over its channels")
    return global_average_pool(lowering, node, planar=axes[0] == 2)


def _channel_mean(lowering: Lowering, node: ir.Node, planar: bool) -> Tensor:
    source = lowering.stored(operand(node, 0), planar)
    view, count = source.view.with_channels(1), source.view.channels
    return Tensor(view, _sums(lowering, source, Window(), (1, count), view).scaled(1 / count), (node,))


def global_average_pool(lowering: Lowering, node: ir.Node, planar: bool = True) -> Tensor:
    source = lowering.stored(operand(node, 0), planar)
    view = View(lowering.shape(node.outputs[0]), planar)
    return Tensor(view, image_means(source.buffer).scaled(source.scale), (node,))


def image_means(buffer: Buffer, centre: Buffer | None = None) -> Expression:
    """Of each channel, or of its squared distance from `centre`."""
    count, reads = math.prod(buffer.grid[1:]), [buffer] if centre is None else [buffer, centre]
    if 128 * count > MOST_SUM:
        raise UnsupportedError("its sums could overflow 32 bits")

    def build(epilogue: Epilogue) -> Call:
        return ImageSum(buffer.layout, epilogue, centre.layout if centre else None), [*reads]

    low, high = (0, math.inf) if centre else (end * count for end in bounds_of(buffer))
    return Expression.of(Producer(reads, build, low, high)).scaled(1 / count)
