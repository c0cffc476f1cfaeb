"""Operators that move pixels."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, operand, optional_operand
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.layout import MOST_TILE_PIXELS, Encoding
from edgekit.kernels.resample import Resample
from edgekit.runtime.cpu.expression import Expression, bounds_of
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Pads, Producer, UnsupportedError
from edgekit.runtime.cpu.rules import views
from edgekit.runtime.cpu.rules.parameters import edge_pads_of, pads_of
from edgekit.runtime.cpu.tensor import Tensor, View

_MOST_BLOCK_SIZE = 4
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(lowering: Lowering, node: ir.Node) -> Tensor:
    before, after = lowering.shape(operand(node, 0)), lowering.shape(node.outputs[0])
    mode, scales = attribute(node, "mode", "nearest"), optional_operand(node, 2)
    is_plain = not any(attribute(node, name) for name in ("antialias", "axes")) and len(node.inputs) > 2
    if not is_plain or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("it is antialiased, or does not state its size plainly")
    if len(before) != 4 or before[:2] != after[:2] or mode not in ("nearest", "linear"):
        raise UnsupportedError("kernels resize only the rows and columns of images, nearest or linear")
    factors = np.zeros(0) if scales is None else constant(scales)
    if factors is None:
        raise UnsupportedError("its scales are not constant")
    if factors.size == 0:
        factors = np.array(after, np.float32) / np.array(before, np.float32)
    places = [_source_places(node, before[axis], after[axis], factors[axis]) for axis in (2, 3)]
    if mode == "nearest":
        rounding = _ROUNDINGS.get(attribute(node, "nearest_mode", "round_prefer_floor"))
        if rounding is None:
            raise UnsupportedError("its rounding is unknown")
        places = list(map(rounding, places))
    places = [np.clip(axis, 0, length - 1) for axis, length in zip(places, before[2:], strict=True)]
    source = lowering.stored(operand(node, 0), planar=True)
    values = _resampled(source.buffer, places, blends=mode == "linear")
    return Tensor(View(after, planar=True), values.scaled(source.scale), (node,))


def _source_places(node: ir.Node, before: int, after: int, factor: np.float32) -> Array:
    """In float32, as in ONNX Runtime, so that a place on the edge between two pixels falls the same way."""
    index, rule = np.arange(after, dtype=np.float32), attribute(node, "coordinate_transformation_mode")
    if rule == "asymmetric":
        return index / factor
    if rule == "align_corners":
        return index * np.float32(before - 1) / np.float32(max(after - 1, 1))
    if rule == "pytorch_half_pixel" and after == 1:
        return index
    if rule in (None, "half_pixel", "pytorch_half_pixel"):
        return (index + np.float32(0.5)) / factor - np.float32(0.5)
    raise UnsupportedError(f"there is no kernel for the coordinates '{rule}'")


def pad(lowering: Lowering, node: ir.Node) -> Tensor:
    before, view = lowering.shape(operand(node, 0)), View(lowering.shape(node.outputs[0]), planar=True)
    amounts = constant(optional_operand(node, 1))
    if amounts is not None and not amounts.any() and operand(node, 0) in lowering.tensors:
        return views.reshape(lowering, node)
    if attribute(node, "mode", "constant") == "constant":
        return _pad_with_constant(lowering, node, pads_of(node, before), view)
    starts = edge_pads_of(node, before)[:2]
    places = [
        np.clip(np.arange(after) - start, 0, length - 1)
        for start, length, after in zip(starts, before[2:], view.shape[2:], strict=True)
    ]
    source = lowering.stored(operand(node, 0), planar=True)
    return Tensor(view, _resampled(source.buffer, places).scaled(source.scale), (node,))


def _pad_with_constant(lowering: Lowering, node: ir.Node, pads: Pads, view: View) -> Tensor:
    """Moves nothing: the buffer's border holds the constant."""
    given = optional_operand(node, 2)
    filler = np.zeros(1) if given is None else constant(given)
    if filler is None or filler.size != 1:
        raise UnsupportedError("it does not pad with a constant number")
    source = lowering.stored(operand(node, 0), planar=True)
    code = filler.item() / source.scale
    if code not in (range(1) if source.buffer.encoding is Encoding.FLOAT else range(-128, 128)):
        raise UnsupportedError("it pads with neither zero nor one of its input's INT8 codes")
    padded = lowering.bordered(source.buffer, pads, int(code)).padded(pads)
    return Tensor(view, Expression.of(padded).scaled(source.scale))


def depth_to_space(lowering: Lowering, node: ir.Node) -> Tensor:
    block, view = attribute(node, "blocksize"), View(lowering.shape(node.outputs[0]), planar=True)
    source = lowering.stored(operand(node, 0), planar=True)
    places = [np.arange(length) for length in view.shape[2:]]
    if attribute(node, "mode", "DCR") == "DCR":
        values = spread_channels(source.buffer, places, (block, block))
    elif block <= _MOST_BLOCK_SIZE and source.buffer.layout.pixels >= MOST_TILE_PIXELS:
        channels = [places[0] % block * block, places[1] % block]
        values = _resampled(source.buffer, [axis // block for axis in places], channels, block * block)
    else:
        raise UnsupportedError("its blocks are very large for its image")
    return Tensor(view, values.scaled(source.scale), (node,))


def spread_channels(buffer: Buffer, places: Sequence[Array], strides: Sequence[int]) -> Expression:
    """The chosen rows and columns of a finer grid, whose (row, column, channel) are the buffer's channels."""
    channels = buffer.channels // (strides[0] * strides[1])
    first_channels = [places[0] % strides[0] * strides[1] * channels, places[1] % strides[1] * channels]
    return _resampled(buffer, [places[0] // strides[0], places[1] // strides[1]], first_channels)


def _resampled(
    buffer: Buffer,
    places: Sequence[Array],
    first_channels: Sequence[Array | int] = (0, 0),
    channel_step: int = 1,
    blends: bool = False,
) -> Expression:
    def build(epilogue: Epilogue) -> Call:
        kernel = Resample(buffer.layout, epilogue, blends, places[0], channel_step)
        return kernel, [
            buffer,
            *(kernel.table(axis, places[axis], first_channels[axis]) for axis in range(2)),
        ]

    return Expression.of(Producer([buffer], build, *bounds_of(buffer)))
