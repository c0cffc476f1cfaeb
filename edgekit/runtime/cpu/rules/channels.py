"""Joining and splitting along the channels, which mostly moves nothing."""

import itertools

import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, is_op, operand, sole_consumer
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, round_up
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering, Stored, symmetric_scale
from edgekit.runtime.cpu.operations import Buffer, UnsupportedError
from edgekit.runtime.cpu.rules import moves
from edgekit.runtime.cpu.rules.parameters import slices_of
from edgekit.runtime.cpu.tensor import Tensor, View


def concatenate(lowering: Lowering, node: ir.Node) -> Tensor:
    values = [operand(node, index) for index in range(len(node.inputs))]
    held = next(lowering.tensors[value] for value in values if value in lowering.tensors)
    view = View(lowering.shape(node.outputs[0]), held.view.planar)
    if attribute(node, "axis") % len(view.shape) != view.channel_axis:
        return moves.join(lowering, node, view)
    parts = [_zeros(lowering, value, view.planar) or lowering.tensor(value, view.planar) for value in values]
    starts = list(itertools.accumulate((part.view.channels for part in parts[:-1]), initial=0))
    scale = _joint_scale(node, [part for part in parts if part.expression.gains])
    is_positive = all(part.expression.bounds[0] >= 0 for part in parts)
    encoding = Encoding.FLOAT if scale is None else lowering.encoding(is_positive)
    # A part is written in whole vectors, so one that ends off their grid spills into the next.
    room = max(
        start + round_up(part.view.channels, CHANNEL_UNIT) for start, part in zip(starts, parts, strict=True)
    )
    joined = Buffer(view.grid, view.channels, encoding, least_room=room)
    for start, part in zip(starts, parts, strict=True):
        buffer, held_scale = part.as_buffer()
        is_aligned = all(earlier % CHANNEL_UNIT == 0 for earlier in starts if earlier <= start)
        if buffer is not None and is_aligned and held_scale == (scale or 1) and _can_join(buffer, joined):
            joined.adopt(buffer, start)
        else:
            scaled = Tensor(part.view, part.expression.scaled(1 / (scale or 1)), (*part.nodes, node))
            lowering.store(scaled, scale is not None, into=joined.part(start, part.view.channels))
    return Tensor(view, Expression.of(joined).scaled(scale or 1))


def _zeros(lowering: Lowering, value: ir.Value, planar: bool) -> Tensor | None:
    """Networks from TensorFlow Lite widen a skip connection with channels of zeros."""
    fixed = constant(value)
    if fixed is None or fixed.any():
        return None
    return Tensor(View(lowering.shape(value), planar), Expression.constant(0))


def _joint_scale(node: ir.Node, parts: list[Tensor]) -> float | None:
    """The scale at which the result can be held as codes without changing what the graph computes."""
    reader = sole_consumer(node.outputs[0])
    if is_op(reader, "QuantizeLinear") and (scale := symmetric_scale(reader)):
        return scale
    scales = {
        None if buffer is None or buffer.encoding is Encoding.FLOAT else scale
        for buffer, scale in map(Tensor.as_buffer, parts)
    }
    return scales.pop() if len(scales) == 1 else None


def _can_join(buffer: Buffer, joined: Buffer) -> bool:
    is_whole = buffer.parent is None and buffer.layout.room == buffer.channels and not buffer.is_tight
    is_alike = (buffer.grid, buffer.encoding) == (joined.grid, joined.encoding)
    return is_whole and is_alike and not buffer.border_code


def split(lowering: Lowering, node: ir.Node) -> list[Tensor]:
    source = _source(lowering, node, attribute(node, "axis", 0))
    sizes = [lowering.shape(output)[source.view.channel_axis] for output in node.outputs]
    if sum(sizes) != source.view.channels:
        raise UnsupportedError("its sizes do not add up")
    return [_part(source, *pair) for pair in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)]


def slice_channels(lowering: Lowering, node: ir.Node) -> Tensor:
    slices, view = slices_of(node), lowering.tensors[operand(node, 0)].view
    if slices is None or [axis % len(view.shape) for axis in slices] != [view.channel_axis]:
        return moves.pick(lowering, node)
    ((axis, run),) = slices.items()
    source = _source(lowering, node, axis)
    kept = range(source.view.channels)[run]
    return _part(source, kept.start, len(kept))


def _source(lowering: Lowering, node: ir.Node, axis: int) -> Stored:
    view = lowering.tensors[operand(node, 0)].view
    _require_channel_axis(axis, view)
    return lowering.stored(operand(node, 0), view.planar)


def _part(source: Stored, start: int, size: int) -> Tensor:
    return Tensor(
        source.view.with_channels(size), Expression.of(source.buffer.part(start, size)).scaled(source.scale)
    )


def _require_channel_axis(axis: int, view: View) -> None:
    if axis % len(view.shape) != view.channel_axis:
        raise UnsupportedError("its axis is not that of the channels")
