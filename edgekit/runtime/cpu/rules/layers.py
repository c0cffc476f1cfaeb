"""Convolutions, matrix products and pooling."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.layout import Encoding
from edgekit.kernels.pooling import ImageSum, MaxPool
from edgekit.kernels.product_plan import ProductPlanner
from edgekit.kernels.window import Window
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Codes, Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Operation, Producer, UnsupportedError
from edgekit.runtime.cpu.tensor import Tensor, View

_MOST_SUM = 2**31 - 1
_MOST_POOL_TAPS = 256


def convolution(lowering: Lowering, node: ir.Node) -> Tensor:
    weights, scales = _int8_weights(node, output_axis=0)
    shape, groups = lowering.shape(operand(node, 0)), attribute(node, "group", 1)
    if weights.ndim != len(shape) or weights.shape[1] * groups != shape[1] or len(weights) % groups:
        raise UnsupportedError("its weights do not match its input")
    window, view = _window(node, shape, weights.shape[2:])
    weights = weights.reshape(*weights.shape[:2], *window.size)
    source = lowering.codes(operand(node, 0), planar=True)
    source.buffer.widen_border(window.pads)
    sums = _product(lowering, source, window, weights, groups, view)
    return Tensor(view.with_channels(len(weights)), sums.scaled(scales) + _bias(node, len(weights)), (node,))


def matrix_product(lowering: Lowering, node: ir.Node) -> Tensor:
    if attribute(node, "transA", 0):
        raise UnsupportedError("its input is transposed")
    weights, scales = _int8_weights(node, output_axis=0 if attribute(node, "transB", 0) else 1)
    if weights.ndim != 2 or lowering.shape(operand(node, 0))[-1:] != weights.shape[1:]:
        raise UnsupportedError("its weights are not one matrix that matches its input")
    bias = _bias(node, len(weights)).scaled(attribute(node, "beta", 1.0))
    source = lowering.codes(operand(node, 0), planar=False)
    sums = _product(lowering, source, Window(), weights[:, :, None, None], 1, source.view)
    expression = sums.scaled(scales * attribute(node, "alpha", 1.0)) + bias
    return Tensor(source.view.with_channels(len(weights)), expression, (node,))


def max_pool(lowering: Lowering, node: ir.Node) -> Tensor:
    window, view = _window(node, lowering.shape(operand(node, 0)), attribute(node, "kernel_shape"))
    covers_padding_only = any(pad >= window.size[side % 2] for side, pad in enumerate(window.pads))
    if window.dilations != (1, 1) or covers_padding_only or math.prod(window.size) > _MOST_POOL_TAPS:
        raise UnsupportedError("its window is dilated, very large, or can lie wholly in the padding")
    source = lowering.codes(operand(node, 0), planar=True)
    output = Buffer(view.grid, view.channels, source.buffer.encoding)

    def build() -> Call:
        return MaxPool(source.buffer.layout, window, output.layout), [source.buffer, output]

    lowering.work.append(Operation([node], [source.buffer], output, build))
    return Tensor(view, Expression.of(output).scaled(source.scale))


def global_average_pool(lowering: Lowering, node: ir.Node) -> Tensor:
    source = lowering.codes(operand(node, 0), planar=True)
    shape, buffer = source.view.shape, source.buffer
    count = math.prod(shape[2:])
    if 128 * count > _MOST_SUM:
        raise UnsupportedError("its sums could overflow 32 bits")
    low = 0 if buffer.encoding is Encoding.POSITIVE else -128 * count
    sums = Producer(
        [buffer], lambda epilogue: (ImageSum(buffer.layout, epilogue), [buffer]), low, 127 * count
    )
    view = View((*shape[:2], *(1 for _ in shape[2:])), planar=True)
    return Tensor(view, Expression.of(sums).scaled(source.scale / count), (node,))


def _product(
    lowering: Lowering, source: Codes, window: Window, weights: Array, groups: int, output: View
) -> Expression:
    bound = 128 * int(np.abs(weights).reshape(len(weights), -1).sum(axis=1).max())
    if bound > _MOST_SUM:
        raise UnsupportedError("its sums could overflow 32 bits")

    def build(epilogue: Epilogue) -> Call:
        planner = ProductPlanner(lowering.isa, source.buffer.layout, window, epilogue, weights, groups)
        kernel = lowering.choose(planner)
        return kernel, [source.buffer, *planner.constants(kernel)]

    sums = Producer([source.buffer], build, -bound, bound, macs=weights.size * math.prod(output.grid))
    return Expression.of(sums).scaled(source.scale)


def _int8_weights(node: ir.Node, output_axis: int) -> tuple[Array, Array]:
    """The weights with their output channels first, and the scale of each."""
    dequantise = operand(node, 1).producer()
    if dequantise is None or not is_op(dequantise, "DequantizeLinear"):
        raise UnsupportedError("its weights are not INT8")
    weights, scales = constant(operand(dequantise, 0)), constant(operand(dequantise, 1))
    zero_point = optional_operand(dequantise, 2)
    zeros = np.zeros(1) if zero_point is None else constant(zero_point)
    if weights is None or weights.dtype != np.int8 or weights.ndim < 2 or weights.size == 0:
        raise UnsupportedError("its weights are not constant INT8")
    if zeros is None or zeros.any() or weights.min() == -128:
        raise UnsupportedError("its weights are not symmetric, from -127 to 127")
    by_output = attribute(dequantise, "axis", 1) % weights.ndim == output_axis
    shapes = [(), (1,), weights.shape[output_axis : output_axis + 1]] if by_output else [(), (1,)]
    if (
        scales is None
        or scales.dtype != np.float32
        or scales.shape not in shapes
        or not np.isfinite(scales).all()
    ):
        raise UnsupportedError("its weights do not have one float32 scale for each output channel")
    return np.moveaxis(weights, output_axis, 0), scales.astype(np.float64).ravel()


def _bias(node: ir.Node, channels: int) -> Expression:
    value = optional_operand(node, 2)
    bias = np.zeros(1) if value is None else constant(value)
    if (
        bias is None
        or bias.shape not in ((), (1,), (channels,), (1, channels))
        or not np.isfinite(bias).all()
    ):
        raise UnsupportedError("its bias is not one constant for each channel")
    return Expression.constant(bias)


def _window(node: ir.Node, shape: Shape, size: Shape) -> tuple[Window, View]:
    """The node's window in two dimensions, and its output with the input's channels."""
    rank = len(shape) - 2
    if rank not in (1, 2) or len(size) != rank:
        raise UnsupportedError("kernels take one or two spatial axes")
    strides, dilations = attribute(node, "strides", [1] * rank), attribute(node, "dilations", [1] * rank)
    pads, rule = attribute(node, "pads", [0] * 2 * rank), attribute(node, "auto_pad", "NOTSET")
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise UnsupportedError("its attributes do not match its input")
    if min(*size, *strides, *dilations) < 1 or min(pads) < 0:
        raise UnsupportedError("its window is not valid")
    axes = [(1, 1, 1, 0, 0)] * (2 - rank)
    for axis, length in enumerate(shape[2:]):
        reach, stride = (size[axis] - 1) * dilations[axis] + 1, strides[axis]
        before, after = (pads[axis], pads[axis + rank]) if rule == "NOTSET" else (0, 0)
        if rule.startswith("SAME"):
            total = max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
            before = (total + (rule == "SAME_LOWER")) // 2
            after = total - before
        elif attribute(node, "ceil_mode", 0) and (spare := (length + before + after - reach) % stride):
            # The extra window counts only if it starts before the padding.
            starts_inside = length + before + after - reach - spare + stride < length + before
            after += (stride - spare) * starts_inside
        if max(before, after) > reach + length:
            raise UnsupportedError("its padding is wider than its input and window")
        axes.append((size[axis], stride, dilations[axis], before, after))
    sizes, steps, gaps, befores, afters = zip(*axes, strict=True)
    window = Window(sizes, steps, gaps, befores + afters)
    height, width = window.output_size(*(1, *shape[2:])[-2:])
    return window, View((*shape[:2], *(height, width)[-rank:]), planar=True)
