"""The layers that export can change, each with the additions that follow it."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.canonical import bias_of
from edgekit.graph.channels import is_capped_relu
from edgekit.graph.layers import Layer, weight_layers
from edgekit.graph.nodes import constant, is_op, operand, sole_consumer

_RECTIFIERS = ("Relu", "LeakyRelu", "Gelu", "HardSwish", "Mish")


@dataclass(frozen=True, eq=False)
class Unit:
    """What a backend runs as one kernel, and what the solver fits as one: layer + bias + skip."""

    layer: Layer
    bias: Array
    bias_add: ir.Node | None
    """A MatMul has no bias input, so its bias is a node of its own."""
    residual_add: ir.Node | None

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def source(self) -> ir.Value:
        return operand(self.layer.node, 0)

    @property
    def channel_axis(self) -> int:
        return 1 if self.layer.op_type == "Conv" else -1

    @property
    def biased(self) -> ir.Value:
        return (self.bias_add or self.layer.node).outputs[0]

    @property
    def result(self) -> ir.Value:
        return self.biased if self.residual_add is None else self.residual_add.outputs[0]

    @property
    def skip(self) -> ir.Value | None:
        return None if self.residual_add is None else _other_operand(self.residual_add, self.biased)

    @property
    def is_rectified(self) -> bool:
        """Whether an activation follows that lets little but positive values through."""
        readers = self.result.consumers()
        gates_itself = len(readers) > 1 and any(is_op(node, "Mul") for node in readers)
        return gates_itself or any(is_op(node, *_RECTIFIERS) or is_capped_relu(node) for node in readers)


def why_fixed(layer: Layer) -> str | None:
    """Why export must leave the layer as it is."""
    if layer.precision == "int8":
        return "already quantised in the source model"
    if layer.weight.dtype != np.float32 or constant(operand(layer.node, 1)) is None:
        return "its weights are not plain float32 in the source model"
    if bias_of(layer) is None:
        return "its bias is not one constant for each channel"
    if not layer.weight.size or constant(operand(layer.node, 0)) is not None:
        return "it does not depend on the model's inputs"
    return None


def find_units(graph: ir.Graph) -> dict[str, Unit]:
    """By name, in an order in which everything that a unit reads, its skip too, comes before it."""
    depths = _depths(graph)
    units = [_unit(layer, depths) for layer in weight_layers(graph) if why_fixed(layer) is None]
    positions = {node.outputs[0]: position for position, node in enumerate(graph)}
    return {unit.name: unit for unit in sorted(units, key=lambda unit: positions[unit.result])}


def _unit(layer: Layer, depths: dict[ir.Value, tuple[int, int]]) -> Unit:
    bias, bias_add, output = bias_of(layer), None, layer.node.outputs[0]
    assert bias is not None
    if layer.op_type == "MatMul" and (add := _following_add(output)):
        added = constant(_other_operand(add, output))
        if added is not None and added.shape == bias.shape:
            bias, bias_add, output = added, add, add.outputs[0]
    add = _following_add(output)
    if add is not None:
        skip = _other_operand(add, output)
        # Where two layers meet, the one at the end of the longer path is the main branch.
        if _is_same_shape(skip, output, layer) and skip in depths and depths[skip] < depths[output]:
            return Unit(layer, bias, bias_add, add)
    return Unit(layer, bias, bias_add, None)


def _is_same_shape(skip: ir.Value, output: ir.Value, layer: Layer) -> bool:
    """Inference names the free sizes of each feature map anew, so there any two are taken to agree."""
    if skip.shape is None or output.shape is None or len(skip.shape) != len(output.shape):
        return False
    return all(
        ours == theirs
        or (
            layer.op_type == "Conv"
            and axis != 1
            and not isinstance(ours, int)
            and not isinstance(theirs, int)
        )
        for axis, (ours, theirs) in enumerate(zip(skip.shape, output.shape, strict=True))
    )


def _following_add(value: ir.Value) -> ir.Node | None:
    node = sole_consumer(value)
    return node if is_op(node, "Add") else None


def _other_operand(add: ir.Node, value: ir.Value) -> ir.Value:
    return operand(add, 1) if operand(add, 0) is value else operand(add, 0)


def _depths(graph: ir.Graph) -> dict[ir.Value, tuple[int, int]]:
    """For each value that depends on an input: the most layers before it, and its position to break ties."""
    layers = {layer.node for layer in weight_layers(graph)}
    depths = dict.fromkeys(graph.inputs, (0, -1))
    for position, node in enumerate(graph):
        before = [depths[value][0] for value in node.inputs if value in depths]
        if before:
            depths |= dict.fromkeys(node.outputs, (max(before) + (node in layers), position))
    return depths
