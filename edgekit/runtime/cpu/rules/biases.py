"""What is added to attention's scores: masks, and biases for relative positions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.graph.nodes import constant, is_op, operand
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Operand, UnsupportedError
from edgekit.runtime.cpu.tensor import View

_MOST_NODES = 6


@dataclass(frozen=True)
class Bias:
    layout: Callable[[], Layout]
    """A plane for each image, a pixel for each key, and a channel for each query or one for all.

    A buffer's layout is settled only when the whole graph has been lowered.
    """
    operands: list[Operand]
    """The planes, and which of them each head of each image takes."""


def biases_before(scores: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    """The scores before any were added, and the Add and Reshape nodes since."""
    passed: list[ir.Node] = []
    while (node := scores.producer()) and is_op(node, "Add", "Reshape") and len(passed) < _MOST_NODES:
        passed.append(node)
        scores = operand(node, 0)
    return scores, passed


def bias_of_scores(lowering: Lowering, adds: list[ir.Node], shape: Shape) -> Bias:
    """`shape` is (images, heads, queries, keys)."""
    values = [operand(add, 1) for add in adds]
    shapes = [(1, 1, *lowering.shape(value)) for value in values]
    wholes = [lowering.shape(add.outputs[0]) for add in adds]
    if any(w[-2:] != shape[2:] or math.prod(w) != math.prod(shape) for w in wholes) or any(
        own[-1] != shape[-1] for own in shapes
    ):
        raise UnsupportedError("what is added to its scores is not a number for each key")
    choices = [_plane_of_each_head(*pair) for pair in zip(shapes, wholes, strict=True)]
    arrays = [array for array in map(constant, values) if array is not None]
    if len(arrays) == len(values):
        return _summed(
            [array.reshape(-1, *own[-2:]) for array, own in zip(arrays, shapes, strict=True)], choices
        )
    if len(values) > 1:
        raise UnsupportedError("it has more than one mask")
    view = View((math.prod(shapes[0][:-2]), *shapes[0][-2:]), planar=True)
    buffer, _ = lowering.imported(values[0], view).as_buffer()
    if buffer is None or buffer.encoding is not Encoding.FLOAT:
        raise UnsupportedError("its mask is quantised")
    return Bias(lambda: buffer.layout, [buffer, choices[0]])


def _plane_of_each_head(own: Shape, whole: Shape) -> Array:
    planes = np.arange(math.prod(own[:-2]), dtype=np.int32).reshape(own[:-2])
    return np.broadcast_to(planes, (1, 1, *whole[:-2])).ravel()


def _summed(arrays: list[Array], choices: list[Array]) -> Bias:
    """Only the combinations that occur, so that a batch costs no more than one image."""
    combinations, choice = np.unique(np.stack(choices, axis=1), axis=0, return_inverse=True)
    planes = np.sum(np.broadcast_arrays(*(a[c] for a, c in zip(arrays, combinations.T, strict=True))), axis=0)
    count, queries, keys = planes.shape
    stored = np.pad(planes.swapaxes(1, 2).ravel(), (0, CHANNEL_UNIT))  # Queries are read in whole vectors.
    layout = Layout(count, 1, keys, queries, Encoding.FLOAT, room=queries)
    return Bias(lambda: layout, [stored, choice.astype(np.int32)])
