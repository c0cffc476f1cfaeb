"""Chooses each product's kernel by timing a few on this machine. All of them give the same result."""

import ctypes
import math
from collections.abc import Callable
from time import perf_counter, process_time
from typing import TypeAlias

import numpy as np

from edgekit.kernels.image import Library
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.jit import compile_module, new_module
from edgekit.kernels.kernel import emit_kernel
from edgekit.kernels.packing import Packing
from edgekit.kernels.product import Product, Tiling
from edgekit.kernels.product_plan import ProductPlanner
from edgekit.runtime.cpu.memory import zeroed_bytes

Chooser: TypeAlias = Callable[[ProductPlanner], Product]

_LEAST_MACS = 4_000_000
_MACS_PER_TRIAL = 40_000_000
_ROUNDS = 7
_MOST_SECONDS = 12
"""Of CPU time. Layers that come later take the best guess."""
_CLEAR_GAIN = 0.98
_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def best_guess(planner: ProductPlanner) -> Product:
    return planner.candidates()[0]


class Tuner:
    def __init__(self, isa: InstructionSet) -> None:
        self._isa, self._deadline = isa, process_time() + _MOST_SECONDS
        self._chosen: dict[object, tuple[Packing, Tiling]] = {}

    def __call__(self, planner: ProductPlanner) -> Product:
        candidates = planner.candidates()
        guess = candidates[0]
        if planner.macs < _LEAST_MACS:
            return guess
        output = guess.epilogue.output
        layer = guess.source, guess.window, guess.packing, guess.groups, output.channels, output.encoding.size
        if layer not in self._chosen:
            if process_time() > self._deadline:
                return guess
            shortlist = _shortlist(candidates)
            seconds = self._time(planner, shortlist)
            seconds[0] *= _CLEAR_GAIN
            best = shortlist[int(np.argmin(seconds))]
            self._chosen[layer] = best.packing, best.tiling
        # Only among its own candidates, whose patterns its weights allow.
        return next((k for k in candidates if (k.packing, k.tiling) == self._chosen[layer]), guess)

    def _time(self, planner: ProductPlanner, kernels: list[Product]) -> list[float]:
        """The least of several turns each, so that other load on the machine seldom decides."""
        trials = [_Trial(self._isa, planner, kernel) for kernel in kernels]
        return list(np.min([[trial.seconds() for trial in trials] for _ in range(_ROUNDS)], axis=0))


def _shortlist(candidates: list[Product]) -> list[Product]:
    """A few tiles of the likeliest pattern, and one of each other: CPUs differ in what shuffles cost."""
    by_pattern: dict[object, list[Product]] = {}
    for kernel in candidates:
        by_pattern.setdefault(kernel.packing.pattern, []).append(kernel)
    likeliest, *others = by_pattern.values()
    width = likeliest[0].packing.vectors
    wider = [kernel for kernel in likeliest if kernel.packing.vectors != width][:1]
    alike = [kernel for kernel in likeliest if kernel.packing.vectors == width][:2]
    return alike + wider + [kernels[0] for kernels in others]


class _Trial:
    """The first items of a kernel, on tensors of zeros."""

    def __init__(self, isa: InstructionSet, planner: ProductPlanner, kernel: Product) -> None:
        self._items = math.ceil(kernel.items * min(1, _MACS_PER_TRIAL / planner.macs))
        self._share = self._items / kernel.items
        epilogue = kernel.epilogue
        constants = planner.constants(kernel, self._share)
        sizes = [
            kernel.source.size,
            *(array.nbytes for array in constants),
            epilogue.output.size,
            4 * epilogue.channels * len(epilogue.formula.terms),
            *(layout.size for layout in epilogue.operands),
        ]
        self._operands = [zeroed_bytes(size) for size in sizes]
        for operand, array in zip(self._operands[1:], constants, strict=False):
            operand[:] = array.view(np.uint8)
        self._pointers = np.array([operand.ctypes.data for operand in self._operands], np.uint64)
        module = new_module()
        emit_kernel(module, "trial", kernel, isa, len(sizes))
        self._library = Library(compile_module(module, isa))
        self._function = _Function(self._library.address("trial"))

    def seconds(self) -> float:
        """For all the items."""
        address = self._pointers.ctypes.data
        start = perf_counter()
        self._function(address, 0, self._items)
        return (perf_counter() - start) / self._share
