"""Finds multi-head attention among the reshapes and transposes in which exporters spell it.

Instead of matching each spelling, those nodes are run on an array of positions, and the result is compared
with what the kernel assumes.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.kernels import attention
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.layout import CHANNEL_UNIT
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.biases import bias_of_scores, biases_before
from edgekit.runtime.cpu.rules.moves import moved
from edgekit.runtime.cpu.rules.parameters import slices_of
from edgekit.runtime.cpu.tensor import Tensor, View

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Identity")
_MOST_NODES = 16
_NOT_ATTENTION = "it is not attention"


@dataclass(frozen=True)
class _Trace:
    """A value as some elements of an earlier one, times a number."""

    origin: ir.Value
    positions: Array
    factor: float = 1.0
    nodes: tuple[ir.Node, ...] = ()


def attend(lowering: Lowering, node: ir.Node) -> Tensor:
    """For the node that joins the heads again."""
    product = _producer(_moves_before(node.outputs[0])[0], "MatMul")
    softmax = _producer(operand(product, 0), "Softmax")
    mixed = _trace(lowering, node.outputs[0])
    unbiased, adding = biases_before(operand(softmax, 0))
    scores = _trace(lowering, unbiased)
    comparison = _producer(scores.origin, "MatMul")
    traces = [
        _trace(lowering, value)
        for value in (operand(comparison, 0), operand(comparison, 1), operand(product, 1))
    ]
    queries, keys, values = (trace.positions for trace in traces)
    joined = View(lowering.shape(node.outputs[0]), planar=False)
    batch, height, length = joined.grid
    if (
        height > 1
        or min(queries.ndim, keys.ndim, values.ndim) < 3
        or queries.shape[-2] != length
        or math.prod(queries.shape[:-2]) % batch
    ):
        raise UnsupportedError(_NOT_ATTENTION)
    heads, key_count = queries.size // (batch * length * queries.shape[-1]), keys.shape[-1]
    results = np.arange(mixed.positions.size).reshape(batch, -1, length, values.shape[-1]).swapaxes(1, 2)
    if (
        not queries.shape[:-2] == keys.shape[:-2] == values.shape[:-2]
        or attribute(softmax, "axis", -1) not in (-1, queries.ndim - 1)
        or not np.array_equal(scores.positions.ravel(), np.arange(scores.positions.size))
        or scores.positions.shape[-2:] != (length, key_count)
        or lowering.shape(operand(softmax, 0)) != (*queries.shape[:-1], key_count)
        or not np.array_equal(mixed.positions.ravel(), results.ravel())
    ):
        raise UnsupportedError(_NOT_ATTENTION)
    sizes = queries.shape[-1], values.shape[-1]
    if key_count > attention.MOST_KEYS or any(
        s % CHANNEL_UNIT or s > attention.MOST_HEAD_SIZE for s in sizes
    ):
        raise UnsupportedError("it has too many keys, or heads that are not a multiple of 16 wide")
    by_token = queries, keys.swapaxes(-1, -2), values
    firsts = [_first_channel(lowering, *pair, batch, heads) for pair in zip(traces, by_token, strict=True)]
    sources = [lowering.floats(trace.origin, planar=False) for trace in traces]
    parts = [
        source.buffer.part(first, heads * positions.shape[-1])
        for source, first, positions in zip(sources, firsts, by_token, strict=True)
    ]
    gains = [trace.factor * source.scale for trace, source in zip(traces, sources, strict=True)]

    adds = [earlier for earlier in adding if is_op(earlier, "Add")]
    bias = bias_of_scores(lowering, adds, (batch, heads, length, key_count)) if adds else None

    def build(epilogue: Epilogue) -> Call:
        asked, known, told = (part.layout for part in parts)
        scale = scores.factor * gains[0] * gains[1]
        kernel = attention.Attention(
            asked, known, told, epilogue, heads, scale, lowering.isa.lanes, bias.layout() if bias else None
        )
        return kernel, [*parts, *(bias.operands if bias else ())]

    nodes = [*adding, *(earlier for trace in (*traces, scores, mixed) for earlier in trace.nodes)]
    reads = [*parts, *(held for held in (bias.operands if bias else ()) if isinstance(held, Buffer))]
    sums = Expression.of(Producer(reads, build, -math.inf, math.inf, writes_once=False))
    return Tensor(
        joined,
        sums.scaled(gains[2] * mixed.factor),
        tuple(dict.fromkeys([*nodes, comparison, softmax, product])),
    )


def _producer(value: ir.Value, op_type: str) -> ir.Node:
    node = value.producer()
    if node is None or not is_op(node, op_type):
        raise UnsupportedError(_NOT_ATTENTION)
    return node


def _first_channel(lowering: Lowering, trace: _Trace, positions: Array, batch: int, heads: int) -> int:
    """Checks that (image, head, token, channel) positions are one run of the origin's channels."""
    view, (tokens, size) = View(lowering.shape(trace.origin), planar=False), positions.shape[-2:]
    first = int(positions.flat[0])
    expected = np.arange(math.prod(view.shape)).reshape(-1, view.channels)[:, first : first + heads * size]
    if view.grid != (batch, 1, tokens) or expected.size != positions.size:
        raise UnsupportedError(_NOT_ATTENTION)
    if not np.array_equal(
        positions.ravel(), expected.reshape(batch, tokens, heads, size).swapaxes(1, 2).ravel()
    ):
        raise UnsupportedError(_NOT_ATTENTION)
    return first


def _moves_before(value: ir.Value) -> tuple[ir.Value, list[tuple[ir.Node, ir.Value]]]:
    """Goes back through nodes that only pick, move or scale elements. Lists them with their outputs."""
    chain: list[tuple[ir.Node, ir.Value]] = []
    while (node := value.producer()) is not None and _only_moves(node) and len(chain) < _MOST_NODES:
        chain.append((node, value))
        value = operand(node, 0)
    return value, chain


def _trace(lowering: Lowering, value: ir.Value) -> _Trace:
    value, chain = _moves_before(value)
    shape, factor = lowering.shape(value), 1.0
    positions = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    for node, output in reversed(chain):
        try:
            if is_op(node, "Transpose", "Gather", "Slice", "Split"):
                positions = moved(lowering, node, output, positions)
            positions = positions.reshape(lowering.shape(output))
        except (IndexError, TypeError, ValueError) as error:  # No rule has vouched for these nodes.
            raise UnsupportedError(_NOT_ATTENTION) from error
        if is_op(node, "Mul", "Div"):
            number = float(np.asarray(constant(operand(node, 1))).item())
            factor *= number if is_op(node, "Mul") else 1 / number
    return _Trace(value, positions, factor, tuple(node for node, _ in reversed(chain)))


def _only_moves(node: ir.Node) -> bool:
    second = constant(optional_operand(node, 1))
    if is_op(node, "Mul", "Div"):
        return second is not None and second.size == 1 and bool(second.all())
    if is_op(node, "Slice"):
        return slices_of(node) is not None
    return is_op(node, *_RESHAPES, "Transpose", "Split") or (is_op(node, "Gather") and second is not None)
