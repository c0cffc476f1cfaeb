"""The instruction sets that kernels are generated for."""

import platform
from pathlib import Path

from llvmlite import binding

from edgekit.kernels.isa.base import InstructionSet
from edgekit.kernels.isa.neon import NeonDot
from edgekit.kernels.isa.x86 import Avx2, Avx512Vnni, AvxVnni

__all__ = ["INSTRUCTION_SETS", "InstructionSet", "host_instruction_sets"]

INSTRUCTION_SETS: tuple[InstructionSet, ...] = (Avx512Vnni(), AvxVnni(), Avx2(), NeonDot())
"""Fastest first."""


def host_instruction_sets() -> list[InstructionSet]:
    """Those that this Linux machine can run, fastest first."""
    present = _host_features()
    return [
        isa
        for isa in INSTRUCTION_SETS
        if isa.architecture == platform.machine() and present.issuperset(isa.features)
    ]


def _host_features() -> set[str]:
    if platform.machine() == "aarch64":
        # LLVM's own probe does not report the dot product extension in every release.
        flags = Path("/proc/cpuinfo").read_text().split()
        return {"neon", "dotprod"} if "asimddp" in flags else set()
    return {name for name, present in binding.get_host_cpu_features().items() if present}
