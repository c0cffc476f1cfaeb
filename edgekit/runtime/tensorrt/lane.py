"""One call in flight: an execution context, its buffers, and the CUDA graph that replays them."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import Manifest, TensorSpec
from edgekit.errors import BackendError, InputError
from edgekit.runtime.arguments import wrong_out_shape
from edgekit.runtime.cuda.arrays import DeviceArray
from edgekit.runtime.cuda.gpu import Gpu
from edgekit.runtime.cuda.graphs import Graph
from edgekit.runtime.cuda.memory import ALIGNMENT, GrowingBuffer
from edgekit.runtime.cuda.streams import Event, Stream
from edgekit.runtime.tensorrt import log
from edgekit.runtime.tensorrt.late_outputs import LateOutput

if TYPE_CHECKING:
    import tensorrt as trt

Tensor: TypeAlias = Array | DeviceArray

_log = logging.getLogger(__name__)


@dataclass
class Device:
    """What the lanes of a session share. Their work runs in turn, on the one stream."""

    gpu: Gpu
    stream: Stream
    manifest: Manifest
    uses_graphs: bool


class Lane:
    """Its user makes the CUDA context current, and starts a call only after finishing the one before.

    A graph is valid only while the execution context keeps the shapes and addresses that it had at capture.
    So each lane has a context of its own, and drops its graph before it changes either.
    """

    def __init__(self, device: Device, context: "trt.IExecutionContext") -> None:
        self._device, self._context = device, context
        self._specs = (*device.manifest.inputs, *device.manifest.outputs)
        self.shapes: tuple[Shape, ...] | None = None
        self._output_shapes: list[Shape] = []
        self._addresses: list[int] = []
        self._late: dict[str, LateOutput] = {}
        self._graph: Graph | None = None
        self._has_run = False
        with ExitStack() as stack:
            self._ready, self.finished = (stack.enter_context(closing(Event(device.gpu))) for _ in range(2))
            self._buffers = {
                spec.name: stack.enter_context(closing(GrowingBuffer(device.gpu))) for spec in self._specs
            }
            stack.callback(self._drop_graph)
            self._resources = stack.pop_all()

    def start(self, inputs: Sequence[Tensor], out: Sequence[Tensor] | None, *, replay: bool = True) -> None:
        """Returns once host inputs are copied, so the caller may then overwrite them."""
        manifest, stream = self._device.manifest, self._device.stream
        self._set_shapes(tuple(tensor.shape for tensor in inputs))
        targets: Sequence[Tensor | None] = out or [None] * len(manifest.outputs)
        self._check_targets(targets)
        foreign = [tensor for tensor in (*inputs, *targets) if isinstance(tensor, DeviceArray)]
        owners = {tensor.stream for tensor in foreign}
        for owner in owners:
            self._ready.record(owner)
            self._ready.hold(stream.handle)

        addresses = list(map(self._stage_input, manifest.inputs, inputs))
        for spec, shape, target in zip(manifest.outputs, self._output_shapes, targets, strict=True):
            addresses.append(self._output_address(spec, shape, target, foreign))
        self._bind(addresses)
        self._execute(replay)
        results = zip(manifest.outputs, addresses[len(inputs) :], targets, strict=True)
        for position, (spec, address, target) in enumerate(results):
            self._deliver(spec, self._output_shapes[position], address, target)

        self.finished.record(stream.handle)
        for owner in owners:
            self.finished.hold(owner)

    def finish(self, out: Sequence[Tensor] | None) -> list[object]:
        self.finished.wait()
        results: list[object] = []
        for position, spec in enumerate(self._device.manifest.outputs):
            target = out[position] if out else None
            if isinstance(target, DeviceArray):
                results.append(target.owner)
                continue
            shape = self._late[spec.name].shape if spec.name in self._late else self._output_shapes[position]
            view = self._buffers[spec.name].reserve(_size(spec, shape)).view(shape, spec.dtype)
            if target is None:
                results.append(view.copy())
            elif target.shape != shape:
                raise wrong_out_shape(position, target.shape, shape)
            else:
                target[...] = view
                results.append(target)
        return results

    def close(self) -> None:
        self._drop_graph()
        del self._context  # TensorRT frees an object with its last reference.
        self._resources.close()

    def _set_shapes(self, shapes: tuple[Shape, ...]) -> None:
        if shapes == self.shapes:
            return
        self._drop_graph()
        self.shapes = None
        manifest = self._device.manifest
        for spec, shape in zip(manifest.inputs, shapes, strict=True):
            if not spec.is_static and not self._context.set_input_shape(spec.name, shape):
                raise log.failure(
                    f"take the shape {list(shape)} for '{spec.name}'", "check the input's sizes"
                )
        try:
            self._output_shapes = [tuple(self._context.get_tensor_shape(s.name)) for s in manifest.outputs]
        except ValueError as error:  # An invalid shape has a length of -1.
            raise log.failure("work with these input shapes", "check that they fit one another") from error
        for spec, shape in zip(manifest.outputs, self._output_shapes, strict=True):
            if -1 in shape and spec.name not in self._late:
                self._late[spec.name] = LateOutput(self._context, spec.name, self._buffers[spec.name])
        self.shapes = shapes

    def _check_targets(self, targets: Sequence[Tensor | None]) -> None:
        for position, (spec, target) in enumerate(zip(self._device.manifest.outputs, targets, strict=True)):
            if spec.name in self._late:
                if isinstance(target, DeviceArray):
                    raise InputError(
                        f"the shape of '{spec.name}' depends on the data, so it cannot go to a GPU array; "
                        "leave out= off"
                    )
            elif target is not None and target.shape != self._output_shapes[position]:
                raise wrong_out_shape(position, target.shape, self._output_shapes[position])

    def _stage_input(self, spec: TensorSpec, tensor: Tensor) -> int:
        if isinstance(tensor, DeviceArray) and _can_bind(tensor):
            return tensor.address
        buffer = self._buffers[spec.name].reserve(tensor.nbytes)
        if isinstance(tensor, DeviceArray):
            self._device.stream.copy(buffer.address, tensor.address, tensor.nbytes)
        else:
            np.copyto(buffer.view(tensor.shape, tensor.dtype), tensor)
            buffer.upload(self._device.stream, tensor.nbytes)
        return buffer.address

    def _output_address(
        self, spec: TensorSpec, shape: Shape, target: Tensor | None, foreign: list[DeviceArray]
    ) -> int:
        if spec.name in self._late:
            return 0
        # A recurrent state is often an input too, and TensorRT may write an output before it reads that.
        if isinstance(target, DeviceArray) and _can_bind(target) and sum(map(target.overlaps, foreign)) == 1:
            return target.address
        return self._buffers[spec.name].reserve(_size(spec, shape)).address

    def _bind(self, addresses: list[int]) -> None:
        if addresses == self._addresses:
            return
        self._drop_graph()
        self._addresses = []
        for spec, address in zip(self._specs, addresses, strict=True):
            if address and not self._context.set_tensor_address(spec.name, address):
                raise log.failure(f"bind '{spec.name}'", "run edgekit build --force")
        self._addresses = addresses

    def _execute(self, replay: bool) -> None:
        device = self._device
        # The first run after a change does set-up that a graph cannot hold, and one-off shapes need no graph.
        if replay and device.uses_graphs and self._has_run and self._graph is None and not self._late:
            try:
                self._graph = Graph(device.gpu, self._enqueue)
            except BackendError as error:
                device.uses_graphs = False
                log.forget_errors()
                _log.info("running without a CUDA graph, because capture failed: %s", error)
        if replay and self._graph is not None:
            self._graph.launch(device.stream)
        else:
            self._enqueue(device.stream)
            self._has_run = True

    def _enqueue(self, stream: Stream) -> None:
        succeeded = self._context.execute_async_v3(stream.handle)
        for output in self._late.values():
            output.raise_failure()
        if not succeeded:
            raise log.failure("run the engine", "check that the inputs' shapes fit one another")

    def _deliver(self, spec: TensorSpec, shape: Shape, address: int, target: Tensor | None) -> None:
        stream = self._device.stream
        if isinstance(target, DeviceArray):
            if address != target.address:
                stream.copy(target.address, address, target.nbytes)
        else:
            size = self._late[spec.name].size if spec.name in self._late else _size(spec, shape)
            self._buffers[spec.name].reserve(size).download(stream, size)

    def _drop_graph(self) -> None:
        graph, self._graph, self._has_run = self._graph, None, False
        if graph is not None:
            graph.close()


def _can_bind(array: DeviceArray) -> bool:
    """Any other, such as a slice that starts at an odd place, is copied within the GPU."""
    return array.nbytes > 0 and array.address % ALIGNMENT == 0


def _size(spec: TensorSpec, shape: Shape) -> int:
    return math.prod(shape) * np.dtype(spec.dtype).itemsize
