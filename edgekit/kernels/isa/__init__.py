"""The instruction sets that kernels are generated for."""

import platform
from pathlib import Path

from edgekit.kernels.image import libc
from edgekit.kernels.isa.base import InstructionSet
from edgekit.kernels.isa.neon import NeonDot
from edgekit.kernels.isa.x86 import Avx2, Avx512Vnni, AvxVnni

__all__ = ["INSTRUCTION_SETS", "InstructionSet", "host_instruction_sets"]

INSTRUCTION_SETS: tuple[InstructionSet, ...] = (Avx512Vnni(), AvxVnni(), Avx2(), NeonDot())
"""Fastest first."""

_ARM_CAPABILITIES, _ARM_DOT_PRODUCT = 16, 1 << 20
_LLVM_NAMES = {"bmi1": "bmi", "abm": "lzcnt"}


def host_instruction_sets() -> list[InstructionSet]:
    """Those that this Linux machine can run, fastest first."""
    present = _host_features()
    return [
        isa
        for isa in INSTRUCTION_SETS
        if isa.architecture == platform.machine() and present.issuperset(isa.features)
    ]


def _host_features() -> set[str]:
    """By LLVM's names."""
    if platform.machine() == "aarch64":
        return {"neon", "dotprod"} if libc.getauxval(_ARM_CAPABILITIES) & _ARM_DOT_PRODUCT else set()
    with Path("/proc/cpuinfo").open() as facts:
        flags = next((line.split() for line in facts if line.startswith("flags")), [])
    return {_LLVM_NAMES.get(flag, flag.replace("_", "")) for flag in flags}
