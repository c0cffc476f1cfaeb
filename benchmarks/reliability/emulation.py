"""A model compiled for Arm and run in QEMU, with one process for each stage of kernels."""

import shutil
from collections.abc import Sequence

import numpy as np

from edgekit.kernels.isa import INSTRUCTION_SETS, InstructionSet, host_instruction_sets
from edgekit.kernels.layout import round_up
from edgekit.runtime.cpu.arena import ALIGNMENT
from edgekit.runtime.cpu.compiler import compile_program
from edgekit.runtime.cpu.program import KernelStage
from edgekit.runtime.cpu.stages import stage_model
from edgekit.runtime.onnxruntime_backend import OnnxRuntimeSession
from tests.kernels.machines import Qemu, emulate


def emulated_instruction_sets() -> list[InstructionSet]:
    """Those of Arm that this CPU lacks, if the emulator is installed."""
    if not all(map(shutil.which, Qemu.tools)):
        return []
    host = host_instruction_sets()
    return [isa for isa in INSTRUCTION_SETS if isa.architecture == "aarch64" and isa not in host]


class EmulatedProgram:
    def __init__(self, model: bytes, shapes: Sequence[tuple[int, ...]], isa: InstructionSet) -> None:
        self._program, constants = compile_program(stage_model(model, shapes, isa), isa)
        arena = np.zeros(self._program.arena_size, np.uint8)
        for start, end, byte in self._program.arena_fills:
            arena[start:end] = byte
        self._constants, self._arena = np.frombuffer(constants, np.uint8), arena
        self.has_kernels = any(isinstance(stage, KernelStage) for stage in self._program.stages)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = dict(zip(self._program.inputs, inputs, strict=True))
        for stage in self._program.stages:
            given = [arrays[name] for name in stage.inputs]
            if isinstance(stage, KernelStage):
                results = self._run_kernels(stage, given)
            else:
                results = OnnxRuntimeSession(stage.model, threads=1).run(given)
            arrays.update(zip(stage.outputs, results, strict=True))
        return [arrays[name] for name in self._program.outputs]

    def _run_kernels(self, stage: KernelStage, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = {name: np.zeros(*form) for name, form in stage.outputs.items()}
        outside = dict(zip(stage.inputs, inputs, strict=True)) | outputs
        blocks = {"constants": self._constants, "arena": self._arena}
        blocks |= {("outside", name): array for name, array in outside.items()}
        starts, memory = {}, bytearray()
        for key, array in blocks.items():
            starts[key] = len(memory)
            memory += array.tobytes().ljust(round_up(array.nbytes, ALIGNMENT), b"\0")

        def offset(block: str, place: int | str) -> int:
            return starts[block] + place if isinstance(place, int) else starts[block, place]

        calls = [
            (step.function, [offset(*at) for at in step.pointers], step.items.start, step.items.stop)
            for step in stage.steps
        ]
        after = emulate(self._program.image, np.frombuffer(memory, np.uint8), calls)
        self._arena = after[starts["arena"] :][: self._arena.size]
        return [
            np.ndarray(array.shape, array.dtype, after, starts["outside", name])
            for name, array in outputs.items()
        ]
