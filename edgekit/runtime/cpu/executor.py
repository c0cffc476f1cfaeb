"""A program that is loaded and ready to run."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.errors import BackendError
from edgekit.kernels.image import Library
from edgekit.runtime.cpu.memory import zeroed_bytes
from edgekit.runtime.cpu.program import KernelStage, LeftoverStage, Program
from edgekit.runtime.cpu.workers import Workers
from edgekit.runtime.session import Placement

Timings = list[tuple[Placement, float]]
"""Seconds."""

Shortcut = Callable[[Sequence[Array]], list[Array] | None]
"""Gives None for inputs of other shapes."""

_LEAST_WORK_FOR_A_SECOND_POOL = 30_000_000
_MOST_VALUES_TO_COPY = 4096
"""Copying this many takes less time than asking NumPy for an array's address."""


class Executor:
    """Runs one call at a time."""

    def __init__(self, program: Program, constants: Array, workers: Workers) -> None:
        self._inputs, self._outputs = program.inputs, program.outputs
        self._library = Library(program.image)
        arena = zeroed_bytes(program.arena_size)
        for start, end, byte in program.arena_fills:
            arena[start:end] = byte
        self._memory = {"constants": constants, "arena": arena}
        self._stages = [
            _Kernels(stage, self._library, self._memory, workers)
            if isinstance(stage, KernelStage)
            else _Leftovers(stage, workers.threads)
            for stage in program.stages
        ]
        first = self._stages[0]
        self.shortcut = (
            first.shortcut(self._inputs, self._outputs)
            if len(self._stages) == 1 and isinstance(first, _Kernels)
            else None
        )

    def run(
        self, inputs: Sequence[Array], out: Sequence[Array] | None = None, timings: Timings | None = None
    ) -> list[Array]:
        arrays = dict(zip(self._inputs, inputs, strict=True))
        if out is not None:
            arrays.update(zip(self._outputs, out, strict=True))
        for stage in self._stages:
            stage.run(arrays, timings)
        return list(map(arrays.__getitem__, self._outputs))


class _Kernels:
    def __init__(
        self, stage: KernelStage, library: Library, memory: dict[str, Array], workers: Workers
    ) -> None:
        self._placements, self._layers = stage.placements, [step.layer for step in stage.steps]
        forms = stage.inputs | stage.outputs
        copies = {
            name: np.zeros(shape, dtype)
            for name, (shape, dtype) in forms.items()
            if math.prod(shape) <= _MOST_VALUES_TO_COPY
        }
        self._copied_in = [(name, copies[name]) for name in stage.inputs if name in copies]
        self._copied_out = [(name, copies[name]) for name in stage.outputs if name in copies]
        uses: dict[str, list[int]] = defaultdict(list)
        pointers = [pointer for step in stage.steps for pointer in step.pointers]
        self._pointers = np.zeros(len(pointers), np.uint64)
        for index, (block, place) in enumerate(pointers):
            if isinstance(place, int):
                self._pointers[index] = memory[block].ctypes.data + place
            elif place in copies:
                self._pointers[index] = copies[place].ctypes.data
            else:
                uses[place].append(index)
        self._in_place = [(name, forms[name][0], np.dtype(forms[name][1]), uses[name]) for name in uses]
        rows, address = [], self._pointers.ctypes.data
        for step in stage.steps:
            rows.append((library.address(step.function), address, step.items.start, len(step.items)))
            address += 8 * len(step.pointers)
        self._launch = workers.launch(np.array(rows, np.uint64), stage.work)

    def shortcut(self, inputs: Sequence[str], outputs: Sequence[str]) -> Shortcut | None:
        """For a whole program with small arrays, where each line of Python is a real share of the time."""
        copies, launch, copy_of = dict(self._copied_in + self._copied_out), self._launch.run, np.ndarray.copy
        if self._in_place or not copies.keys() >= {*inputs, *outputs}:
            return None
        sources = [(index, copies[name], copies[name].shape) for index, name in enumerate(inputs)]
        results = [copies[name] for name in outputs]

        def run(arrays: Sequence[Array]) -> list[Array] | None:
            for index, copy, shape in sources:
                if arrays[index].shape != shape:
                    return None
                copy[...] = arrays[index]
            launch()
            return [*map(copy_of, results)]

        return run

    def run(self, arrays: dict[str, Array], timings: Timings | None) -> None:
        for name, copy in self._copied_in:
            copy[...] = _checked(name, arrays[name], copy.shape, copy.dtype)
        for name, shape, dtype, uses in self._in_place:
            if name not in arrays:
                arrays[name] = np.empty(shape, dtype)
            array = arrays[name] = np.ascontiguousarray(_checked(name, arrays[name], shape, dtype))
            address = array.ctypes.data
            for index in uses:
                self._pointers[index] = address
        if timings is None:
            self._launch.run()
        else:
            seconds = np.bincount(self._layers, self._launch.time_steps())
            timings += zip(self._placements, seconds.tolist(), strict=True)
        for name, copy in self._copied_out:
            if name in arrays:
                _checked(name, arrays[name], copy.shape, copy.dtype)[...] = copy
            else:
                arrays[name] = copy.copy()


def _checked(name: str, array: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The kernels trust their pointers, and a file can misstate what an operator returns."""
    if array.shape != shape or array.dtype != dtype:
        raise BackendError(
            f"'{name}' is {array.dtype} {list(array.shape)}, but the graph implies {dtype} {list(shape)}; "
            "use backend='onnxruntime'"
        )
    return array


class _Leftovers:
    def __init__(self, stage: LeftoverStage, threads: int) -> None:
        from edgekit.runtime.onnxruntime_backend import OnnxRuntimeSession  # Most programs never need it.

        self._inputs, self._outputs, self._placement = stage.inputs, stage.outputs, stage.placement
        # Its threads compete with ours, which are still spinning.
        threads = threads if stage.work >= _LEAST_WORK_FOR_A_SECOND_POOL else 1
        self._session = OnnxRuntimeSession(stage.model, threads=threads)

    def run(self, arrays: dict[str, Array], timings: Timings | None) -> None:
        start = perf_counter()
        results = self._session.run([arrays[name] for name in self._inputs])
        for name, result in zip(self._outputs, results, strict=True):
            if name in arrays:
                np.copyto(arrays[name], result)
            else:
                arrays[name] = result
        if timings is not None:
            timings.append((self._placement, perf_counter() - start))
