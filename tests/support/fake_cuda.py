"""A strict stand-in for the CUDA driver.

Work on a stream does not run until something waits for it, so a missing synchronisation reads stale bytes.
Any other misuse raises, and is also kept in `faults` in case the caller swallows the exception.
"""
# ruff: noqa: N802, N815

import itertools
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

Status = real.CUresult
PRIMARY, DEFAULT_STREAM = 0xC0, 1
POISON = 0xFF  # NaN, in every float type.
_DEVICE_SPACE = 1 << 60  # The host would crash on these addresses.


@dataclass(eq=False)
class Block:
    data: np.ndarray
    host: int | None = None
    device: int | None = None
    context: int = PRIMARY


@dataclass(eq=False)
class Work:
    run: object
    addresses: tuple = ()
    owner: object = None
    is_done: bool = False


@dataclass(eq=False)
class FakeStream:
    priority: int = 0
    queue: deque = field(default_factory=deque)
    capture: list | None = None
    is_capture_broken: bool = False


class FakeDriver:
    def __init__(self, *, integrated=True):
        self.integrated = integrated
        self.CUDA_VERSION, self.version = 12090, 12060
        self.name, self.multiprocessors, self.free_bytes = "Orin", 8, 8 << 30
        self.fails_with = {}
        """A status for a function to return in place of working."""
        self.calls, self.last_arguments, self.faults = Counter(), {}, []
        self.blocks, self.events, self.graphs = [], {}, {}
        self.streams = {DEFAULT_STREAM: FakeStream()}
        self.lock = threading.RLock()
        self._threads = threading.local()
        self._handles = itertools.count(0x1000)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)  # Enums and flags.
        function = getattr(type(self), f"_{name}")

        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                self.last_arguments[name] = arguments
                if not name.startswith(("cuInit", "cuDriver", "cuDevice", "cuCtxPush")):
                    self.require_context(name)
                if name in self.fails_with:
                    return (self.fails_with[name],)
                result = function(self, *arguments)
            if isinstance(result, Status):
                return (result,)
            return Status.CUDA_SUCCESS, *(() if result is None else np.array([result], object).ravel())

        return call

    # For the stand-in for TensorRT, and for tests.

    def require(self, condition, fault):
        if not condition:
            self.faults.append(fault)
            raise AssertionError(fault)

    def require_context(self, what):
        self.require(self.contexts[-1:] == [PRIMARY], f"{what} without the primary context")

    @property
    def contexts(self):
        return vars(self._threads).setdefault("stack", [])

    @property
    def leaks(self):
        streams = [handle for handle in self.streams if handle != DEFAULT_STREAM]
        return [*self.blocks, *self.events, *self.graphs, *streams, *self.contexts]

    def queued(self):
        return [work for stream in self.streams.values() for work in stream.queue]

    def memory(self, address, size, sides=("device",)):
        """The bytes at an address, which must lie within one live allocation."""
        block, offset = self._find(address, sides)
        self.require(block is not None, f"use of {address:#x}, which is freed or was never allocated")
        self.require(offset + size <= block.data.size, f"access past the end of {address:#x}")
        return block.data[offset : offset + size]

    def enqueue(self, handle, run, addresses=(), owner=None):
        self.require(handle in self.streams, "use of a stream that does not exist")
        stream, work = self.streams[handle], Work(run, tuple(addresses), owner)
        (stream.queue if stream.capture is None else stream.capture).append(work)
        return work

    def finish(self, handle, last=None):
        queue = self.streams[handle].queue if handle in self.streams else ()
        while queue and not (last and last.is_done):
            work = queue.popleft()
            work.run()
            work.is_done = True

    def _find(self, address, sides):
        for block, side in itertools.product(self.blocks, sides):
            start = getattr(block, side)
            if start is not None and start <= address < start + block.data.size:
                return block, address - start
        return None, 0

    def _allocate(self, size, *, host, device):
        self.require(size > 0, "an allocation of no bytes")
        self.require(not getattr(self._threads, "captures", False), "an allocation during capture")
        if size > self.free_bytes:
            return Status.CUDA_ERROR_OUT_OF_MEMORY
        self.free_bytes -= size
        block = Block(np.full(size, POISON, np.uint8))
        block.host = block.data.ctypes.data if host else None
        # Never reused, so that a stale address is always noticed. Mapped memory is poorly aligned.
        block.device = _DEVICE_SPACE + (next(self._handles) << 32) + 16 * host if device else None
        self.blocks.append(block)
        return block.host if host else block.device

    def _free(self, address, side):
        block, offset = self._find(address, [side])
        self.require(block is not None and not offset, "a free of memory that is not allocated")
        used = [address for work in self.queued() for address in work.addresses]
        in_use = any(self._find(address, ("host", "device"))[0] is block for address in used)
        self.require(not in_use, "a free of memory that queued work uses")
        self.blocks.remove(block)
        self.free_bytes += block.data.size
        block.data[:] = POISON

    def _new(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    # The driver's functions, without their status.

    def _cuInit(self, flags):
        pass

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuDeviceGetName(self, length, device):
        return f"{self.name}\0".encode().ljust(length)

    def _cuDeviceTotalMem(self, device):
        return 8 << 30

    def _cuDeviceGetAttribute(self, attribute, device):
        return {
            "COMPUTE_CAPABILITY_MAJOR": 8,
            "COMPUTE_CAPABILITY_MINOR": 7,
            "MULTIPROCESSOR_COUNT": self.multiprocessors,
            "INTEGRATED": int(self.integrated),
            "CAN_MAP_HOST_MEMORY": 1,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _cuDevicePrimaryCtxRetain(self, device):
        return PRIMARY

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuCtxGetStreamPriorityRange(self):
        return 0, -5

    def _cuMemAlloc(self, size):
        return self._allocate(size, host=False, device=True)

    def _cuMemHostAlloc(self, size, flags):
        return self._allocate(size, host=True, device=bool(flags & real.CU_MEMHOSTALLOC_DEVICEMAP))

    def _cuMemHostGetDevicePointer(self, address, flags):
        return self._find(address, ["host"])[0].device or Status.CUDA_ERROR_INVALID_VALUE

    def _cuMemFree(self, address):
        self._free(address, "device")

    def _cuMemFreeHost(self, address):
        self._free(address, "host")

    def _cuPointerGetAttribute(self, attribute, address):
        block, _ = self._find(address, ["device"])
        if block is None:
            return Status.CUDA_ERROR_INVALID_VALUE
        return {"CONTEXT": block.context, "DEVICE_ORDINAL": 0}[attribute.name.partition("ATTRIBUTE_")[2]]

    def _cuMemcpyAsync(self, target, source, size, stream):
        def run():
            self.memory(target, size, ("host", "device"))[:] = self.memory(source, size, ("host", "device"))

        self.enqueue(stream, run, (target, source))

    def _cuStreamCreateWithPriority(self, flags, priority):
        self.require(flags == int(real.CUstream_flags.CU_STREAM_NON_BLOCKING), "a blocking stream")
        return self._new(self.streams, FakeStream(priority))

    def _cuStreamSynchronize(self, stream):
        self.require(self.streams[stream].capture is None, "a wait for a stream during its capture")
        self.finish(stream)

    def _cuStreamDestroy(self, stream):
        self.require(self.streams[stream].capture is None, "a stream destroyed during its capture")
        self.finish(stream)
        del self.streams[stream]

    def _cuEventCreate(self, flags):
        return self._new(self.events, None)

    def _cuEventRecord(self, event, stream):
        self.require(event in self.events, "use of an event that does not exist")
        self.events[event] = stream, self.enqueue(stream, lambda: None)

    def _cuStreamWaitEvent(self, stream, event, flags):
        point = self.events[event]
        self.enqueue(stream, lambda: self.finish(*point))

    def _cuEventSynchronize(self, event):
        self.finish(*self.events[event])

    def _cuEventQuery(self, event):
        return Status.CUDA_SUCCESS if self.events[event][1].is_done else Status.CUDA_ERROR_NOT_READY

    def _cuEventDestroy(self, event):
        del self.events[event]

    def _cuStreamBeginCapture(self, stream, mode):
        self.require(stream != DEFAULT_STREAM, "capture on the default stream")
        self.require(mode.name.endswith("THREAD_LOCAL"), "a capture that other threads could break")
        self.streams[stream].capture, self._threads.captures = [], True

    def _cuStreamEndCapture(self, handle):
        stream = self.streams[handle]
        recorded, stream.capture, self._threads.captures = stream.capture, None, False
        if stream.is_capture_broken:
            return Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        return self._new(self.graphs, recorded)

    def _cuGraphInstantiate(self, graph, flags):
        return self._new(self.graphs, self.graphs[graph])

    def _cuGraphLaunch(self, graph, stream):
        for work in self.graphs[graph]:
            self.enqueue(stream, work.run, work.addresses, work.owner)

    def _cuGraphDestroy(self, graph):
        del self.graphs[graph]

    _cuGraphExecDestroy = _cuGraphDestroy
