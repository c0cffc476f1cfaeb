"""A model on the `cpu` backend: a program for each set of input shapes, and the threads to run it."""

import functools
import hashlib
import os
import pickle
import threading
from collections.abc import Sequence
from pathlib import Path

import llvmlite

from edgekit.arrays import Array, Shape
from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.kernels.isa import InstructionSet
from edgekit.runtime.cache import Cache
from edgekit.runtime.cpu.executor import Executor, Timings
from edgekit.runtime.cpu.program import Program
from edgekit.runtime.cpu.workers import Workers

MOST_SHAPES = 4
"""Each keeps its own packed weights and arena, so the least recently used is dropped beyond this."""


class CpuSession:
    def __init__(self, bundle: Bundle, isa: InstructionSet, threads: int, cache: Cache) -> None:
        self._bundle, self._isa, self._threads, self._cache = bundle, isa, threads, cache
        self._executors: dict[tuple[Shape, ...], Executor] = {}
        self._is_closed = False
        self._start()
        if all(spec.is_static for spec in bundle.manifest.inputs):
            self._executor(usual_shapes(bundle))

    def run(
        self, inputs: Sequence[Array], out: Sequence[Array] | None = None, timings: Timings | None = None
    ) -> list[Array]:
        if self._workers.process != os.getpid():
            self._start()
        with self._lock:
            executor = self._executor(tuple([array.shape for array in inputs]))
            return executor.run(self._workers, inputs, out, timings)

    def time_layers(self, inputs: Sequence[Array]) -> Timings:
        """Runs once, and returns the seconds that each kernel and each piece for ONNX Runtime took."""
        timings: Timings = []
        self.run(inputs, timings=timings)
        return timings

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._executors.clear()
            self._workers.close()

    def _start(self) -> None:
        """Also after a fork, which copies neither the helpers nor whichever thread held the lock."""
        self._lock = threading.Lock()
        self._workers = Workers(self._isa, self._threads)

    def _executor(self, shapes: tuple[Shape, ...]) -> Executor:
        executor = self._executors.pop(shapes, None)
        if executor is None:
            if self._is_closed:
                raise BackendError("the engine is closed; load it again")
            if len(self._executors) == MOST_SHAPES:
                del self._executors[next(iter(self._executors))]
            executor = Executor(self._program(shapes), self._isa, self._threads)
        self._executors[shapes] = executor
        return executor

    def _program(self, shapes: tuple[Shape, ...]) -> Program:
        key = cache_key("program", self._bundle, self._isa, shapes)
        program: Program
        if stored := self._cache.read(key):
            program = pickle.loads(stored)  # As trusted as the machine code inside it.
            return program
        from edgekit.runtime.cpu.compiler import compile_program  # Importing onnx is slow.
        from edgekit.runtime.cpu.stages import stage_model
        from edgekit.runtime.cpu.tuning import Tuner

        staged = stage_model(self._bundle.model_bytes(), shapes, self._isa, Tuner(self._isa))
        program = compile_program(staged, self._isa)
        self._cache.write(key, pickle.dumps(program))
        return program


def usual_shapes(bundle: Bundle) -> tuple[Shape, ...]:
    return tuple(spec.usual_shape for spec in bundle.manifest.inputs)


def cache_key(kind: str, bundle: Bundle, isa: InstructionSet, shapes: Sequence[Shape]) -> str:
    return f"cpu {kind} {bundle.digest} {shapes} {isa.name} {llvmlite.__version__} {_generator_digest()}"


@functools.cache
def _generator_digest() -> str:
    """Of the source that writes programs, so that no edit of it can meet a stale one."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in ("graph", "kernels", "runtime"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
