"""Small ONNX models for the nodes that have no kernel."""

from collections.abc import Collection, Sequence

import onnx
import onnx_ir as ir

from edgekit.errors import BackendError
from edgekit.graph.nodes import constant, is_op, name_of
from edgekit.runtime.cpu.lowering import quantising_pair

_WEIGHT_OPERATORS = ("Constant", "Cast", "Identity", "Transpose", "QuantizeLinear", "DequantizeLinear")


def all_inputs(node: ir.Node) -> list[ir.Value]:
    """Including what its branches or its loop body read from the graph round it."""
    inputs = list(node.inputs)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            body = attribute.as_graph()
            inputs += [value for inner in body.all_nodes() for value in inner.inputs] + list(body.outputs)
    return [value for value in inputs if value is not None and value.graph is node.graph]


def _is_weight(value: ir.Value) -> bool:
    node = value.producer()
    if node is None:
        return constant(value) is not None
    return is_op(node, *_WEIGHT_OPERATORS) and all(map(_is_weight, all_inputs(node)))


class Piece:
    """The part of `nodes` that computes `outputs`, with a copy of each weight that it needs."""

    def __init__(self, model: ir.Model, nodes: Collection[ir.Node], outputs: Sequence[ir.Value]) -> None:
        self._model, self.outputs = model, outputs
        reached, pending = dict.fromkeys(outputs), list(outputs)
        used: set[ir.Node] = set()
        while pending:
            value = pending.pop()
            node = value.producer()
            if node is not None and node not in used and (node in nodes or _is_weight(value)):
                used.add(node)
                pending += all_inputs(node)
                reached |= dict.fromkeys(all_inputs(node))
        self.nodes = [node for node in model.graph if node in used]
        self._weights = [value for value in reached if value.is_initializer()]
        self.inputs = [v for v in reached if v.producer() not in used and not v.is_initializer()]

    def serialize(self) -> bytes:
        graph = onnx.GraphProto(name="leftovers")
        weights = dict.fromkeys(self._weights)
        for value in self.inputs:
            graph.input.append(_declaration(value))
            pair = quantising_pair(value)
            parameters = [p for node in pair for p in node.inputs[1:] if p is not None]
            if pair and all(parameter.is_initializer() for parameter in parameters):
                # Rounding again changes nothing, and lets ONNX Runtime run the readers in INT8.
                quantise, dequantise = map(ir.serde.serialize_node, pair)
                graph.input[-1].name = quantise.input[0] = f"{value.name}::received"
                quantise.output[0] = dequantise.input[0] = f"{value.name}::codes"
                quantise.name = dequantise.name = ""
                graph.node.extend([quantise, dequantise])
                weights |= dict.fromkeys(parameters)
        graph.node.extend(map(ir.serde.serialize_node, self.nodes))
        graph.output.extend(map(_declaration, self.outputs))
        for weight in weights:
            assert weight.const_value is not None
            graph.initializer.append(ir.serde.serialize_tensor(weight.const_value))
            graph.initializer[-1].name = name_of(weight)
        opsets = [onnx.helper.make_opsetid(*entry) for entry in self._model.opset_imports.items()]
        piece = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=self._model.ir_version)
        return bytes(piece.SerializeToString())


def _declaration(value: ir.Value) -> onnx.ValueInfoProto:
    if value.type is None:
        raise BackendError(f"the type of '{value.name}' is not known; use backend='onnxruntime'")
    return ir.serde.serialize_value(value)
