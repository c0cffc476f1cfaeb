"""Joining and splitting along the channels, which mostly moves nothing."""

import itertools

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand, sole_consumer
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, round_up
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering, Stored, symmetric_scale
from edgekit.runtime.cpu.operations import Buffer, UnsupportedError
from edgekit.runtime.cpu.rules import moves, resampling
from edgekit.runtime.cpu.rules.parameters import slices_of
from edgekit.runtime.cpu.tensor import Tensor, View


def concatenate(lowering: Lowering, node: ir.Node) -> Tensor:
    values = [operand(node, index) for index in range(len(node.inputs))]
    held = next(lowering.tensors[value] for value in values if value in lowering.tensors)
    view = View(lowering.shape(node.outputs[0]), held.view.planar)
    if attribute(node, "axis") % len(view.shape) != view.channel_axis:
        return moves.join(lowering, node, view)
    # Networks from TensorFlow Lite widen a skip connection with channels of zeros.
    parts = [
        _zeros(View(lowering.shape(value), view.planar))
        if _is_zero(value)
        else lowering.tensor(value, view.planar)
        for value in values
    ]
    return _joined(lowering, node, parts, view)


def pad(lowering: Lowering, node: ir.Node) -> Tensor:
    """Zeros round the channels are a concatenation. Any other Pad is one of pixels."""
    tensor, amounts = lowering.tensors.get(operand(node, 0)), constant(optional_operand(node, 1))
    if tensor is None or amounts is None or amounts.shape != (2 * len(tensor.view.shape),):
        return resampling.pad(lowering, node)
    view, filler = tensor.view, optional_operand(node, 2)
    ends = amounts.reshape(2, -1)[:, view.channel_axis]
    if not ends.any() or np.count_nonzero(amounts) > np.count_nonzero(ends) or optional_operand(node, 3):
        return resampling.pad(lowering, node)
    adds_zeros = attribute(node, "mode", "constant") == "constant" and (filler is None or _is_zero(filler))
    if ends.min() < 0 or not adds_zeros:
        raise UnsupportedError("kernels add only zeros to the channels")
    before, after = ([_zeros(view.with_channels(count))] if count else [] for count in ends.tolist())
    return _joined(
        lowering, node, [*before, tensor, *after], view.with_channels(view.channels + int(ends.sum()))
    )


def _joined(lowering: Lowering, node: ir.Node, parts: list[Tensor], view: View) -> Tensor:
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


def _is_zero(value: ir.Value) -> bool:
    fixed = constant(value)
    return fixed is not None and not fixed.any()


def _zeros(view: View) -> Tensor:
    return Tensor(view, Expression.constant(0))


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
    if run.step > 1:
        raise UnsupportedError("it skips channels")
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
