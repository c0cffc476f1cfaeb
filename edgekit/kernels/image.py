"""Machine code that runs at any page boundary. Loading it needs no LLVM, which would take 60 MB."""

import ctypes
import mmap
import os
from dataclasses import dataclass

from edgekit.errors import BackendError

libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Image:
    code: bytes
    functions: dict[str, int]
    """Their offsets."""


class Library:
    """An image in this process. Its addresses are valid for as long as it lives."""

    def __init__(self, image: Image) -> None:
        self._functions, size = image.functions, max(len(image.code), 1)
        self._pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._pages.write(image.code)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        # On Arm, Linux also brings the instruction cache up to date when a fresh page becomes executable.
        if libc.mprotect(
            ctypes.c_void_p(self._start), ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_EXEC
        ):
            reason = os.strerror(ctypes.get_errno())
            raise BackendError(
                f"this process may not run generated code ({reason}); use backend='onnxruntime'"
            )

    def address(self, function: str) -> int:
        return self._start + self._functions[function]
