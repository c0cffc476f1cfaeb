"""Ways to run a generated kernel, each with guard bytes round every buffer."""

import ctypes
import mmap
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir

from edgekit.kernels.emit import I8, I32, I64, POINTER, Emitter
from edgekit.kernels.isa import INSTRUCTION_SETS, host_instruction_sets
from edgekit.kernels.jit import Library, compile_module, new_module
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
        module = new_module(self.isa)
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
        library = Library(compile_module(module, self.isa), self.isa)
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
    """Links the Arm code into a program that reads its memory from a file and writes it back."""

    tools = ("qemu-aarch64", "aarch64-linux-gnu-ld", "aarch64-linux-gnu-as")
    stub = b".global system_call\nsystem_call: mov x8, x3; svc 0; ret\n"

    def _execute(self, module, image, starts, ends, calls):
        stored = ir.GlobalVariable(module, ir.ArrayType(I8, len(image)), "memory")
        stored.initializer, stored.align, stored.linkage = stored.value_type(None), 64, "private"
        code = Emitter(module, "_start", [])
        memory = code.ir.bitcast(stored, POINTER)
        table = code.ir.bitcast(code.ir.alloca(POINTER, I32(len(starts))), POINTER)

        def system_call(number, *arguments):
            code.call("system_call", I64, *arguments, I64(number))

        read, write, leave = 63, 64, 93
        system_call(read, I64(0), memory, I64(len(image)))
        for index, start in enumerate(starts):
            code.store(code.at(memory, start), table, 8 * index)
        for begin, end in calls:
            code.ir.call(module.globals["kernel"], [table, I64(begin), I64(end)])
        system_call(write, I64(1), memory, I64(len(image)))
        system_call(leave, I64(0), memory, I64(0))
        code.ir.unreachable()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "kernel.o").write_bytes(compile_module(module, self.isa))
            image.tofile(folder / "before")
            subprocess.run([self.tools[2], "-o", "stub.o"], input=self.stub, cwd=folder, check=True)
            subprocess.run([self.tools[1], "kernel.o", "stub.o", "-o", "kernel"], cwd=folder, check=True)
            with (folder / "before").open("rb") as before, (folder / "after").open("wb") as after:
                command = [self.tools[0], "-cpu", "cortex-a76", folder / "kernel"]
                subprocess.run(command, stdin=before, stdout=after, check=True)
            return np.fromfile(folder / "after", np.uint8)


class Portable(Native):
    """For x86 extensions that this CPU lacks: the real code is compiled, and a portable twin of it is run."""

    def __init__(self, isa):
        super().__init__(as_portable(isa))
        self._real = isa

    def run(self, kernel, operands, writes):
        module = new_module(self._real)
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
