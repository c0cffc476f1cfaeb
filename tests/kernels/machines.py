"""Ways to run a generated kernel, each with guard bytes round every buffer."""

import ctypes
import mmap
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from edgekit.kernels.image import Library
from edgekit.kernels.isa import INSTRUCTION_SETS, host_instruction_sets
from edgekit.kernels.jit import compile_module, new_module
from edgekit.kernels.kernel import emit_kernel
from tests.kernels.portable import as_portable

GUARD = 0xA5
PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect


class Machine:
    def __init__(self, isa):
        self.isa = isa

    def run(self, kernel, operands, writes):
        """Returns operand number `writes` afterwards. No other byte may have changed.

        The items run in two calls, the later half first, because threads may take them in any order.
        """
        starts, end = [], 0
        for operand in operands:
            end += (operand.nbytes // PAGE + 3) * PAGE
            starts.append(end - PAGE - operand.nbytes)
        before = np.full(end, GUARD, np.uint8)
        for start, operand in zip(starts, operands, strict=True):
            before[start : start + operand.nbytes] = np.frombuffer(operand.tobytes(), np.uint8)
        middle = kernel.items // 2
        calls = [(middle, kernel.items), (0, middle)][: 1 + (middle > 0)]
        module = new_module()
        emit_kernel(module, "kernel", kernel, self.isa, len(operands))
        ends = [start + operand.nbytes for start, operand in zip(starts, operands, strict=True)]
        after = self._execute(module, before, starts, ends, calls)
        written = slice(starts[writes], ends[writes])
        before[written] = after[written]
        assert np.array_equal(before, after), "the kernel wrote outside its output"
        return after[written].view(operands[writes].dtype).reshape(operands[writes].shape)


class Native(Machine):
    """The page after each buffer is unreadable, so a read past its end faults."""

    def _execute(self, module, image, starts, ends, calls):
        library = Library(compile_module(module, self.isa))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        memory = np.frombuffer(mmap.mmap(-1, len(image)), np.uint8)
        memory[:] = image
        base = memory.ctypes.data
        pointers = np.array(starts, np.uint64) + np.uint64(base)
        for end in ends:
            assert _mprotect(ctypes.c_void_p(base + end), ctypes.c_size_t(PAGE), 0) == 0
        for call in calls:
            signature(library.address("kernel"))(pointers.ctypes.data, *call)
        _mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_WRITE)
        return memory.copy()


class Qemu(Machine):
    tools = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")

    def _execute(self, module, image, starts, ends, calls):
        return emulate(compile_module(module, self.isa), image, [("kernel", starts, *call) for call in calls])


def emulate(compiled, memory, calls):
    """Wraps Arm code in a program that reads its memory from a file and writes it back.

    A call is a function's name, its operands' offsets in the memory, and where its items begin and end.
    """

    def transfer(system_call, file):
        return f"mov x8, {system_call}; mov x0, {file}; ldr x1, =memory; ldr x2, ={len(memory)}; svc 0"

    code, tables = [], []
    for number, (function, offsets, begin, end) in enumerate(calls):
        entry = f"code + {compiled.functions[function]}"
        code.append(f"ldr x0, =table{number}; ldr x1, ={begin}; ldr x2, ={end}; bl {entry}; b 1f; .ltorg; 1:")
        tables.append(f".data; table{number}: .quad {', '.join(f'memory + {start}' for start in offsets)}")
    program = [
        f".global _start; _start: {transfer(63, 0)}",
        *code,
        f"{transfer(64, 1)}; mov x8, 93; mov x0, 0; svc 0; .ltorg",
        '.balign 4096; code: .incbin "code"',
        *tables,
        f".bss; .balign 64; memory: .skip {len(memory)}\n",
    ]
    emulator, assembler, linker = Qemu.tools
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "code").write_bytes(compiled.code)
        memory.tofile(folder / "before")
        subprocess.run([assembler, "-o", "main.o"], input="\n".join(program).encode(), cwd=folder, check=True)
        subprocess.run([linker, "main.o", "-o", "main"], cwd=folder, check=True)
        with (folder / "before").open("rb") as before, (folder / "after").open("wb") as after:
            subprocess.run(
                [emulator, "-cpu", "cortex-a76", folder / "main"], stdin=before, stdout=after, check=True
            )
        return np.fromfile(folder / "after", np.uint8)


class Portable(Native):
    """For x86 extensions that this CPU lacks: the real code is compiled, and a portable twin of it is run."""

    def __init__(self, isa):
        super().__init__(as_portable(isa))
        self._real = isa

    def run(self, kernel, operands, writes):
        module = new_module()
        emit_kernel(module, "kernel", kernel, self._real, len(operands))
        assert compile_module(module, self._real)
        return super().run(kernel, operands, writes)


def _machine(isa):
    host = host_instruction_sets()
    if isa in host:
        return pytest.param(Native(isa), id=isa.name)
    if isa.architecture == "aarch64":
        missing = [tool for tool in Qemu.tools if not shutil.which(tool)]
        skip = pytest.mark.skipif(bool(missing), reason=f"needs {missing}")
        return pytest.param(Qemu(isa), id=f"{isa.name}-qemu", marks=skip)
    skip = pytest.mark.skipif(all(other.name != "avx2" for other in host), reason="needs AVX2")
    return pytest.param(Portable(isa), id=f"{isa.name}-portable", marks=skip)


on_every_machine = pytest.mark.parametrize("machine", [_machine(isa) for isa in INSTRUCTION_SETS])
