"""Splits a model into stages that take turns: runs of kernels, and pieces for ONNX Runtime."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.arrays import Shape
from edgekit.graph.io import read_model
from edgekit.graph.shapes import infer_shapes, settle_sizes
from edgekit.kernels.isa import InstructionSet
from edgekit.runtime.cpu.leftovers import Piece, all_inputs
from edgekit.runtime.cpu.operations import Buffer, Operation, Outside
from edgekit.runtime.cpu.rules import lower_graph
from edgekit.runtime.cpu.tuning import Chooser, best_guess

_Datum = Buffer | ir.Value


@dataclass(frozen=True)
class StagedModel:
    model: ir.Model
    stages: list[list[Operation] | Piece]
    reasons: dict[ir.Node, str]
    """Why each node of a piece has no kernel."""

    @property
    def operations(self) -> list[Operation]:
        return [operation for stage in self.stages if isinstance(stage, list) for operation in stage]


def stage_model(
    model_bytes: bytes, shapes: Sequence[Shape], isa: InstructionSet, choose: Chooser = best_guess
) -> StagedModel:
    model = _with_shapes(read_model(model_bytes), shapes)
    lowering, reasons = lower_graph(model.graph, isa, choose)
    wanted: dict[_Datum, None] = dict.fromkeys(model.graph.outputs)
    stages: list[list[Operation] | Piece] = []
    # Backwards, so that work which nothing needs is dropped.
    for _, work in sorted(_by_turn(lowering.work).items(), reverse=True):
        nodes = dict.fromkeys(node for node in work if isinstance(node, ir.Node))
        if outputs := [value for node in nodes for value in node.outputs if value in wanted]:
            piece = Piece(model, nodes, outputs)
            wanted |= dict.fromkeys(piece.inputs)
            stages.append(piece)
        operations = []
        for operation in reversed(work):
            if isinstance(operation, Operation) and _datum(operation.writes) in wanted:
                wanted |= dict.fromkeys(map(_datum, operation.reads))
                operations.append(operation)
        if operations:
            stages.append(operations[::-1])
    return StagedModel(model, stages[::-1], reasons)


def _datum(place: Buffer | Outside) -> _Datum:
    return place.value if isinstance(place, Outside) else place.root


def _by_turn(work: Sequence[Operation | ir.Node]) -> dict[int, list[Operation | ir.Node]]:
    """Everything at its earliest turn: even turns for kernels, odd ones for ONNX Runtime."""
    ready: dict[_Datum, int] = {}
    turns: dict[int, list[Operation | ir.Node]] = defaultdict(list)
    for item in work:
        reads: Sequence[_Datum]
        writes: Sequence[_Datum]
        if isinstance(item, Operation):
            reads, writes, parity = [_datum(read) for read in item.reads], [_datum(item.writes)], 0
        else:
            reads, writes, parity = all_inputs(item), item.outputs, 1
        # The parts of a buffer are written in order, because one may spill into the next.
        turn = max(ready.get(datum, 0) for datum in (*reads, *writes))
        turn += turn % 2 != parity
        ready |= dict.fromkeys(writes, turn)
        turns[turn].append(item)
    return turns


def _with_shapes(model: ir.Model, shapes: Sequence[Shape]) -> ir.Model:
    """Infers every shape afresh: the kernels must not rely on those that the file claims."""
    passes.InlinePass()(model)
    passes.OutputFixPass()(model)
    graph = model.graph
    for value, shape in zip(graph.inputs, shapes, strict=True):
        value.shape = ir.Shape(shape)
    for node in graph:
        for value in node.outputs:
            value.shape = None
    infer_shapes(model)
    settle_sizes(model)
    return model
