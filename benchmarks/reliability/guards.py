"""Shows that generated code stays inside its buffers, which neighbours in the arena would hide."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np

from edgekit.kernels.image import Library, libc
from edgekit.kernels.layout import round_up
from edgekit.runtime.cpu import compiler
from edgekit.runtime.cpu.arena import ALIGNMENT
from edgekit.runtime.cpu.operations import Buffer, Operand, Outside
from edgekit.runtime.cpu.program import KernelStage, Program
from edgekit.runtime.cpu.stages import StagedModel

_GUARD_BYTES = 1 << 20
_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@contextmanager
def guarded_compiles() -> Iterator[None]:
    """Each program that is compiled meanwhile is also run between guards. A stray access ends the process."""
    real = compiler.compile_program

    def compile_and_run(staged, isa):
        compiled = real(staged, isa)
        _run_between_guards(staged, compiled[0])
        return compiled

    with mock.patch.object(compiler, "compile_program", compile_and_run):
        yield


def _run_between_guards(staged: StagedModel, program: Program) -> None:
    library = Library(program.image)
    stages = [stage for stage in program.stages if isinstance(stage, KernelStage)]
    # A layer's last step is its own kernel. Earlier ones may copy rows for it.
    functions = [
        function
        for stage in stages
        for _, function in sorted({step.layer: step.function for step in stage.steps}.items())
    ]
    for operation, function in zip(staged.operations, functions, strict=True):
        kernel, operands = operation.build()
        for is_at_end in (True, False):
            held = [_guarded(operand, is_at_end) for operand in operands]
            pointers = np.array([array.ctypes.data for array in held], np.uint64)
            _Function(library.address(function))(pointers.ctypes.data, 0, kernel.items)


def _guarded(operand: Operand, is_at_end: bool) -> np.ndarray:
    """Memory of the size that a real run gives the operand, with one end against pages that allow nothing."""
    if isinstance(operand, Outside):
        return _pages(operand.size * np.dtype(operand.dtype).itemsize, is_at_end)
    if isinstance(operand, Buffer):
        return _pages(round_up(operand.root.layout.size, ALIGNMENT), is_at_end)[operand.offset_in_root :]
    memory = _pages(round_up(operand.nbytes, ALIGNMENT), is_at_end)
    memory[: operand.nbytes] = np.frombuffer(operand.tobytes(), np.uint8)
    return memory


def _pages(size: int, is_at_end: bool) -> np.ndarray:
    room = round_up(size, mmap.PAGESIZE)
    try:
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)
    except OSError as error:
        raise MemoryError from error
    for start in (0, _GUARD_BYTES + room):
        assert not libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), _GUARD_BYTES, 0)
    return memory[_GUARD_BYTES + (room - size) * is_at_end :][:size]
