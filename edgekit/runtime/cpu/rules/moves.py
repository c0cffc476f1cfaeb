"""Operators that only pick or reorder pixels. A chain of them becomes one kernel, with a table of places."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, is_op, operand
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.gather import Gather
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding
from edgekit.runtime.cpu.expression import Expression, bounds_of
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.parameters import slices_of
from edgekit.runtime.cpu.tensor import Tensor, View

_MOST_SOURCES = 16
_MOST_PIXELS_TO_MERGE = 16


@dataclass(frozen=True)
class _Pixels:
    buffers: tuple[Buffer, ...]
    scale: float
    places: Array
    """Shaped as the tensor, but with one channel. They count through one buffer after another."""
    nodes: tuple[ir.Node, ...] = ()


class _Gathered(Producer):
    def __init__(self, pixels: _Pixels) -> None:
        def build(epilogue: Epilogue) -> Call:
            kernel = Gather(tuple(buffer.layout for buffer in pixels.buffers), epilogue)
            return kernel, [kernel.table(pixels.places), *pixels.buffers]

        super().__init__(pixels.buffers, build, *bounds_of(pixels.buffers[0]), only_moves=True)
        self.pixels = pixels


def moved(lowering: Lowering, node: ir.Node, output: ir.Value, array: Array) -> Array:
    """What a Transpose, Gather, Slice or Split with constant operands makes of an array."""
    axis = attribute(node, "axis", 0)
    if is_op(node, "Transpose"):
        return array.transpose(attribute(node, "perm"))
    if is_op(node, "Gather"):
        indices = constant(operand(node, 1))
        if indices is None or not np.all((-array.shape[axis] <= indices) & (indices < array.shape[axis])):
            raise UnsupportedError("its indices are not constants within its input")
        return np.asarray(array.take(indices, axis))
    if is_op(node, "Slice"):
        runs = {axis % array.ndim: run for axis, run in (slices_of(node) or {}).items()}
        return array[tuple(runs.get(axis, slice(None)) for axis in range(array.ndim))]
    start = sum(lowering.shape(earlier)[axis] for earlier in node.outputs[: output.index()])
    return array.take(range(start, start + lowering.shape(output)[axis]), axis)


def pick(lowering: Lowering, node: ir.Node) -> Tensor:
    """For Transpose, Gather and Slice."""
    source, output = operand(node, 0), node.outputs[0]
    if source not in lowering.tensors or (is_op(node, "Slice") and slices_of(node) is None):
        raise UnsupportedError("it does not take a constant run of a tensor on the kernels' side")
    old, shape = lowering.tensors[source].view, lowering.shape(output)
    axis, rank = old.channel_axis, len(old.shape)
    if is_op(node, "Transpose"):
        axis = list(attribute(node, "perm", range(rank)[::-1])).index(axis)
    else:
        touched = slices_of(node) if is_op(node, "Slice") else [attribute(node, "axis", 0)]
        touched = [other % rank for other in touched or ()]
        if axis in touched:
            raise UnsupportedError("it picks channels")
        axis += (len(shape) - rank) * any(other < axis for other in touched)
    if axis not in (1, len(shape) - 1):
        raise UnsupportedError("it leaves the channels between axes of pixels")
    pixels = _pixels(lowering, source, old.planar)
    return _gathered(pixels, moved(lowering, node, output, pixels.places), View(shape, axis == 1), node)


def join(lowering: Lowering, node: ir.Node, view: View) -> Tensor:
    """For a Concat along an axis of pixels."""
    values = [operand(node, index) for index in range(len(node.inputs))]
    parts = [_pixels(lowering, value, view.planar) for value in values]
    if len({(part.scale, part.buffers[0].encoding) for part in parts}) > 1:
        parts = [_pixels(lowering, value, view.planar, as_floats=True) for value in values]
    groups = list(dict.fromkeys(part.buffers for part in parts))
    buffers = tuple(buffer for group in groups for buffer in group)
    if len(buffers) > _MOST_SOURCES:
        raise UnsupportedError("it joins very many tensors")
    counts = [sum(math.prod(buffer.grid) for buffer in group) for group in groups]
    places = [part.places + sum(counts[: groups.index(part.buffers)]) for part in parts]
    nodes = tuple(dict.fromkeys(earlier for part in parts for earlier in part.nodes))
    joined = _Pixels(buffers, parts[0].scale, np.concatenate(places, attribute(node, "axis")), nodes)
    return _gathered(joined, joined.places, view, node)


def merge(lowering: Lowering, node: ir.Node) -> Tensor:
    """For a Reshape that makes the channels of neighbouring pixels those of one."""
    old, view = lowering.tensors[operand(node, 0)].view, View(lowering.shape(node.outputs[0]), planar=False)
    count, rest = divmod(view.channels, old.channels)
    if (
        old.channel_axis != len(old.shape) - 1
        or rest
        or count > _MOST_PIXELS_TO_MERGE
        or old.channels % CHANNEL_UNIT
    ):
        raise UnsupportedError("it mixes channels with pixels")
    pixels, part = _pixels(lowering, operand(node, 0), planar=False), view.with_channels(old.channels)
    merged = Buffer(view.grid, view.channels, pixels.buffers[0].encoding)
    for index, places in enumerate(pixels.places.reshape(-1, count).T):
        tensor = _gathered(replace(pixels, scale=1.0), places, part, node)
        lowering.store(
            tensor, merged.encoding is not Encoding.FLOAT, merged.part(index * old.channels, old.channels)
        )
    return Tensor(view, Expression.of(merged).scaled(pixels.scale))


def _pixels(lowering: Lowering, value: ir.Value, planar: bool, as_floats: bool = False) -> _Pixels:
    tensor = lowering.tensor(value, planar)
    shape = tensor.view.with_channels(1).shape
    atom, scale = tensor.expression.as_scaled_atom() or (None, 1.0)
    if isinstance(atom, _Gathered) and not as_floats:
        return _Pixels(atom.pixels.buffers, scale, atom.pixels.places.reshape(shape), tensor.nodes)
    buffer, scale = tensor.as_buffer()
    if buffer is None:
        buffer, scale = lowering.settle(value).as_buffer()
    assert buffer is not None
    if as_floats and (scale != 1 or buffer.encoding is not Encoding.FLOAT):
        buffer, scale = lowering.store(tensor, to_codes=False), 1.0
    return _Pixels((buffer,), scale, np.arange(math.prod(shape)).reshape(shape))


def _gathered(pixels: _Pixels, places: Array, view: View, node: ir.Node) -> Tensor:
    if places.size != math.prod(view.grid):
        raise UnsupportedError("its shapes do not add up")
    producer = _Gathered(replace(pixels, places=places))
    return Tensor(view, Expression.of(producer).scaled(pixels.scale), (*pixels.nodes, node))
