"""The layers that multiply by a constant weight, and each weight as a matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.graph.nodes import attribute, constant, is_op, name_of, operand, optional_operand
from edgekit.graph.shapes import settle_sizes, with_input_shapes
from edgekit.graph.sparsity import GROUP, Sparsity, sparsity_of

Precision: TypeAlias = Literal["int8", "fp16", "fp32"]


@dataclass(frozen=True, eq=False)
class Layer:
    """A Conv, Gemm or MatMul node whose second operand is a constant."""

    node: ir.Node
    weight: Array
    """As stored: integers if it sits behind a DequantizeLinear."""

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def output_axis(self) -> int:
        """The weight's axis of output channels."""
        return 0 if self.op_type == "Conv" or attribute(self.node, "transB", 0) else 1

    @property
    def out_channels(self) -> int:
        return int(self.weight.shape[self.output_axis])

    @property
    def in_channels(self) -> int:
        return int(self.weight.shape[1 - self.output_axis]) * self.groups

    @property
    def matrix(self) -> Array:
        """A row per output channel. Columns run over (kh, kw, C_in): four neighbours are four channels."""
        if self.output_axis == 1:
            return self.weight.T
        return np.moveaxis(self.weight, 1, -1).reshape(self.out_channels, -1)

    def weight_from(self, matrix: Array) -> Array:
        """The inverse of `matrix`."""
        if self.output_axis == 1:
            return np.ascontiguousarray(matrix.T)
        channels_last = matrix.reshape(self.out_channels, *self.weight.shape[2:], -1)
        return np.ascontiguousarray(np.moveaxis(channels_last, -1, 1))

    @property
    def macs(self) -> int:
        """Multiply-adds of one run, zeros included. An axis of unknown size counts as 1."""
        sizes = list(self.node.outputs[0].shape or [1, 1])
        del sizes[1 if self.op_type == "Conv" else -1]
        return self.weight.size * math.prod(size for size in sizes if isinstance(size, int))

    @property
    def precision(self) -> Precision:
        if is_op(operand(self.node, 1).producer(), "DequantizeLinear"):
            return "int8"
        return "fp16" if self.weight.dtype == np.float16 else "fp32"

    @property
    def sparsity(self) -> Sparsity:
        return "dense" if self.why_never_sparse else sparsity_of(self.matrix)

    @property
    def why_never_sparse(self) -> str | None:
        if self.groups > 1:
            return "sparse kernels do not take grouped convolutions"
        if self.in_channels % GROUP:
            return f"{self.in_channels} input channels do not split into groups of {GROUP}"
        return None


def as_layer(node: ir.Node) -> Layer | None:
    if not is_op(node, "Conv", "Gemm", "MatMul"):
        return None
    weight = _stored_weight(operand(node, 1))
    if weight is None or not weight.size or (weight.ndim < 3 if node.op_type == "Conv" else weight.ndim != 2):
        return None
    return Layer(node, weight)


def weight_layers(graph: ir.Graph) -> list[Layer]:
    """The layers in running order. Those inside control flow are not listed."""
    return [layer for node in graph if (layer := as_layer(node))]


def sized_layers(model: ir.Model, input_shapes: Mapping[str, Shape] | None = None) -> list[Layer]:
    """The layers of a copy of the model whose `macs` are those for the given input shapes."""
    fixed = with_input_shapes(model, input_shapes or {})
    settle_sizes(fixed)
    return weight_layers(fixed.graph)


def sparse_share(layers: list[Layer]) -> float:
    """The share of all multiply-adds that is in 2:4 layers, paired or not."""
    total = sum(layer.macs for layer in layers)
    return sum(layer.macs for layer in layers if layer.sparsity != "dense") / total if total else 0.0


def _stored_weight(value: ir.Value) -> Array | None:
    """Looks through the nodes that change a weight's type but not its zeros."""
    node = value.producer()
    if node is None or not is_op(node, "Cast", "Identity", "QuantizeLinear", "DequantizeLinear"):
        return constant(value)
    weight = _stored_weight(operand(node, 0))
    zero_point = constant(optional_operand(node, 2))
    if weight is None or zero_point is None or weight.dtype.kind == "f" or not zero_point.any():
        return weight
    if zero_point.ndim > 1:
        return None
    along_axis = [1] * weight.ndim
    along_axis[attribute(node, "axis", 1)] = -1
    return weight.astype(np.int32) - zero_point.reshape(along_axis)
