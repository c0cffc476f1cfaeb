"""A spiking bundle's graph, taken apart into neurons, synapses, and the arithmetic on potentials."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.bundle import Bundle
from edgekit.bundle.manifest import Population
from edgekit.errors import BundleError, ModelError
from edgekit.graph.io import read_model
from edgekit.graph.nodes import constant, is_op, name_of, names_of, operand
from edgekit.graph.shapes import infer_shapes
from edgekit.graph.slicing import nodes_between, slice_model, values_by_name, values_read
from edgekit.spiking.synapses import Synapses, first_synapses, synapses_from


@dataclass(frozen=True, eq=False)
class Neurons:
    record: Population
    potential: str
    """The graph's value that they have gathered when they start to fire."""
    synapses: tuple[Synapses, ...]
    is_tallied: bool
    """Whether anything else reads them, such as a residual addition. That is a synapse of weight 1."""


@dataclass(frozen=True)
class Arithmetic:
    """Nodes that need no steps, because they work on whole sums: additions, pooling, a hybrid's operators."""

    model: ir.Model | None
    """None if all that is wanted is known already."""
    wanted: tuple[str, ...]
    spent: frozenset[str]
    """The values that nothing reads later."""


@dataclass(frozen=True)
class Stage:
    """Neurons that fire together, while those of the next stage gather."""

    before: Arithmetic
    neurons: tuple[Neurons, ...]


class Circuit:
    def __init__(self, bundle: Bundle) -> None:
        spiking = bundle.manifest.spiking
        if spiking is None:
            raise ModelError(f"{bundle.name} does not spike; export its model with --spiking STEPS")
        self.steps = spiking.steps
        self._model = read_model(bundle.model_bytes())
        infer_shapes(self._model)
        graph, self._values = self._model.graph, values_by_name(self._model.graph)
        self.inputs, self.outputs = names_of(graph.inputs), names_of(graph.outputs)
        neurons = [self._neurons(record, bundle.name) for record in spiking.populations]
        depths = _depths(graph, {each.record.output for each in neurons})
        self.first_layers = tuple(first_synapses(node for node in graph if node.outputs[0] not in depths))
        """INT8 layers that read real values, and so run once."""

        groups: dict[int, list[Neurons]] = {}
        for each in neurons:
            groups.setdefault(depths[self._values[each.record.output]], []).append(each)
        # A first layer may read another's result, through an operator of a hybrid.
        wanted = [[layer.source] for layer in self.first_layers]
        wanted += [[each.potential for each in groups[depth]] for depth in sorted(groups)]
        known = {*self.inputs, *(layer.output for layer in self.first_layers)}
        known |= {each.record.output for each in neurons} | {s.output for n in neurons for s in n.synapses}
        pieces = self._arithmetic(known, [*wanted, self.outputs])
        self.before_first_layers = [next(pieces) for _ in self.first_layers]
        self.stages = [Stage(next(pieces), tuple(groups[depth])) for depth in sorted(groups)]
        self.readout = next(pieces)

    @property
    def neurons(self) -> list[Neurons]:
        return [each for stage in self.stages for each in stage.neurons]

    def _neurons(self, record: Population, label: str) -> Neurons:
        output = self._values.get(record.output)
        node = None if output is None else output.producer()
        if node is not None and is_op(node, "DequantizeLinear"):
            node = operand(node, 0).producer()
        if output is None or node is None or not is_op(node, "QuantizeLinear", "Round"):
            raise BundleError(
                f"{label} is damaged (its graph lacks the neurons '{record.name}'); export it again"
            )
        potential, span = operand(node, 0), [record.lowest, record.lowest + 2**self.steps - 1]
        clip = potential.producer()
        if clip is not None and is_op(clip, "Clip") and list(map(constant, clip.inputs[1:])) == span:
            potential = operand(clip, 0)  # The neurons clip by themselves.
        found = [synapses_from(output, reader, record.lowest) for reader in output.consumers()]
        return Neurons(record, name_of(potential), tuple(filter(None, found)), None in found)

    def _arithmetic(self, known: Collection[str], wanted: Sequence[Sequence[str]]) -> Iterator[Arithmetic]:
        graph = self._model.graph
        reads = []
        for names in wanted:
            nodes = nodes_between(graph, known, [self._values[name] for name in names])
            reads.append({*names, *(name_of(value) for node in nodes for value in values_read(node))})
        for position, names in enumerate(wanted):
            computed = [name for name in dict.fromkeys(names) if name not in known]
            model = (
                ir.serde.deserialize_model(slice_model(self._model, known, computed)) if computed else None
            )
            yield Arithmetic(
                model, tuple(names), frozenset(reads[position].difference(*reads[position + 1 :]))
            )


def _depths(graph: ir.Graph, neurons: Collection[str]) -> dict[ir.Value, int]:
    """For each value that comes after neurons, the most that there are on a way to it."""
    depths: dict[ir.Value, int] = {}
    for node in graph:
        before = max((depths.get(value, 0) for value in values_read(node)), default=0)
        depths |= {value: depth for value in node.outputs if (depth := before + (value.name in neurons))}
    return depths
