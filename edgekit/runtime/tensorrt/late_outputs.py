"""Outputs whose shape depends on the data, as that of NMS does. TensorRT asks for their memory as it runs."""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from edgekit.arrays import Shape
from edgekit.errors import BackendError
from edgekit.runtime.cuda.memory import GrowingBuffer
from edgekit.runtime.tensorrt import log

if TYPE_CHECKING:
    import tensorrt as trt


class LateOutput:
    def __init__(self, context: "trt.IExecutionContext", name: str, buffer: GrowingBuffer) -> None:
        import tensorrt as trt

        told = self._told = SimpleNamespace(size=0, shape=(), failure=None)

        class Allocator(trt.IOutputAllocator):
            def reallocate_output_async(
                self, name: str, address: int, size: int, alignment: int, stream: int
            ) -> int:
                try:
                    told.size = size
                    return buffer.reserve(size).address
                except BackendError as error:  # TensorRT would print it and go on.
                    told.failure = error
                    return 0

            def notify_shape(self, name: str, shape: "trt.Dims") -> None:
                told.shape = tuple(shape)

        self._allocator = Allocator()
        if not context.set_output_allocator(name, self._allocator):
            raise log.failure(f"set up the output '{name}'", "do that step in your own code")

    @property
    def size(self) -> int:
        """The bytes that the last run asked for, which may be more than it filled."""
        return int(self._told.size)

    @property
    def shape(self) -> Shape:
        return tuple(self._told.shape)

    def raise_failure(self) -> None:
        failure, self._told.failure = self._told.failure, None
        if failure is not None:
            raise failure
