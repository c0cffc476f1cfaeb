"""Streams and events. Their context must be current, except when they are closed."""

from typing import Any, Literal, TypeAlias

from edgekit.runtime.cuda.gpu import Gpu

Priority: TypeAlias = Literal["normal", "high"]


class Stream:
    """Its work neither waits for the default stream nor holds it up."""

    def __init__(self, gpu: Gpu, priority: Priority = "normal") -> None:
        self._gpu = gpu
        least, greatest = gpu.call("cuCtxGetStreamPriorityRange")
        flags = int(gpu.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        level = greatest if priority == "high" else least
        self.handle = int(gpu.call("cuStreamCreateWithPriority", flags, level))

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two addresses that CUDA knows: its address space is unified."""
        if size:
            self._gpu.call("cuMemcpyAsync", target, source, size, self.handle)

    def drain(self) -> None:
        """Waits for all its work, so that the memory which that uses can be freed."""
        self._gpu.release("cuStreamSynchronize", self.handle)

    def close(self) -> None:
        self._gpu.release("cuStreamDestroy", self.handle)


class Event:
    """A point in the work of a stream, which is given by its handle because it may be another library's."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        flags = gpu.driver.CUevent_flags
        # A thread that waits sleeps. Spinning would cost a robot a core and its power.
        self._handle: Any = gpu.call(
            "cuEventCreate", int(flags.CU_EVENT_DISABLE_TIMING) | int(flags.CU_EVENT_BLOCKING_SYNC)
        )

    def record(self, stream: int) -> None:
        self._gpu.call("cuEventRecord", self._handle, stream)

    def hold(self, stream: int) -> None:
        """Makes the stream's later work wait for this point. The host does not wait."""
        self._gpu.call("cuStreamWaitEvent", stream, self._handle, 0)

    def wait(self) -> None:
        self._gpu.call("cuEventSynchronize", self._handle)

    def is_pending(self) -> bool:
        """A fault also ends the work, and `wait` reports it."""
        (status,) = self._gpu.driver.cuEventQuery(self._handle)
        return bool(status == self._gpu.driver.CUresult.CUDA_ERROR_NOT_READY)

    def close(self) -> None:
        self._gpu.release("cuEventDestroy", self._handle)
