"""CUDA graphs: many kernel launches, recorded once and replayed as one."""

from collections.abc import Callable
from contextlib import closing

from edgekit.runtime.cuda.gpu import Gpu
from edgekit.runtime.cuda.streams import Stream


class Graph:
    """What `enqueue` puts on the stream that it is given, with the addresses that it uses then."""

    def __init__(self, gpu: Gpu, enqueue: Callable[[Stream], None]) -> None:
        self._gpu = gpu
        # Recording on a stream of its own disturbs no work in flight, nor a thread that waits for some.
        with closing(Stream(gpu)) as stream:
            mode = gpu.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            gpu.call("cuStreamBeginCapture", stream.handle, mode)
            recording = None
            try:
                try:
                    enqueue(stream)
                finally:  # Left open, the capture would forbid this thread to allocate.
                    recording = gpu.call("cuStreamEndCapture", stream.handle)
                self._handle = gpu.call("cuGraphInstantiate", recording, 0)
            finally:
                if recording is not None:
                    gpu.release("cuGraphDestroy", recording)

    def launch(self, stream: Stream) -> None:
        """Its kernels take the stream's priority."""
        self._gpu.call("cuGraphLaunch", self._handle, stream.handle)

    def close(self) -> None:
        self._gpu.release("cuGraphExecDestroy", self._handle)
