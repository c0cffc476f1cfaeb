"""Where activations are quantised: as TensorRT and the cpu backend fuse it.

1. The input of an INT8 layer, never its output.
2. The skip input of a residual Add after an INT8 convolution. A transformer's residuals stay in float.
3. Both sides, with one scale, of a node that only picks or moves values, such as MaxPool, Split and Concat.
4. The input of a GlobalAveragePool that follows an INT8 convolution.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.export.units import Unit
from edgekit.graph.layers import as_layer
from edgekit.graph.nodes import add_constant, attribute, derived_node, is_op, name_of, operand, sole_consumer

_LOOK_BACK = 4  # Nodes between a convolution and its pooling, such as Add, Sigmoid and Mul.


@dataclass(frozen=True)
class Site:
    readers: frozenset[ir.Node]
    """Those that read the dequantised value. The rest keep the float one."""
    scale_from: str
    """The value whose range sets the scale."""


def find_sites(graph: ir.Graph, units: Iterable[Unit]) -> dict[ir.Value, Site]:
    """For a graph in which just these units are INT8."""
    int8 = {unit.layer.node: unit for unit in units}
    readers: dict[ir.Value, set[ir.Node]] = {}
    for value, node in _demands(graph, int8):
        readers.setdefault(value, set()).add(node)
    scale_from = {value: name_of(value) for value in readers}
    for node in reversed(graph):
        quantised = [output for output in node.outputs if output in readers]
        for value in _passed_through(node) if quantised else ():
            readers.setdefault(value, set()).add(node)
            # A part's range says nothing about the rest of the tensor that it was cut from.
            scale_from.setdefault(value, name_of(value) if _cuts(node) else scale_from[quantised[0]])
    for node in graph:
        if (only_moves(node) or _cuts(node)) and operand(node, 0) in readers:
            scale_from |= {part: scale_from[operand(node, 0)] for part in node.outputs if part in readers}

    for value, nodes in readers.items():
        if not all(is_op(node, "Gemm", "MatMul") for node in nodes):
            # A float reader would make a backend store the feature map twice.
            others = (node for node in value.consumers() if node.graph is graph)
            nodes.update(node for node in others if as_layer(node) is None and not is_op(node, "Shape"))
    return {value: Site(frozenset(nodes), scale_from[value]) for value, nodes in readers.items()}


def _demands(graph: ir.Graph, int8: Mapping[ir.Node, Unit]) -> Iterator[tuple[ir.Value, ir.Node]]:
    for node, unit in int8.items():
        yield unit.source, node
        if node.op_type == "Conv" and unit.skip is not None and unit.residual_add is not None:
            yield unit.skip, unit.residual_add
    for node in graph:
        if is_op(node, "GlobalAveragePool") and _follows(operand(node, 0), int8, _LOOK_BACK):
            yield operand(node, 0), node


def _follows(value: ir.Value | None, int8: Collection[ir.Node], reach: int) -> bool:
    node = None if value is None or value.dtype != ir.DataType.FLOAT else value.producer()
    if node is None or as_layer(node) is not None:
        return node in int8
    return reach > 0 and any(_follows(earlier, int8, reach - 1) for earlier in node.inputs)


def only_moves(node: ir.Node) -> bool:
    """Whether every output value is one of the first input's, in a feature map."""
    is_nearest = is_op(node, "Resize") and attribute(node, "mode", "nearest") == "nearest"
    return (is_nearest or is_op(node, "MaxPool", "DepthToSpace", "SpaceToDepth")) and len(node.outputs) == 1


def _cuts(node: ir.Node) -> bool:
    """Whether it cuts up a feature map that a layer made, as C2f and shuffle blocks do."""
    if not is_op(node, "Split", "Slice"):
        return False
    whole = operand(node, 0)
    return whole.producer() is not None and len(whole.shape or ()) == 4


def _passed_through(node: ir.Node) -> list[ir.Value]:
    if only_moves(node) or _cuts(node):
        return [operand(node, 0)]
    if is_op(node, "Concat") and len(node.outputs[0].shape or ()) > 3:
        return [value for value in node.inputs if value and value.producer() and sole_consumer(value)]
    return []


def measured_values(graph: ir.Graph, units: Collection[Unit]) -> list[str]:
    """Every value whose range may be needed, whichever of the units end up INT8."""
    sites = find_sites(graph, units)
    # What pads for a MaxPool may be minus infinity, and takes its scale from the pool's result.
    return [
        name_of(value)
        for value in sites
        if not (is_op(value.producer(), "Pad") and is_op(sole_consumer(value), "MaxPool"))
    ]


def quantising_pair(
    graph: ir.Graph, value: ir.Value, name: str, step: float, codes: ir.DataType = ir.DataType.INT8
) -> list[ir.Node]:
    """A QuantizeLinear and its DequantizeLinear, for the caller to insert."""
    scale = add_constant(graph, f"{name}.scale", np.array(step, np.float32))
    zero = add_constant(graph, f"{name}.zero_point", np.zeros((), codes.numpy()))
    quantise = derived_node("QuantizeLinear", [value, scale, zero], f"{name}.quantised")
    quantise.outputs[0].dtype = codes
    restore = derived_node("DequantizeLinear", [*quantise.outputs, scale, zero], f"{name}.restored")
    restore.outputs[0].dtype = ir.DataType.FLOAT
    return [quantise, restore]


def quantise_activations(graph: ir.Graph, units: Iterable[Unit], scales: Mapping[str, float]) -> None:
    """Puts one QuantizeLinear and DequantizeLinear pair at each site."""
    positions = {node: position for position, node in enumerate(graph)}
    for value, site in find_sites(graph, units).items():
        quantise, restore = quantising_pair(graph, value, name_of(value), scales[site.scale_from])
        graph.insert_before(min(site.readers, key=positions.__getitem__), [quantise, restore])
        for node, index in list(value.uses()):
            if node in site.readers:
                node.replace_input_with(index, restore.outputs[0])
