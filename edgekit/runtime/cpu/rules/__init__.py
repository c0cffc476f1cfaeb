"""For each ONNX operator that has a kernel, the rule that lowers it."""

from collections.abc import Callable, Iterator

import onnx_ir as ir

from edgekit.kernels.isa import InstructionSet
from edgekit.runtime.cpu.leftovers import all_inputs
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import UnsupportedError
from edgekit.runtime.cpu.rules import elementwise, layers, views
from edgekit.runtime.cpu.tensor import Tensor
from edgekit.runtime.cpu.tuning import Chooser

Rule = Callable[[Lowering, ir.Node], Tensor]

_RULES: dict[str, Rule] = {
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.lower),
    "QuantizeLinear": elementwise.quantise,
    "DequantizeLinear": elementwise.dequantise,
    "Conv": layers.convolution,
    "Gemm": layers.matrix_product,
    "MatMul": layers.matrix_product,
    "MaxPool": layers.max_pool,
    "GlobalAveragePool": layers.global_average_pool,
    **dict.fromkeys(("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"), views.reshape),
    "Transpose": views.transpose,
}
_WORTH_AN_IMPORT = ("Conv", "Gemm", "MatMul")
_MOST_FUSED_NODES = 24


def lower_graph(graph: ir.Graph, isa: InstructionSet, choose: Chooser) -> tuple[Lowering, dict[ir.Node, str]]:
    """Returns the lowering, and for each node that it leaves out the reason."""
    lowering, left_out = Lowering(isa, choose), {}
    for node in graph:
        try:
            tensor = _rule(lowering, node)(lowering, node)
        except UnsupportedError as reason:
            left_out[node] = str(reason)
            for value in all_inputs(node):
                lowering.export(value)
            lowering.work.append(node)
            continue
        output = node.outputs[0]
        lowering.tensors[output] = tensor
        is_shared = tensor.expression.producer is not None and len(set(_final_readers(output))) > 1
        if is_shared or len(tensor.nodes) > _MOST_FUSED_NODES:
            lowering.settle(output)
        if output.is_graph_output():
            lowering.export(output)
    return lowering, left_out


def _rule(lowering: Lowering, node: ir.Node) -> Rule:
    if node.domain != "" or node.op_type not in _RULES:
        raise UnsupportedError(f"there is no kernel for {node.op_type}")
    if any(extra.uses() or extra.is_graph_output() for extra in node.outputs[1:]):
        raise UnsupportedError("its second output is used")
    if node.op_type not in _WORTH_AN_IMPORT and not any(value in lowering.tensors for value in node.inputs):
        raise UnsupportedError("its input is not on the kernels' side")
    return _RULES[node.op_type]


def _final_readers(value: ir.Value) -> Iterator[ir.Node | ir.Value]:
    """Whatever reads the value, looking through elementwise nodes. Each would compute it anew."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            yield value
        for node in value.consumers():
            if node.op_type not in elementwise.FUNCTIONS or len(seen) > _MOST_FUSED_NODES:
                yield node
            elif node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
