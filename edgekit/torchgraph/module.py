"""Running a graph's nodes in torch."""

from collections.abc import Collection, Mapping

import onnx_ir as ir
import torch
from torch import Tensor, nn

from edgekit.errors import ModelError
from edgekit.graph.nodes import constant, name_of, names_of
from edgekit.graph.slicing import nodes_between, values_by_name
from edgekit.torchgraph import arithmetic, layers, movement
from edgekit.torchgraph.operator import Operator

OPERATORS: dict[str, Operator] = arithmetic.OPERATORS | layers.OPERATORS | movement.OPERATORS


class GraphModule(nn.Module):
    """Takes and returns tensors by name. Q/DQ rounds in float, and passes gradients straight through.

    An input with the name of a constant, or of a dequantised weight, takes its place, and can be trained.
    """

    def __init__(self, model: ir.Model, outputs: Collection[str] | None = None) -> None:
        """`outputs` may name any values. Nodes that they do not need are left out."""
        super().__init__()
        graph, values = model.graph, values_by_name(model.graph)
        self._outputs = names_of(graph.outputs) if outputs is None else list(outputs)
        self._nodes: list[ir.Node] = []
        fixed: dict[str, Tensor] = {}
        for node in nodes_between(graph, (), [values[name] for name in self._outputs]):
            if constant(node.outputs[0]) is not None:
                continue
            if node.domain or node.op_type not in OPERATORS:
                raise _no_torch_form(node, "")
            read = [value for value in node.inputs if value is not None]
            fixed |= {name_of(v): torch.tensor(array) for v in read if (array := constant(v)) is not None}
            if all(value.name in fixed for value in read):
                fixed |= _run(node, fixed)
            else:
                self._nodes.append(node)

        last_readers = {name_of(value): node for node in self._nodes for value in node.inputs if value}
        self._fixed_names = [name for name in fixed if name in last_readers or name in self._outputs]
        self.constants = nn.ParameterList(nn.Parameter(fixed[name], False) for name in self._fixed_names)
        self._spent_after: dict[ir.Node, list[str]] = {node: [] for node in self._nodes}
        for name, node in last_readers.items():
            if name not in self._outputs:
                self._spent_after[node].append(name)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        known = dict(zip(self._fixed_names, self.constants, strict=True)) | dict(inputs)
        for node in self._nodes:
            known |= _run(node, known)
            for name in self._spent_after[node]:
                del known[name]
        return {name: known[name] for name in self._outputs}


def _run(node: ir.Node, known: Mapping[str, Tensor]) -> dict[str, Tensor]:
    operands = [None if value is None else known[name_of(value)] for value in node.inputs]
    try:
        results = OPERATORS[node.op_type](node, *operands)
    except NotImplementedError as error:
        raise _no_torch_form(node, f" with {error}") from error
    results = [results] if isinstance(results, Tensor) else results
    if any(value.uses() or value.is_graph_output() for value in node.outputs[len(results) :]):
        raise _no_torch_form(node, " with its optional outputs")
    return dict(zip(names_of(node.outputs[: len(results)]), results, strict=True))


def _no_torch_form(node: ir.Node, detail: str) -> ModelError:
    return ModelError(f"{node.op_type}{detail} (node '{node.name}') has no form in torch")
