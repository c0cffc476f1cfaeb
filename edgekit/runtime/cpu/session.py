"""A model on the `cpu` backend: a program for each set of input shapes, and the threads to run it."""

import functools
import hashlib
import os
import pickle
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import llvmlite
import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.kernels.image import Image
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.scheduler import emit_scheduler
from edgekit.runtime.cache import Cache
from edgekit.runtime.cpu.executor import Executor, Shortcut, Timings
from edgekit.runtime.cpu.memory import zeroed_bytes
from edgekit.runtime.cpu.program import Program
from edgekit.runtime.cpu.workers import Workers

MOST_SHAPES = 4
"""Each keeps its own packed weights and arena, so the least recently used is dropped beyond this."""


_sessions: "weakref.WeakSet[CpuSession]" = weakref.WeakSet()


class CpuSession:
    def __init__(self, bundle: Bundle, isa: InstructionSet, threads: int, cache: Cache) -> None:
        self._bundle, self._isa, self._cache = bundle, isa, cache
        self._executors: dict[tuple[Shape, ...], Executor] = {}
        self._chosen: dict[object, object] = {}  # The tuner's choices, which also serve later shapes.
        self._shortcut: Shortcut | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        self._workers = Workers(_scheduler(isa, cache), threads)
        _sessions.add(self)
        if all(spec.is_static for spec in bundle.manifest.inputs):
            try:
                self._executor(usual_shapes(bundle))
            except BaseException:
                self.close()  # A traceback that is kept would keep the threads.
                raise

    def run(
        self, inputs: Sequence[Array], out: Sequence[Array] | None = None, timings: Timings | None = None
    ) -> list[Array]:
        with self._lock:
            if self._shortcut and out is None and timings is None and (results := self._shortcut(inputs)):
                return results
            return self._executor(tuple([array.shape for array in inputs])).run(inputs, out, timings)

    def time_layers(self, inputs: Sequence[Array]) -> Timings:
        """Runs once, and returns the seconds that each kernel and each piece for ONNX Runtime took."""
        timings: Timings = []
        self.run(inputs, timings=timings)
        return timings

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._shortcut = True, None
            self._executors.clear()
            self._workers.close()

    def _after_fork(self) -> None:
        """A fork copies neither the helpers nor whichever thread held the lock."""
        self._lock, self._shortcut = threading.Lock(), None
        self._workers.were_lost = True

    def _executor(self, shapes: tuple[Shape, ...]) -> Executor:
        if self._is_closed:
            raise BackendError("the engine is closed; load it again")
        if self._workers.were_lost:
            self._workers.start()
        executor = self._executors.pop(shapes, None)
        if executor is None:
            if len(self._executors) == MOST_SHAPES:
                del self._executors[next(iter(self._executors))]
            try:
                executor = Executor(*self._program(shapes), self._workers)
            except (MemoryError, OSError) as error:
                raise BackendError(
                    f"there is too little memory for inputs of shapes {list(map(list, shapes))} ({error}); "
                    "use smaller ones"
                ) from error
        self._executors[shapes], self._shortcut = executor, executor.shortcut
        return executor

    def _program(self, shapes: tuple[Shape, ...]) -> tuple[Program, Array]:
        """With its constants."""
        key = cache_key("program", self._bundle, self._isa, shapes)
        stored = self._cache.read(key)
        if stored is None:
            from edgekit.runtime.cpu.compiler import compile_program  # Importing onnx is slow.
            from edgekit.runtime.cpu.stages import stage_model
            from edgekit.runtime.cpu.tuning import Tuner

            model = stage_model(self._bundle.model_bytes(), shapes, self._isa, Tuner(self._isa, self._chosen))
            compiled, weights = compile_program(model, self._isa)
            stored = pickle.dumps(compiled) + weights
            self._cache.write(key, stored)
        program: Program = pickle.loads(stored)  # As trusted as the machine code inside it.
        constants = zeroed_bytes(program.constants_size)
        constants[:] = np.frombuffer(stored, np.uint8)[len(stored) - program.constants_size :]
        return program, constants


def _scheduler(isa: InstructionSet, cache: Cache) -> Image:
    key = f"cpu scheduler {_generator(isa)}"
    stored = cache.read(key)
    if stored is None:
        cache.write(key, stored := _compile_scheduler(isa))
    image: Image = pickle.loads(stored)
    return image


@functools.cache
def _compile_scheduler(isa: InstructionSet) -> bytes:
    from edgekit.kernels.jit import compile_module, new_module

    emit_scheduler(module := new_module(), isa)
    return pickle.dumps(compile_module(module, isa))


def _restart_sessions() -> None:
    for session in _sessions:
        session._after_fork()


os.register_at_fork(after_in_child=_restart_sessions)


def usual_shapes(bundle: Bundle) -> tuple[Shape, ...]:
    return tuple(spec.usual_shape for spec in bundle.manifest.inputs)


def cache_key(kind: str, bundle: Bundle, isa: InstructionSet, shapes: Sequence[Shape]) -> str:
    return f"cpu {kind} {bundle.digest} {shapes} {_generator(isa)}"


def _generator(isa: InstructionSet) -> str:
    return f"{isa.name} {llvmlite.__version__} {_generator_digest()}"


@functools.cache
def _generator_digest() -> str:
    """Of the source that writes programs, so that no edit of it can meet a stale one."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in ("graph", "kernels", "runtime"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
