"""Reads a layer's weights, bias and window, and refuses those that no kernel takes."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.kernels.window import Window
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.operations import Pads, UnsupportedError
from edgekit.runtime.cpu.tensor import View


def weights_of(node: ir.Node, output_axis: int) -> tuple[Array, Array]:
    """The weights, int8 or float32, with their output channels first, and the scale of each."""
    floats = constant(operand(node, 1))
    if floats is None:
        return _int8_weights(node, output_axis)
    if floats.dtype != np.float32 or floats.ndim < 2 or floats.size == 0:
        raise UnsupportedError("its weights are neither INT8 nor a float32 matrix")
    return np.moveaxis(floats, output_axis, 0), np.ones(1)


def _int8_weights(node: ir.Node, output_axis: int) -> tuple[Array, Array]:
    dequantise = operand(node, 1).producer()
    if dequantise is None or not is_op(dequantise, "DequantizeLinear"):
        raise UnsupportedError("its weights are not constant")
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


def bias_of(node: ir.Node, channels: int) -> Expression:
    value = optional_operand(node, 2)
    bias = np.zeros(1) if value is None else constant(value)
    if (
        bias is None
        or bias.shape not in ((), (1,), (channels,), (1, channels))
        or not np.isfinite(bias).all()
    ):
        raise UnsupportedError("its bias is not one constant for each channel")
    return Expression.constant(bias)


def slices_of(node: ir.Node) -> dict[int, slice] | None:
    """By axis, for a Slice node whose operands are constant and which steps forwards."""
    values = [optional_operand(node, index) for index in range(1, 5)]
    starts, ends, axes, steps = map(constant, values)
    if starts is None or ends is None:
        return None
    axes = np.arange(starts.size) if values[2] is None else axes
    steps = np.ones(starts.size, np.int64) if values[3] is None else steps
    if axes is None or steps is None or (steps < 1).any():
        return None
    if not starts.shape == ends.shape == axes.shape == steps.shape == (axes.size,):
        return None
    return dict(zip(axes.tolist(), map(slice, starts.tolist(), ends.tolist(), steps.tolist()), strict=True))


def pads_of(node: ir.Node, shape: Shape) -> Pads:
    """For a Pad node. A single spatial axis counts as columns."""
    pads = constant(optional_operand(node, 1))
    if pads is None or pads.shape != (2 * len(shape),) or optional_operand(node, 3) is not None:
        raise UnsupportedError("it does not give a constant amount for each axis")
    before, after = pads.reshape(2, -1).tolist()
    if len(shape) not in (3, 4) or any(before[:2] + after[:2]) or pads.min() < 0:
        raise UnsupportedError("kernels add only rows and columns to images")
    return before[-2], before[-1], after[-2], after[-1]


def edge_pads_of(node: ir.Node, shape: Shape) -> Pads:
    if attribute(node, "mode") != "edge" or len(shape) != 4:
        raise UnsupportedError("it neither adds a constant nor repeats the edges of an image")
    return pads_of(node, shape)


def window_of(node: ir.Node, shape: Shape, size: Shape) -> tuple[Window, View]:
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
