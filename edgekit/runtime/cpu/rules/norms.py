"""Layer, group and instance norm, and softmax."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.kernels.normalise import MOST_GROUPED_CHANNELS, GroupMeans, LayerNorm, Softmax
from edgekit.runtime.cpu.expression import Expression, apply
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.pools import image_means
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


def instance_norm(lowering: Lowering, node: ir.Node) -> Tensor:
    return _over_groups(lowering, node, operand(node, 0), (node,))


def group_norm(lowering: Lowering, node: ir.Node) -> Tensor:
    """For the last node of Reshape, InstanceNormalization, Reshape, which is how torch writes it."""
    norm = operand(node, 0).producer()
    grouping = operand(norm, 0).producer() if norm and is_op(norm, "InstanceNormalization") else None
    if norm is None or grouping is None or not is_op(grouping, "Reshape"):
        raise UnsupportedError("it is not a group norm")
    return _over_groups(lowering, norm, operand(grouping, 0), (grouping, norm, node))


def _over_groups(lowering: Lowering, norm: ir.Node, value: ir.Value, nodes: tuple[ir.Node, ...]) -> Tensor:
    view, grouped = (
        View(lowering.shape(value), planar=True),
        View(lowering.shape(operand(norm, 0)), planar=True),
    )
    size, rest = divmod(view.channels, grouped.channels)
    if rest or view.shape[0] != grouped.shape[0] or view.shape != lowering.shape(nodes[-1].outputs[0]):
        raise UnsupportedError("its groups are not runs of one image's channels")
    if view.channels > MOST_GROUPED_CHANNELS:
        raise UnsupportedError("it has very many channels")
    gain, shift = (constant(optional_operand(norm, index)) for index in (1, 2))
    if gain is None or shift is None or not gain.shape == shift.shape == (grouped.channels,):
        raise UnsupportedError("its gain and shift are not one constant for each channel")
    source = lowering.stored(value, planar=True)

    def stored(row: Expression) -> Buffer:
        return lowering.store(Tensor(View(view.shape[:2], planar=True), row, nodes), to_codes=False)

    def group_means(centre: Buffer | None = None) -> Expression:
        if size == 1:
            return image_means(source.buffer, centre)
        means = stored(image_means(source.buffer, centre))
        return Expression.of(
            Producer([means], lambda end: (GroupMeans(means.layout, end, size), [means]), -math.inf, math.inf)
        )

    mean = stored(group_means())
    variance = group_means(mean) + Expression.constant(attribute(norm, "epsilon", 1e-5) / source.scale**2)
    factor = stored(apply("div", Expression.constant(np.repeat(gain, size)), apply("sqrt", variance)))
    centred = Expression.of(source.buffer) + Expression.of(mean).scaled(-1)
    return Tensor(view, centred * Expression.of(factor) + Expression.constant(np.repeat(shift, size)), nodes)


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
