"""Finds multi-head attention among the reshapes and transposes in which exporters spell it.

Instead of matching each spelling, their trace is compared with what the kernel assumes.
"""

import math

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, is_op, operand
from edgekit.kernels import attention
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.layout import CHANNEL_UNIT
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Producer, UnsupportedError
from edgekit.runtime.cpu.rules.biases import bias_of_scores, biases_before
from edgekit.runtime.cpu.rules.moves import picked_channels
from edgekit.runtime.cpu.rules.traces import Trace, moves_before, trace
from edgekit.runtime.cpu.tensor import Tensor, View

_NOT_ATTENTION = "it is not attention"


def attend(lowering: Lowering, node: ir.Node) -> Tensor:
    """For the node that joins the heads again."""
    product = _producer(moves_before(node.outputs[0])[0], "MatMul")
    softmax = _producer(operand(product, 0), "Softmax")
    mixed = trace(lowering, node.outputs[0])
    unbiased, adding = biases_before(operand(softmax, 0))
    scores = trace(lowering, unbiased)
    comparison = _producer(scores.origin, "MatMul")
    traces = [
        trace(lowering, value)
        for value in (operand(comparison, 0), operand(comparison, 1), operand(product, 1))
    ]
    queries, keys, values = (traced.positions for traced in traces)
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
    if key_count > attention.MOST_KEYS or max(queries.shape[-1], values.shape[-1]) > attention.MOST_HEAD_SIZE:
        raise UnsupportedError("it has too many keys, or very wide heads")
    by_token = queries, keys.swapaxes(-1, -2), values
    firsts = [_first_channel(lowering, *pair, batch, heads) for pair in zip(traces, by_token, strict=True)]
    sources = [lowering.floats(traced.origin, planar=False) for traced in traces]
    parts = [
        _widened(lowering, source.buffer.part(first, heads * positions.shape[-1]), heads)
        for source, first, positions in zip(sources, firsts, by_token, strict=True)
    ]
    gains = [traced.factor * source.scale for traced, source in zip(traces, sources, strict=True)]

    adds = [earlier for earlier in adding if is_op(earlier, "Add")]
    bias = bias_of_scores(lowering, adds, (batch, heads, length, key_count)) if adds else None

    def build(epilogue: Epilogue) -> Call:
        asked, known, told = (part.layout for part in parts)
        scale = scores.factor * gains[0] * gains[1]
        kernel = attention.Attention(
            asked, known, told, epilogue, heads, scale, lowering.isa.lanes, bias.layout() if bias else None
        )
        return kernel, [*parts, *(bias.operands if bias else ())]

    nodes = [*adding, *(earlier for traced in (*traces, scores, mixed) for earlier in traced.nodes)]
    reads = [*parts, *(held for held in (bias.operands if bias else ()) if isinstance(held, Buffer))]
    sums = Expression.of(Producer(reads, build, -math.inf, math.inf, writes_once=False))
    computed = tuple(dict.fromkeys([*nodes, comparison, softmax, product]))
    if (width := parts[2].channels) != joined.channels:
        wide = lowering.store(Tensor(joined.with_channels(width), sums, computed), to_codes=False)
        sums = picked_channels(wide, np.arange(width).reshape(heads, -1)[:, : values.shape[-1]])
    return Tensor(joined, sums.scaled(gains[2] * mixed.factor), computed)


def _widened(lowering: Lowering, buffer: Buffer, heads: int) -> Buffer:
    """Zeros fill each head up to whole vectors."""
    spare = -(buffer.channels // heads) % CHANNEL_UNIT
    if not spare:
        return buffer
    picks = np.pad(np.arange(buffer.channels).reshape(heads, -1), [(0, 0), (0, spare)], constant_values=-1)
    view = View((*buffer.grid, picks.size), planar=False)
    return lowering.store(Tensor(view, picked_channels(buffer, picks)), to_codes=False)


def _producer(value: ir.Value, op_type: str) -> ir.Node:
    node = value.producer()
    if node is None or not is_op(node, op_type):
        raise UnsupportedError(_NOT_ATTENTION)
    return node


def _first_channel(lowering: Lowering, traced: Trace, positions: Array, batch: int, heads: int) -> int:
    """Checks that (image, head, token, channel) positions are one run of the origin's channels."""
    view, (tokens, size) = View(lowering.shape(traced.origin), planar=False), positions.shape[-2:]
    first = int(positions.flat[0])
    expected = np.arange(math.prod(view.shape)).reshape(-1, view.channels)[:, first : first + heads * size]
    if view.grid != (batch, 1, tokens) or expected.size != positions.size:
        raise UnsupportedError(_NOT_ATTENTION)
    if not np.array_equal(
        positions.ravel(), expected.reshape(batch, tokens, heads, size).swapaxes(1, 2).ravel()
    ):
        raise UnsupportedError(_NOT_ATTENTION)
    return first
