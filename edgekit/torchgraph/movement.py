"""Operators that pick, move or repeat values."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.graph.nodes import attribute
from edgekit.torchgraph.operator import Operator, pad_list, plain


def _shape(node: ir.Node, x: Tensor) -> Tensor:
    sizes = x.shape[attribute(node, "start", 0) : attribute(node, "end")]
    return torch.tensor(sizes, dtype=torch.int64, device=x.device)


def _reshape(node: ir.Node, x: Tensor, shape: Tensor) -> Tensor:
    copies_zeros = not attribute(node, "allowzero", 0)
    return x.reshape(
        [x.shape[at] if copies_zeros and not size else size for at, size in enumerate(shape.tolist())]
    )


def _flatten(node: ir.Node, x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[: attribute(node, "axis", 1)]), -1)


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted((axes.ravel() % (x.ndim + axes.numel())).tolist()):
        x = x.unsqueeze(axis)
    return x


def _gather(node: ir.Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = attribute(node, "axis", 0) % x.ndim
    picked = x.index_select(axis, indices.ravel() % x.shape[axis])
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    strides = [1] * len(starts) if steps is None else steps.tolist()
    cuts = map(slice, starts.tolist(), ends.tolist(), strides)
    for axis, cut in zip(range(len(starts)) if axes is None else axes.tolist(), cuts, strict=True):
        kept = range(x.shape[axis])[cut]
        rising = kept if kept.step > 0 else kept[::-1]
        x = x[(*[slice(None)] * (axis % x.ndim), slice(rising.start, rising.stop, rising.step))]
        x = x if kept.step > 0 else x.flip(axis)
    return x


def _split(node: ir.Node, x: Tensor, sizes: Tensor | None = None) -> Sequence[Tensor]:
    axis = attribute(node, "axis", 0)
    return x.chunk(len(node.outputs), axis) if sizes is None else x.split_with_sizes(sizes.tolist(), axis)


def _pad(
    node: ir.Node, x: Tensor, pads: Tensor, fill: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    padded = range(x.ndim) if axes is None else (axes % x.ndim).tolist()
    by_axis = dict(zip(padded, pads.reshape(2, -1).T.tolist(), strict=True))
    sizes, mode = (
        pad_list([by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]),
        attribute(node, "mode", "constant"),
    )
    if mode == "constant":
        return functional.pad(x, sizes, value=0 if fill is None else fill.item())
    if any(sizes[-4:]):
        raise NotImplementedError(f"mode {mode} on the first two axes")
    return functional.pad(x, sizes[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _depth_to_space(node: ir.Node, x: Tensor) -> Tensor:
    block = attribute(node, "blocksize")
    if attribute(node, "mode", "DCR") == "DCR":
        x = functional.channel_shuffle(x, block * block)
    return functional.pixel_shuffle(x, block)


def _space_to_depth(node: ir.Node, x: Tensor) -> Tensor:
    return functional.channel_shuffle(functional.pixel_unshuffle(x, attribute(node, "blocksize")), x.shape[1])


def _constant_of_shape(node: ir.Node, shape: Tensor) -> Tensor:
    value = attribute(node, "value")
    fill = torch.tensor(0.0 if value is None else value.numpy(), device=shape.device)
    return fill.reshape(()).expand(shape.tolist())


def _range(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype, device=start.device)


OPERATORS: dict[str, Operator] = {
    "Identity": plain(lambda x: x),
    "Shape": _shape,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": plain(lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist())),
    "Unsqueeze": plain(_unsqueeze),
    "Transpose": lambda node, x: x.permute(list(attribute(node, "perm", range(x.ndim)[::-1]))),
    "Concat": lambda node, *parts: torch.cat(parts, attribute(node, "axis")),
    "Split": _split,
    "Slice": plain(_slice),
    "Gather": _gather,
    "Pad": _pad,
    "Expand": plain(lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape.tolist()))),
    "Tile": plain(lambda x, repeats: x.repeat(repeats.tolist())),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "ConstantOfShape": _constant_of_shape,
    "Range": plain(_range),
}
