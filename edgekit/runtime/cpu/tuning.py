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
from edgekit.kernels.product import Product
from edgekit.kernels.product_plan import ProductPlanner
from edgekit.runtime.cpu.memory import zeroed_bytes

Chooser: TypeAlias = Callable[[ProductPlanner], Product]

_LEAST_MACS = 4_000_000
_MACS_PER_TRIAL = 40_000_000
_LEAST_LARGE_IMAGE = 1024
_ROUNDS = 7
_MOST_SECONDS = 12
"""Of CPU time. Layers that come later take the best guess."""
_CLEAR_GAIN = 0.98
_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def best_guess(planner: ProductPlanner) -> Product:
    return planner.candidates()[0]


class Tuner:
    """For one set of shapes. `chosen` may be shared with those for other shapes, which then time less."""

    def __init__(self, isa: InstructionSet, chosen: dict[object, object] | None = None) -> None:
        self._isa, self._deadline = isa, process_time() + _MOST_SECONDS
        self._chosen = {} if chosen is None else chosen

    def __call__(self, planner: ProductPlanner) -> Product:
        candidates = planner.candidates()
        guess = candidates[0]
        if planner.macs < _LEAST_MACS:
            return guess
        layer = _kind_of_layer(guess)
        if layer not in self._chosen:
            if process_time() > self._deadline:
                return guess
            shortlist = _shortlist(candidates)
            seconds = self._time(planner, shortlist)
            seconds[0] *= _CLEAR_GAIN
            self._chosen[layer] = _style(shortlist[int(np.argmin(seconds))])
        # Only among its own candidates, whose patterns its weights allow.
        return next((kernel for kernel in candidates if _style(kernel) == self._chosen[layer]), guess)

    def _time(self, planner: ProductPlanner, kernels: list[Product]) -> list[float]:
        """The least of several turns each, so that other load on the machine seldom decides."""
        trials = [_Trial(self._isa, planner, kernel) for kernel in kernels]
        return list(np.min([[trial.seconds() for trial in trials] for _ in range(_ROUNDS)], axis=0))


def _kind_of_layer(guess: Product) -> object:
    """The same kernel wins for large images of about the same size. A small one's last tiles matter."""
    source, output = guess.source, guess.epilogue.output
    size = output.pixels.bit_length() // 3 if output.pixels >= _LEAST_LARGE_IMAGE else (source, output.pixels)
    reads = source.channels, source.room, source.encoding, guess.window, guess.groups
    return size, reads, guess.packing.pattern, output.channels, output.encoding.size


def _style(kernel: Product) -> object:
    return kernel.packing.pattern, kernel.packing.vectors, kernel.tiling.pixels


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
