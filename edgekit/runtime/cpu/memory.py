"""Memory for generated code."""

import contextlib
import mmap

import numpy as np

from edgekit.arrays import Array

_HUGE_PAGE = 2 << 20


def zeroed_bytes(size: int) -> Array:
    """Page-aligned, and private to this process after a fork."""
    is_large = size >= _HUGE_PAGE // 2
    reserved = size + 2 * _HUGE_PAGE if is_large else max(size, 1)
    pages = mmap.mmap(-1, reserved, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = np.frombuffer(pages, np.uint8)
    if not is_large:
        return array[:size]
    # Huge pages spare address lookups and spread evenly over the cache. Not every kernel has them.
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    start = -array.ctypes.data % _HUGE_PAGE
    return array[start : start + size]
