"""Taking samples through a graph a few nodes at a time, so that weights ahead of them can still change."""

from collections.abc import Callable, Collection, Mapping

import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.running import Slice, Values
from edgekit.graph.nodes import is_op, name_of, names_of
from edgekit.graph.slicing import nodes_between, values_by_name, values_read

# Run again wherever they are needed: what is held is then INT8, and never a weight.
_RECOMPUTED = ("DequantizeLinear", "Constant")


class Walk:
    """A place in a graph. The caller holds each sample's live values: those that later nodes still read."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._inputs = names_of(model.graph.inputs)
        self._visited: set[ir.Node] = set()
        self.live: list[str] = self._inputs

    def advance(self, taps: Collection[str]) -> "Stride":
        """Moves on until the values named in `taps` are known."""
        graph, before = self._model.graph, self.live
        values = values_by_name(graph)
        passed = nodes_between(graph, before, [values[name] for name in taps])
        self._visited.update(node for node in passed if not _is_recomputed(node))
        done = {name_of(value) for node in self._visited for value in node.outputs if value.name}
        remaining = nodes_between(graph, done, graph.outputs)
        ahead = (value for node in remaining for value in values_read(node))
        self.live = [
            name_of(value)
            for value in dict.fromkeys([*ahead, *graph.outputs])
            if value.is_graph_input() or value.producer() in self._visited
        ]
        return Stride(lambda known: Slice(self._model, known, [*self.live, *taps]), before, self.live)


def _is_recomputed(node: ir.Node) -> bool:
    return is_op(node, *_RECOMPUTED) or all(value.is_initializer() for value in values_read(node))


class Stride:
    """One move of a walk."""

    def __init__(self, cut: Callable[[list[str]], Slice], before: list[str], after: list[str]) -> None:
        self._cut = cut
        self._after = after
        self._onward = cut(before)
        self._from_inputs: Slice | None = None

    def admit_newcomers(self, input_names: list[str]) -> None:
        """Lets samples that have not started catch up."""
        self._from_inputs = self._cut(input_names)

    def take(self, live: Mapping[str, Array], is_new: bool = False) -> tuple[Values, Values]:
        """A sample's live values after the move, and those together with the taps."""
        run = self._from_inputs if is_new else self._onward
        assert run is not None
        values = run(live)
        return {name: values[name] for name in self._after}, values
