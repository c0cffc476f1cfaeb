"""What this CPU is, and the most that its dot product instructions can do."""

import ctypes
import platform
import re
from pathlib import Path

import numpy as np

from edgekit.kernels.emit import F32, I8, I32, POINTER, Emitter, vector
from edgekit.kernels.image import Library
from edgekit.kernels.isa import InstructionSet, host_instruction_sets
from edgekit.kernels.jit import compile_module, new_module
from edgekit.profiling.timer import time_calls

_TURNS = 20_000
_ROWS, _COLUMNS = 4, 3


def describe() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    found = [
        re.search(rf"^{key}\s*: (.*)", facts, re.MULTILINE) for key in ("model name", "cpu family", "model")
    ]
    name, family, model = (match[1] if match else "?" for match in found)
    return f"{name} ({platform.machine()}, family {family}, model {model}), {host_instruction_sets()[0].name}"


def peak_gmacs(is_float: bool) -> float:
    """Dense multiply-adds on one core, with all operands in the nearest cache and nothing else to do."""
    isa = host_instruction_sets()[0]
    steps = 2 if isa.short_sums and not is_float else 1
    library = _peak_loop(isa, is_float, steps)
    function, memory = (
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("peak")),
        np.zeros(2048, np.uint8),
    )
    aligned = memory.ctypes.data + -memory.ctypes.data % 64
    (latency,) = time_calls({"peak": lambda: function(aligned)}, seconds=0.3).values()
    macs = _TURNS * _ROWS * _COLUMNS * steps * isa.lanes * (1 if is_float else 4)
    return macs / latency.percentile_ms(10) / 1e6


def _peak_loop(isa: InstructionSet, is_float: bool, steps: int) -> Library:
    module = new_module()
    code = Emitter(module, "peak", [POINTER])
    (memory,) = code.arguments
    total = vector(F32 if is_float else I32, isa.lanes)
    factor = total if is_float else vector(I8, 4 * isa.lanes)
    with code.loop(0, _TURNS, carried=[total(None)] * (_ROWS * _COLUMNS)) as loop:
        columns = [code.reload(factor, memory, 64 * column) for column in range(_COLUMNS)]
        for row in range(_ROWS):
            rows = [code.reload(factor, memory, 64 * (_COLUMNS + row)) for _ in range(steps)]
            for place, column in enumerate(columns, row * _COLUMNS):
                if is_float:
                    loop.carried[place] = code.elementwise("fma", rows[0], column, loop.carried[place])
                else:
                    loop.carried[place] = isa.dot(
                        code, loop.carried[place], [(left, column) for left in rows]
                    )
    for place, result in enumerate(loop.carried):
        code.store(result, memory, 512 + 64 * place)
    code.ir.ret_void()
    return Library(compile_module(module, isa))
