"""Running a graph's nodes in torch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import onnx_ir as ir
import torch
from torch import Tensor, nn

from edgekit.errors import ModelError
from edgekit.graph.nodes import constant, is_op, name_of, names_of
from edgekit.graph.slicing import values_by_name
from edgekit.torchgraph import arithmetic, layers, movement
from edgekit.torchgraph.operator import SETTINGS_FROM, Operator

OPERATORS: dict[str, Operator] = arithmetic.OPERATORS | layers.OPERATORS | movement.OPERATORS

Substitute: TypeAlias = Callable[[Tensor], Tensor]
"""Stands in for a node, and takes only its first input."""


class GraphModule(nn.Module):
    """Takes and returns tensors by name. Q/DQ rounds in float, and passes gradients straight through.

    An input with the name of a constant, or of a dequantised weight, takes its place, and can be trained.
    """

    def __init__(
        self,
        model: ir.Model,
        outputs: Collection[str] | None = None,
        substitutes: Mapping[ir.Node, Substitute] | None = None,
        known: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`outputs` may name any values. Nodes that they do not need are left out. `known` never change."""
        super().__init__()
        self._outputs = names_of(model.graph.outputs) if outputs is None else list(outputs)
        self._substitutes = substitutes or {}
        self.nodes: list[ir.Node] = []
        self._settings: dict[str, Tensor] = {}
        fixed = dict(known or {})
        values = values_by_name(model.graph)
        fixed |= _constants([values[name] for name in self._outputs])
        for node in self._needed(model.graph, fixed):
            if node.domain or node.op_type not in OPERATORS:
                raise _no_torch_form(node, "")
            read = [value for value in self._operands(node) if value is not None]
            fixed |= _constants([value for value in read if value.name not in fixed])
            if all(value.name in fixed for value in read) and node not in self._substitutes:
                fixed |= self.run_node(node, fixed)
            else:
                self.nodes.append(node)

        # Sizes and axes stay on the host, since reading one from a GPU would wait for all its work.
        self._settings = {
            name: fixed[name] for node in self.nodes for name in _settings(node) if name in fixed
        }
        last_readers = {name: node for node in self.nodes for name in self._tensors_read(node)}
        self._fixed_names = [name for name in fixed if name in last_readers or name in self._outputs]
        self.constants = nn.ParameterList(nn.Parameter(fixed[name], False) for name in self._fixed_names)
        self._spent_after: dict[ir.Node, list[str]] = {node: [] for node in self.nodes}
        for name, node in last_readers.items():
            if name not in self._outputs:
                self._spent_after[node].append(name)

    @classmethod
    def for_shapes(
        cls, model: ir.Model, inputs: Mapping[str, Tensor], substitutes: Mapping[ir.Node, Substitute]
    ) -> "GraphModule":
        """For just these shapes, on the inputs' device. It never waits for the device, or copies to it."""
        device = next(iter(inputs.values())).device
        measured = [name_of(node.outputs[0]) for node in model.graph if is_op(node, "Shape")]
        sizes = cls(model, measured, substitutes).to(device)(inputs)
        module = cls(model, None, substitutes, {name: size.cpu() for name, size in sizes.items()})
        for node in module.nodes:
            if not module._settings.keys() >= set(_settings(node)):
                raise ModelError(f"the sizes in node '{node.name}' depend on the values of the inputs")
        return module.to(device)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        known = self.starting_values(inputs)
        for node in self.nodes:
            known |= self.run_node(node, known)
            for name in self._spent_after[node]:
                del known[name]
        return {name: known[name] for name in self._outputs}

    def starting_values(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._fixed_names, self.constants, strict=True)) | dict(inputs)

    def run_node(self, node: ir.Node, known: Mapping[str, Tensor]) -> dict[str, Tensor]:
        first_setting = SETTINGS_FROM.get(node.op_type, len(node.inputs))
        on_host = {**known, **self._settings} if first_setting < len(node.inputs) else known
        operands = [
            None if value is None else (known if at < first_setting else on_host)[name_of(value)]
            for at, value in enumerate(self._operands(node))
        ]
        operator: Operator = self._substitutes.get(node) or partial(OPERATORS[node.op_type], node)
        try:
            results = operator(*operands)
        except NotImplementedError as error:
            raise _no_torch_form(node, f" with {error}") from error
        results = [results] if isinstance(results, Tensor) else results
        if any(value.uses() or value.is_graph_output() for value in node.outputs[len(results) :]):
            raise _no_torch_form(node, " with its optional outputs")
        return dict(zip(names_of(node.outputs[: len(results)]), results, strict=True))

    def _operands(self, node: ir.Node) -> Sequence[ir.Value | None]:
        return node.inputs[:1] if node in self._substitutes else node.inputs

    def _tensors_read(self, node: ir.Node) -> list[str]:
        """All but the settings that are fixed."""
        data = self._operands(node)[: SETTINGS_FROM.get(node.op_type)]
        return [
            *names_of(filter(None, data)),
            *(name for name in _settings(node) if name not in self._settings),
        ]

    def _needed(self, graph: ir.Graph, known: Collection[str]) -> list[ir.Node]:
        wanted, needed = set(self._outputs), []
        for node in reversed(graph):
            is_wanted = any(value.name in wanted and value.name not in known for value in node.outputs)
            if is_wanted and constant(node.outputs[0]) is None:
                wanted.update(names_of(filter(None, self._operands(node))))
                needed.append(node)
        return needed[::-1]


def _constants(values: Collection[ir.Value]) -> dict[str, Tensor]:
    return {name_of(value): torch.tensor(array) for value in values if (array := constant(value)) is not None}


def _settings(node: ir.Node) -> list[str]:
    return names_of(filter(None, node.inputs[SETTINGS_FROM.get(node.op_type, len(node.inputs)) :]))


def _no_torch_form(node: ir.Node, detail: str) -> ModelError:
    return ModelError(f"{node.op_type}{detail} (node '{node.name}') has no form in torch")
