"""The samples that walk through one or more versions of a model together, in bounded memory."""

import ctypes
import platform
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import onnx_ir as ir

from edgekit.calibration.running import Values, in_parallel
from edgekit.calibration.walk import Walk
from edgekit.data import Dataset
from edgekit.graph.nodes import names_of

Result = TypeVar("Result")

MAX_HELD_BYTES = 1536 << 20

_BYTES_AT_ONCE = 256 << 20
_RECENT_MOVES = 8
_LEAST_SAMPLES = 8


class Cohort:
    """Holds only live activations.

    Samples join when they are first asked for. Deep layers need the most samples and have the smallest
    activations, so most samples cross the early layers in one run and are never held there. Samples beyond
    `max_bytes` are let go, and join again when there is room.
    """

    def __init__(self, models: Sequence[ir.Model], data: Dataset, max_bytes: int = MAX_HELD_BYTES) -> None:
        self._walks = [Walk(model) for model in models]
        self._input_names = names_of(models[0].graph.inputs)
        self._data = data
        self._max_bytes = max_bytes
        self.held: dict[int, list[Values]] = {}
        """For a sample's position in the data, its live values in each model."""
        # Sizes swing within a block of layers, and a sample that is let go has to cross the model again.
        self._recent_sample_bytes = deque([1], maxlen=_RECENT_MOVES)

    def size_for(self, wanted: int) -> int:
        """How many samples will move if that many are wanted: all that are held, and more if they fit."""
        capacity = max(self._max_bytes // max(self._recent_sample_bytes), _LEAST_SAMPLES)
        return min(max(min(wanted, capacity), len(self.held)), len(self._data))

    def advance(
        self, taps: Sequence[Collection[str]], count: int, observe: Callable[[int, list[Values]], Result]
    ) -> Iterator[Result]:
        """Moves to each model's taps, and yields what `observe` makes of each sample.

        The iterator must be used up before the next move.
        """
        strides = [walk.advance(names) for walk, names in zip(self._walks, taps, strict=True)]
        count = self.size_for(count)
        if count > len(self.held):
            for stride in strides:
                stride.admit_newcomers(self._input_names)

        def move(position: int) -> tuple[list[Values], Result]:
            is_new = position not in self.held
            before = [self._data[position].inputs] * len(strides) if is_new else self.held.pop(position)
            moved = [stride.take(live, is_new) for stride, live in zip(strides, before, strict=True)]
            return [live for live, _ in moved], observe(position, [values for _, values in moved])

        held_bytes, at_once = 0, max(_BYTES_AT_ONCE // max(self._recent_sample_bytes), 1)
        for position, (lives, result) in enumerate(in_parallel(move, range(count), at_once)):
            if position % at_once == 0:
                _return_free_memory()
            held_bytes += sum(array.nbytes for live in lives for array in live.values())
            if held_bytes <= self._max_bytes:
                self.held[position] = lives
            yield result
        self._recent_sample_bytes.append(held_bytes // count + 1)


def _return_free_memory() -> None:
    """glibc keeps the gaps between held arrays, which can come to several times what they hold."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
