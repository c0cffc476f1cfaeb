"""Convolutions and matrix products."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, operand
from edgekit.kernels import depthwise
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.product_plan import ProductPlanner
from edgekit.kernels.window import Window
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering, Stored
from edgekit.runtime.cpu.operations import Call, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.parameters import bias_of, weights_of, window_of
from edgekit.runtime.cpu.rules.resampling import spread_channels
from edgekit.runtime.cpu.tensor import Tensor, View

MOST_SUM = 2**31 - 1


def convolution(lowering: Lowering, node: ir.Node) -> Tensor:
    weights, scales = weights_of(node, output_axis=0)
    shape, groups = lowering.shape(operand(node, 0)), attribute(node, "group", 1)
    if weights.ndim != len(shape) or weights.shape[1] * groups != shape[1] or len(weights) % groups:
        raise UnsupportedError("its weights do not match its input")
    window, view = window_of(node, shape, weights.shape[2:])
    weights = weights.reshape(*weights.shape[:2], *window.size)
    sums = weighted_sums(lowering, _source(lowering, node, weights, True), window, weights, groups, view)
    return Tensor(
        view.with_channels(len(weights)), sums.scaled(scales) + bias_of(node, len(weights)), (node,)
    )


def transposed_convolution(lowering: Lowering, node: ir.Node) -> Tensor:
    """As one plain convolution for each phase of the stride, whose results are then woven together."""
    weights, scales = weights_of(node, output_axis=1)
    shape, output = lowering.shape(operand(node, 0)), lowering.shape(node.outputs[0])
    rank = len(shape) - 2
    strides, pads = attribute(node, "strides", [1] * rank), attribute(node, "pads", [0] * 2 * rank)
    is_plain = attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1}
    states_pads = attribute(node, "auto_pad", "NOTSET") == "NOTSET" and not attribute(node, "output_shape")
    if not (is_plain and states_pads and rank in (1, 2)):
        raise UnsupportedError("it lacks one or two spatial axes or plain padding, or has groups or dilation")
    if min(pads) < 0 or weights.ndim != len(shape) or weights.shape[1] != shape[1]:
        raise UnsupportedError("its window is not valid")
    result = View(output, planar=True)
    if rank == 1:
        weights, strides, pads = weights[:, :, None], [1, *strides], [0, *pads]
        shape, output = ((*sizes[:2], 1, sizes[2]) for sizes in (shape, output))
    channels, inputs, height, width = weights.shape
    rows, columns = -(-height // strides[0]), -(-width // strides[1])
    spare = [(0, 0), (0, 0), (0, rows * strides[0] - height), (0, columns * strides[1] - width)]
    phases = np.pad(weights, spare).reshape(channels, inputs, rows, strides[0], columns, strides[1])
    phases = phases[:, :, ::-1, :, ::-1].transpose(3, 5, 0, 1, 2, 4).reshape(-1, inputs, rows, columns)
    places = [np.arange(output[axis + 2]) + pads[axis] for axis in range(2)]
    below, right = (max(int(places[axis][-1]) // strides[axis] + 1 - shape[axis + 2], 0) for axis in range(2))
    window = Window((rows, columns), pads=(rows - 1, columns - 1, below, right))
    view = View((shape[0], len(phases), *window.output_size(*shape[2:])), planar=True)
    sums = weighted_sums(lowering, _source(lowering, node, weights, True), window, phases, 1, view)
    woven = spread_channels(lowering.store(Tensor(view, sums, (node,)), to_codes=False), places, strides)
    return Tensor(result, woven.scaled(scales) + bias_of(node, channels))


def matrix_product(lowering: Lowering, node: ir.Node) -> Tensor:
    if attribute(node, "transA", 0):
        raise UnsupportedError("its input is transposed")
    weights, scales = weights_of(node, output_axis=0 if attribute(node, "transB", 0) else 1)
    if weights.ndim != 2 or lowering.shape(operand(node, 0))[-1:] != weights.shape[1:]:
        raise UnsupportedError("its weights are not one matrix that matches its input")
    bias = bias_of(node, len(weights)).scaled(attribute(node, "beta", 1.0))
    source = _source(lowering, node, weights, planar=False)
    sums = weighted_sums(lowering, source, Window(), weights[:, :, None, None], 1, source.view)
    expression = sums.scaled(scales * attribute(node, "alpha", 1.0)) + bias
    return Tensor(source.view.with_channels(len(weights)), expression, (node,))


def _source(lowering: Lowering, node: ir.Node, weights: Array, planar: bool) -> Stored:
    fetch = lowering.codes if weights.dtype == np.int8 else lowering.floats
    return fetch(operand(node, 0), planar)


def weighted_sums(
    lowering: Lowering, source: Stored, window: Window, weights: Array, groups: int, output: View
) -> Expression:
    """For (out, in, height, width) weights of the source's own type."""
    bound = math.inf
    if weights.dtype == np.int8:
        bound = 128 * int(np.abs(weights).reshape(len(weights), -1).sum(axis=1).max())
        if 2 * bound > MOST_SUM:
            raise UnsupportedError("its sums could overflow 32 bits")
    is_depthwise = (
        1 < groups == len(weights) == source.buffer.channels
        and math.prod(window.size) <= depthwise.MOST_TAPS
        and max(window.strides[1], window.dilations[1]) <= depthwise.MOST_COLUMN_STEP
    )
    buffer = lowering.bordered(source.buffer, window.pads)

    def build(epilogue: Epilogue) -> Call:
        if is_depthwise:
            separate = depthwise.Depthwise(buffer.layout, window, epilogue)
            return separate, [buffer, *separate.constants(lowering.isa, weights[:, 0])]
        planner = ProductPlanner(lowering.isa, buffer.layout, window, epilogue, weights, groups)
        kernel = lowering.choose(planner)
        return kernel, [buffer, *planner.constants(kernel)]

    macs = weights.size * math.prod(output.grid)
    sums = Producer([buffer], build, -bound, bound, macs, writes_once=not is_depthwise)
    return Expression.of(sums).scaled(source.scale)
