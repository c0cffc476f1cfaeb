"""Writing solved weights into a copy of the source graph."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.export.half import convert_to_half
from edgekit.export.placement import quantise_activations
from edgekit.export.solver import Weights
from edgekit.export.units import Unit, find_units
from edgekit.graph.nodes import add_constant, derived_node, name_of, set_operand


class Draft:
    """A copy of the source whose activations are quantised, and whose weights are replaced one by one.

    Values keep their names, so that one can be compared with the source's.
    """

    def __init__(self, source: ir.Model, int8: Collection[str], scales: Mapping[str, float]) -> None:
        self.model = source.clone()
        self.units = find_units(self.model.graph)
        quantise_activations(self.model.graph, [self.units[name] for name in int8], scales)

    def install(self, name: str, weights: Weights, always_biased: bool = False) -> None:
        """Once for each layer. Float16 layers stay float32 here."""
        unit, graph = self.units[name], self.model.graph
        layer = unit.layer
        weight = add_constant(graph, f"{name}.w", layer.weight_from(weights.matrix))
        if weights.scales is not None:
            scales = add_constant(graph, f"{name}.w.scale", weights.scales)
            zeros = add_constant(graph, f"{name}.w.zero_point", np.zeros(layer.out_channels, np.int8))
            restore = derived_node(
                "DequantizeLinear", [weight, scales, zeros], f"{name}.w.restored", axis=layer.output_axis
            )
            weight = restore.outputs[0]
            weight.dtype = ir.DataType.FLOAT
            graph.insert_before(layer.node, restore)
        set_operand(layer.node, 1, weight)
        if always_biased or weights.bias.any() or unit.bias.any():
            set_bias(graph, unit, add_constant(graph, f"{name}.b", weights.bias.astype(np.float32)))


def set_bias(graph: ir.Graph, unit: Unit, bias: ir.Value) -> None:
    node = unit.layer.node
    product = node.outputs[0]
    if node.op_type != "MatMul":
        set_operand(node, 2, bias)
    elif unit.bias_add is not None:
        set_operand(unit.bias_add, 1 - unit.bias_add.inputs.index(product), bias)
    else:
        add = derived_node("Add", [product, bias], f"{unit.name}.add_bias")
        product.replace_all_uses_with(add.outputs[0], replace_graph_outputs=True)
        add.replace_input_with(0, product)
        add.outputs[0].name, product.name = name_of(product), f"{unit.name}.product"
        graph.insert_after(node, add)


def assemble(draft: Draft, weights: Mapping[str, Weights]) -> ir.Model:
    """The finished graph. Layers that are not in `weights` stay as they are."""
    for name, solved in weights.items():
        draft.install(name, solved)
    halved = {draft.units[name].layer.node for name in weights if weights[name].form.precision == "fp16"}
    convert_to_half(draft.model.graph, halved)
    passes.RemoveUnusedNodesPass()(draft.model)
    return draft.model
