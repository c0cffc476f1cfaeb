"""Operators that only pick or reorder pixels, or channels. A chain of them becomes one kernel."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, is_op, operand
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.gather import MOST_PICKS, Gather, PickChannels
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding
from edgekit.runtime.cpu.expression import Expression, bounds_of
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.parameters import slices_of
from edgekit.runtime.cpu.rules.traces import moved, moves_before, trace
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


def rearrange(lowering: Lowering, node: ir.Node, value: ir.Value) -> Tensor:
    """For the end of a chain that mixes channels with pixels on its way, as a channel shuffle does."""
    origin, shape = moves_before(value, lowering.tensors)[0], lowering.shape(value)
    if origin not in lowering.tensors:
        raise UnsupportedError("its input is not on the kernels' side")
    old = lowering.tensors[origin].view
    for view in (View(shape, old.planar), View(shape, not old.planar)):
        keeps_count = math.prod(view.grid) == math.prod(old.grid)
        if not keeps_count and view.channels != old.channels:
            continue
        traced = trace(lowering, value, lowering.tensors)
        positions = np.moveaxis(traced.positions, view.channel_axis, -1).reshape(-1, view.channels)
        places, channels = old.locate(positions)
        if (places != places[:, :1]).any() or (channels != channels[:1]).any():
            continue
        places, channels = places[:, 0], channels[0]
        if np.array_equal(channels, np.arange(old.channels)):
            pixels = _pixels(lowering, origin, old.planar)
            pixels = replace(
                pixels, scale=pixels.scale * traced.factor, nodes=pixels.nodes + traced.nodes[:-1]
            )
            return _gathered(pixels, pixels.places.ravel()[places], view, node)
        if keeps_count and np.array_equal(places, np.arange(len(places))):
            source = lowering.stored(origin, old.planar)
            picked = picked_channels(source.buffer, channels).scaled(source.scale * traced.factor)
            return Tensor(view, picked, traced.nodes)
    raise UnsupportedError("it mixes channels with pixels")


def picked_channels(buffer: Buffer, picks: Array) -> Expression:
    if picks.size > MOST_PICKS:
        raise UnsupportedError("it reorders very many channels")

    def build(epilogue: Epilogue) -> Call:
        return PickChannels(buffer.layout, epilogue, tuple(picks.ravel().tolist())), [buffer]

    return Expression.of(Producer([buffer], build, *bounds_of(buffer), only_moves=True))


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
