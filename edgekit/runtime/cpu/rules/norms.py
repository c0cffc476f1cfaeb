"""Layer norm and softmax."""

import math

import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, operand, optional_operand
from edgekit.kernels.normalise import LayerNorm, Softmax
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Producer, UnsupportedError
from edgekit.runtime.cpu.tensor import Tensor, View

_SOFTMAX_OVER_ONE_AXIS_SINCE = 13


def layer_norm(lowering: Lowering, node: ir.Node) -> Tensor:
    view = View(lowering.shape(operand(node, 0)), planar=False)
    if attribute(node, "axis", -1) % len(view.shape) != view.channel_axis:
        raise UnsupportedError("it spans more than the last axis")
    gain, shift = (_row(optional_operand(node, index), view) for index in (1, 2))
    source = lowering.stored(operand(node, 0), planar=False)
    buffer, epsilon = source.buffer, attribute(node, "epsilon", 1e-5) / source.scale**2
    bound = math.sqrt(view.channels)
    normal = Producer([buffer], lambda end: (LayerNorm(buffer.layout, end, epsilon), [buffer]), -bound, bound)
    return Tensor(view, Expression.of(normal) * gain + shift, (node,))


def _row(value: ir.Value | None, view: View) -> Expression:
    if value is None:
        return Expression.constant(0)
    given = constant(value)
    row = None if given is None else view.per_channel(given)
    if row is None:
        raise UnsupportedError("its gain and shift are not one constant for each channel")
    return Expression.constant(row)


def softmax(lowering: Lowering, node: ir.Node) -> Tensor:
    assert node.graph is not None
    view = lowering.tensors[operand(node, 0)].view
    is_modern = node.graph.opset_imports[""] >= _SOFTMAX_OVER_ONE_AXIS_SINCE
    axis = attribute(node, "axis", -1 if is_modern else 1) % len(view.shape)
    if axis != view.channel_axis or not (is_modern or axis == len(view.shape) - 1):
        raise UnsupportedError("its axis is not that of the channels")
    source = lowering.stored(operand(node, 0), view.planar)
    buffer = source.buffer
    shares = Producer([buffer], lambda end: (Softmax(buffer.layout, end, source.scale), [buffer]), 0, 1)
    return Tensor(view, Expression.of(shares), (node,))
