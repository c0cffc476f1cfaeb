"""Keeping work on chosen cores."""

import os
from collections.abc import Iterable
from numbers import Integral

from edgekit.errors import BackendError


class OnCores:
    """Moves the calling thread to `cores` for a block. Threads and processes that it starts stay there.

    A thread that is already confined to some of them is left as it is, and so is any when `cores` is None.
    """

    def __init__(self, cores: frozenset[int] | None) -> None:
        self._cores = cores
        self._before: set[int] | None = None

    def __enter__(self) -> None:
        if self._cores and not (before := os.sched_getaffinity(0)) <= self._cores:
            os.sched_setaffinity(0, self._cores)
            self._before = before

    def __exit__(self, *_: object) -> None:
        if self._before:
            os.sched_setaffinity(0, self._before)


def checked_cores(affinity: Iterable[int] | None) -> frozenset[int] | None:
    if affinity is None:
        return None
    if not hasattr(os, "sched_setaffinity"):
        raise BackendError("affinity works on Linux only; leave it out")
    numbers = list(affinity) if isinstance(affinity, Iterable) else []
    if not numbers or not all(isinstance(number, Integral) and 0 <= number < 2**16 for number in numbers):
        raise BackendError(f"affinity is {affinity!r}, expected the numbers of some cores, such as [2, 3]")
    cores = frozenset(map(int, numbers))
    if missing := cores - _granted(cores):
        raise BackendError(
            f"affinity names the cores {sorted(missing)}, which are absent, offline or closed to this "
            f"process; it may use {sorted(_granted(frozenset(range(os.cpu_count() or 1))))}"
        )
    return cores


def _granted(cores: frozenset[int]) -> set[int]:
    """By asking, since an isolated core is open to a thread although it is not in the thread's mask."""
    before = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cores)
        return os.sched_getaffinity(0)
    except OSError:
        return set()
    finally:
        os.sched_setaffinity(0, before)
