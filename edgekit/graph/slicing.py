"""Cutting out the part of a graph that leads from some values to others."""

from collections.abc import Collection, Iterable, Iterator

import onnx
import onnx_ir as ir

from edgekit.graph.nodes import name_of


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    outputs = (value for node in graph for value in node.outputs if value.name)
    return {name_of(value): value for value in (*graph.inputs, *graph.initializers.values(), *outputs)}


def values_read(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and what the branches or the body of a control-flow node take from the node's graph."""
    for inner in (node, *_nested_nodes(node)):
        yield from (value for value in inner.inputs if value is not None and value.graph is node.graph)


def _nested_nodes(node: ir.Node) -> Iterator[ir.Node]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from attribute.as_graph().all_nodes()


def nodes_between(graph: ir.Graph, known: Collection[str], wanted: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that must run, in order, to get the wanted values from those named in `known`."""
    needed: set[ir.Node] = set()
    pending = list(wanted)
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is not None and node not in needed and value.name not in known:
            needed.add(node)
            pending += values_read(node)
    return [node for node in graph if node in needed]


def slice_model(model: ir.Model, known: Collection[str], wanted: Collection[str]) -> onnx.ModelProto:
    """A model whose outputs are `wanted`. Its inputs are the known values and graph inputs it needs."""
    values = values_by_name(model.graph)
    outputs = [values[name] for name in wanted]
    nodes = nodes_between(model.graph, known, outputs)
    inside = set(nodes)
    read = dict.fromkeys([*(value for node in nodes for value in values_read(node)), *outputs])

    proto = onnx.helper.make_model(
        onnx.GraphProto(name="slice"),
        ir_version=model.ir_version,
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()],
    )
    for node in nodes:
        ir.serde.serialize_node_into(proto.graph.node.add(), node)
    for value in read:
        if value.const_value is not None and value.is_initializer():
            ir.serde.serialize_tensor_into(proto.graph.initializer.add(), value.const_value)
            proto.graph.initializer[-1].name = name_of(value)
        elif value.producer() not in inside:
            ir.serde.serialize_value_into(proto.graph.input.add(), value)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    return proto
