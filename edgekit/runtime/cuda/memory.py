"""Memory on the GPU, and buffers that carry arrays between it and the host."""

import ctypes
import math
from contextlib import ExitStack

import numpy as np
import numpy.typing as npt

from edgekit.arrays import Array, Shape
from edgekit.runtime.cuda.gpu import Gpu
from edgekit.runtime.cuda.streams import Stream

ALIGNMENT = 256
"""Of every address here, as TensorRT requires."""


class DeviceMemory:
    def __init__(self, gpu: Gpu, size: int) -> None:
        self._gpu = gpu
        self.size = size
        self.address = int(gpu.call("cuMemAlloc", max(size, 1)))  # CUDA refuses a size of 0.

    def close(self) -> None:
        self._gpu.release("cuMemFree", self.address)


class Buffer:
    """Pinned bytes on the host, and where the GPU sees them.

    On a Jetson those are the same memory, and nothing is copied. Managed memory would not do: there the host
    may touch it only while the whole GPU is idle.
    """

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.size = size
        self._is_mapped = gpu.shares_memory
        with ExitStack() as stack:
            flags = gpu.driver.CU_MEMHOSTALLOC_DEVICEMAP if self._is_mapped else 0
            start = int(gpu.call("cuMemHostAlloc", size + ALIGNMENT, flags))  # It promises no alignment.
            stack.callback(gpu.release, "cuMemFreeHost", start)
            if self._is_mapped:
                mapped = int(gpu.call("cuMemHostGetDevicePointer", start, 0))
                offset = -mapped % ALIGNMENT
                self.address = mapped + offset
            else:
                memory, offset = DeviceMemory(gpu, size), 0
                stack.callback(memory.close)
                self.address = memory.address
            self._host_address = start + offset
            self._bytes = memoryview((ctypes.c_char * size).from_address(self._host_address))
            self._resources = stack.pop_all()

    def view(self, shape: Shape, dtype: npt.DTypeLike) -> Array:
        """Of the host's side. It dangles once the buffer is closed, so it must never reach a user."""
        return np.frombuffer(self._bytes, dtype, math.prod(shape)).reshape(shape)

    def upload(self, stream: Stream, size: int) -> None:
        if not self._is_mapped:
            stream.copy(self.address, self._host_address, size)

    def download(self, stream: Stream, size: int) -> None:
        if not self._is_mapped:
            stream.copy(self._host_address, self.address, size)

    def close(self) -> None:
        self._resources.close()


class GrowingBuffer:
    """Holds the largest buffer that was asked for, so that a steady loop allocates nothing."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._buffer: Buffer | None = None

    def reserve(self, size: int) -> Buffer:
        """The GPU must have finished with what this returned before."""
        if self._buffer is None or self._buffer.size < size:
            self.close()
            self._buffer = Buffer(self._gpu, size)
        return self._buffer

    def close(self) -> None:
        buffer, self._buffer = self._buffer, None
        if buffer is not None:
            buffer.close()
