"""A program that is loaded and ready to run."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import BackendError
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.jit import Library
from edgekit.runtime.cpu.memory import zeroed_bytes
from edgekit.runtime.cpu.program import KernelStage, LeftoverStage, Program
from edgekit.runtime.cpu.workers import Workers
from edgekit.runtime.session import Placement

Timings = list[tuple[Placement, float]]
"""Seconds."""


class Executor:
    """Runs one call at a time."""

    def __init__(self, program: Program, isa: InstructionSet, threads: int) -> None:
        self._inputs, self._outputs = program.inputs, program.outputs
        self._library = Library(program.object_code, isa)
        constants, arena = zeroed_bytes(len(program.constants)), zeroed_bytes(program.arena_size)
        constants[:] = np.frombuffer(program.constants, np.uint8)
        for start, end, byte in program.arena_fills:
            arena[start:end] = byte
        self._memory = {"constants": constants, "arena": arena}
        self._stages = [
            _Kernels(stage, self._library, self._memory)
            if isinstance(stage, KernelStage)
            else _Leftovers(stage, threads)
            for stage in program.stages
        ]

    def run(
        self,
        workers: Workers,
        inputs: Sequence[Array],
        out: Sequence[Array] | None = None,
        timings: Timings | None = None,
    ) -> list[Array]:
        arrays = dict(zip(self._inputs, inputs, strict=True))
        if out is not None:
            arrays.update(zip(self._outputs, out, strict=True))
        for stage in self._stages:
            stage.run(workers, arrays, timings)
        return [arrays[name] for name in self._outputs]


class _Kernels:
    def __init__(self, stage: KernelStage, library: Library, memory: dict[str, Array]) -> None:
        self._placements = [step.placement for step in stage.steps]
        self._outputs = stage.outputs
        pointers = [pointer for step in stage.steps for pointer in step.pointers]
        self._pointers = np.zeros(len(pointers), np.uint64)
        shapes = stage.inputs | stage.outputs
        self._outside = []
        for index, (block, place) in enumerate(pointers):
            if isinstance(place, str):
                self._outside.append((index, place, shapes[place]))
            else:
                self._pointers[index] = memory[block].ctypes.data + place
        rows, address = [], self._pointers.ctypes.data
        for step in stage.steps:
            rows.append((library.address(step.function), address, step.items))
            address += 8 * len(step.pointers)
        self._steps = np.array(rows, np.uint64)
        self._arguments = self._steps.ctypes.data, len(rows)

    def run(self, workers: Workers, arrays: dict[str, Array], timings: Timings | None) -> None:
        for name, shape in self._outputs.items():
            if name not in arrays:
                arrays[name] = np.empty(shape, np.float32)
        for index, name, shape in self._outside:
            array = arrays[name]
            # The kernels trust their pointers, and a file can misstate what an operator returns.
            if array.shape != shape or array.dtype != np.float32 or not array.flags.c_contiguous:
                raise BackendError(
                    f"'{name}' is {array.dtype} {list(array.shape)}, but the graph implies float32 "
                    f"{list(shape)}; use backend='onnxruntime'"
                )
            self._pointers[index] = array.ctypes.data
        if timings is None:
            workers.run(*self._arguments)
            return
        times = np.zeros((len(self._placements) + 1, 2), np.int64)
        workers.run(*self._arguments, times.ctypes.data)
        timings += zip(self._placements, (np.diff(times, axis=0) @ [1, 1e-9]).tolist(), strict=True)


class _Leftovers:
    def __init__(self, stage: LeftoverStage, threads: int) -> None:
        from edgekit.runtime.onnxruntime_backend import OnnxRuntimeSession  # Most programs never need it.

        self._inputs, self._outputs, self._placement = stage.inputs, stage.outputs, stage.placement
        self._session = OnnxRuntimeSession(stage.model, threads=threads)

    def run(self, workers: Workers, arrays: dict[str, Array], timings: Timings | None) -> None:
        start = perf_counter()
        results = self._session.run([arrays[name] for name in self._inputs])
        for name, result in zip(self._outputs, results, strict=True):
            if name in arrays:
                np.copyto(arrays[name], result)
            else:
                arrays[name] = result
        if timings is not None:
            timings.append((self._placement, perf_counter() - start))
