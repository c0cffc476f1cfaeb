"""From a staged model to a program."""

import math
from collections.abc import Sequence

from edgekit.graph.layers import as_layer
from edgekit.graph.nodes import constant, is_op, name_of
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.jit import compile_module
from edgekit.kernels.kernel import Kernel
from edgekit.runtime.cpu.chains import Layer
from edgekit.runtime.cpu.leftovers import Piece
from edgekit.runtime.cpu.linking import Linker
from edgekit.runtime.cpu.operations import Operation, Outside
from edgekit.runtime.cpu.program import KernelStage, LeftoverStage, Program, Step
from edgekit.runtime.cpu.stages import StagedModel
from edgekit.runtime.onnxruntime_rewrite import rewrite_bytes
from edgekit.runtime.session import Placement

_WORK_PER_VALUE = 16


def compile_program(staged: StagedModel, isa: InstructionSet) -> tuple[Program, memoryview]:
    """Also returns the constants."""
    linker = Linker(isa)
    runs = iter(linker.link([stage for stage in staged.stages if isinstance(stage, list)]))
    stages = tuple(
        _kernel_stage(*next(runs)) if isinstance(stage, list) else _leftover_stage(staged, stage)
        for stage in staged.stages
    )
    program = Program(
        inputs=tuple(map(name_of, staged.model.graph.inputs)),
        outputs=tuple(map(name_of, staged.model.graph.outputs)),
        stages=stages,
        image=compile_module(linker.module, isa),
        constants_size=linker.constants.tell(),
        arena_size=linker.arena.size,
        arena_fills=linker.arena.fills,
    )
    return program, linker.constants.getbuffer()


def placements(staged: StagedModel) -> list[Placement]:
    found = []
    for stage in staged.stages:
        if isinstance(stage, list):
            found += [_native_placement(operation, operation.build()[0]) for operation in stage]
        else:
            found += _leftover_placements(staged, stage)
    return found


def _native_placement(operation: Operation, kernel: Kernel) -> Placement:
    return Placement(tuple(map(name_of, operation.nodes)), kernel.label, native=True, macs=operation.macs)


def _leftover_placements(staged: StagedModel, piece: Piece) -> list[Placement]:
    return [
        Placement(
            (name_of(node),),
            "onnxruntime",
            native=False,
            macs=layer.macs if (layer := as_layer(node)) else 0,
            reason=staged.reasons[node],
        )
        for node in piece.nodes
        if not is_op(node, "Constant", "QuantizeLinear", "DequantizeLinear")
    ]


def _kernel_stage(layers: Sequence[Layer], steps: Sequence[Step]) -> KernelStage:
    operations = [layer.operation for layer in layers]
    written = [op.writes for op in operations if isinstance(op.writes, Outside)]
    read = [read for op in operations for read in op.reads if isinstance(read, Outside)]
    return KernelStage(
        tuple(steps),
        tuple(_native_placement(layer.operation, layer.kernel) for layer in layers),
        inputs={
            name_of(array.value): (array.shape, array.dtype)
            for array in read
            if array not in written and constant(array.value) is None
        },
        outputs={name_of(array.value): (array.shape, array.dtype) for array in written},
        work=sum(op.macs + _WORK_PER_VALUE * op.writes.size for op in operations),
    )


def _leftover_stage(staged: StagedModel, piece: Piece) -> LeftoverStage:
    model, parts = piece.serialize(), _leftover_placements(staged, piece)
    nodes = tuple(name for part in parts for name in part.nodes)
    shapes = [value.shape for node in piece.nodes for value in node.outputs]
    values = sum(math.prod(shape.numpy()) for shape in shapes if shape is not None and shape.is_static())
    macs = sum(part.macs for part in parts)
    return LeftoverStage(
        rewrite_bytes(model) or model,
        tuple(map(name_of, piece.inputs)),
        tuple(map(name_of, piece.outputs)),
        Placement(nodes, "onnxruntime", native=False, macs=macs),
        work=macs + _WORK_PER_VALUE * values,
    )
