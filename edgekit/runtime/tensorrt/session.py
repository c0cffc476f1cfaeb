"""A plan made ready to run. Any thread may use it."""

import logging
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from edgekit.arrays import Array
from edgekit.bundle import Manifest
from edgekit.errors import BackendError, EdgekitError, InputError
from edgekit.runtime.cuda.arrays import DeviceArray
from edgekit.runtime.cuda.gpu import CudaError, Gpu
from edgekit.runtime.cuda.memory import DeviceMemory
from edgekit.runtime.cuda.streams import Stream
from edgekit.runtime.session import Placement
from edgekit.runtime.tensorrt import log
from edgekit.runtime.tensorrt.lane import Device, Lane, Tensor
from edgekit.runtime.tensorrt.options import TensorRTOptions
from edgekit.runtime.tensorrt.plans import Plan
from edgekit.runtime.tensorrt.profiles import why_outside
from edgekit.runtime.tensorrt.tactics import EngineLayer, engine_layers

if TYPE_CHECKING:
    import tensorrt as trt

LANES = 2
"""The host fills one while the GPU works on the other."""

_log = logging.getLogger(__name__)


class TensorRTSession:
    def __init__(self, gpu: Gpu, plan: Plan, manifest: Manifest, options: TensorRTOptions) -> None:
        self._gpu, self._manifest = gpu, manifest
        self._lock = threading.Lock()
        with gpu.current():
            self._runner = _Runner(gpu, plan, manifest, options)
        # It also runs at exit, while CUDA is still there to take its resources back.
        self._finalizer = weakref.finalize(self, _close, self._runner, self._lock)

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        return self.submit(inputs, out).wait()

    def submit(self, inputs: Sequence[Tensor], out: Sequence[Tensor] | None = None) -> "Call":
        with self._lock, self._gpu.current():
            return self._open_runner().submit(inputs, out)

    def engine_layers(self) -> list[EngineLayer]:
        with self._lock, self._gpu.current():
            return self._open_runner().engine_layers()

    def time_layers(self, inputs: Sequence[Array]) -> list[tuple[Placement, float]]:
        """Runs once without a graph, and returns the seconds that TensorRT gives for each of its layers."""
        with self._lock, self._gpu.current():
            runner = self._open_runner()
            steps = {step.name: step for step in runner.engine_layers()}
            timings = runner.profile(inputs)
        macs = {layer.name: layer.macs for layer in self._manifest.layers}
        results = []
        for name, seconds in timings:
            step = steps.get(name, EngineLayer(name, (), ""))
            nodes = (name,) if step.is_helper or not step.nodes else step.nodes
            total = sum(macs.pop(node, 0) for node in nodes)
            results.append((Placement(nodes, step.tactic or "tensorrt", True, total), seconds))
        return results

    def close(self) -> None:
        """Calls in flight finish first, and keep their results."""
        self._finalizer()

    def _open_runner(self) -> "_Runner":
        if not self._finalizer.alive:
            raise BackendError("the engine is closed; load it again")
        return self._runner


class Call:
    """Work on a lane. Whichever thread first needs the lane or the results collects them."""

    def __init__(self, gpu: Gpu, lane: Lane, inputs: Sequence[Tensor], out: Sequence[Tensor] | None) -> None:
        self.lane: Lane | None = lane
        self._gpu = gpu
        self._inputs, self._out = inputs, out  # The GPU may be using their memory.
        self._lock = threading.Lock()
        self._outcome: list[Any] | EdgekitError = []

    def done(self) -> bool:
        if not self._lock.acquire(blocking=False):  # Another thread is waiting for it.
            return self.lane is None
        try:
            if self.lane is None:
                return True
            with self._gpu.current():
                return not self.lane.finished.is_pending()
        finally:
            self._lock.release()

    def collect(self) -> None:
        with self._lock:
            if self.lane is None:
                return
            try:
                with self._gpu.current():
                    self._outcome = self.lane.finish(self._out)
            except CudaError as error:
                cure = "CUDA does not recover from a fault, so restart the process"
                self._outcome = CudaError(f"the GPU failed while running the engine ({error}); {cure}")
            except InputError as error:
                self._outcome = error.with_traceback(None)
            self.lane, self._inputs = None, ()

    def wait(self) -> list[Any]:
        self.collect()
        if isinstance(self._outcome, EdgekitError):
            raise self._outcome
        return self._outcome


class _Runner:
    """Everything that must be freed. Its user holds the lock and makes the CUDA context current."""

    def __init__(self, gpu: Gpu, plan: Plan, manifest: Manifest, options: TensorRTOptions) -> None:
        import tensorrt as trt

        self.gpu, self._manifest, self._axes = gpu, manifest, plan.facts.axes
        self._lanes: list[Lane] = []
        self._calls: list[Call] = []
        self._profiling: tuple[Lane, list[tuple[str, float]]] | None = None
        self._steps: list[EngineLayer] | None = None
        with ExitStack() as stack:
            self._resources = stack
            log.forget_errors()
            try:
                self._runtime = trt.Runtime(log.logger())
            except TypeError as error:  # How the bindings report a null pointer.
                raise log.failure("start", "it must match the driver's CUDA; run edgekit doctor") from error
            stack.callback(delattr, self, "_runtime")
            self._engine = self._deserialise(plan.data)
            stack.callback(delattr, self, "_engine")
            self._check_interface()
            # Lanes run in turn, so one block of activations serves them all.
            self._scratch = stack.enter_context(
                closing(DeviceMemory(gpu, self._engine.device_memory_size_v2))
            )
            stream = stack.enter_context(closing(Stream(gpu, options.priority)))
            self._device = Device(gpu, stream, manifest, options.cuda_graph)
            self._lanes.append(self._new_lane())
            self._resources = stack.pop_all()

    def submit(self, inputs: Sequence[Tensor], out: Sequence[Tensor] | None) -> Call:
        lane = self._idle_lane(inputs)
        self._calls.append(self._start(lane, inputs, out))
        return self._calls[-1]

    def engine_layers(self) -> list[EngineLayer]:
        import tensorrt as trt

        if self._steps is None:
            inspector = self._engine.create_engine_inspector()
            self._steps = engine_layers(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
        return self._steps

    def profile(self, inputs: Sequence[Array]) -> list[tuple[str, float]]:
        """On a lane of its own, because a profiler slows a context down and cannot be taken off again."""
        import tensorrt as trt

        if self._profiling is None:
            reported: list[tuple[str, float]] = []

            class Profiler(trt.IProfiler):
                def report_layer_time(self, layer: str, milliseconds: float, /) -> None:
                    reported.append((layer, milliseconds / 1000))

            self._profiler = Profiler()
            self._profiling = self._new_lane(self._profiler), reported
        lane, timings = self._profiling
        timings.clear()
        self._start(lane, inputs, None, replay=False).wait()
        return list(timings)

    def close(self) -> None:
        for call in self._calls:
            call.collect()
        self._device.stream.drain()
        self._resources.close()

    def _deserialise(self, plan: bytes) -> "trt.ICudaEngine":
        import tensorrt as trt

        # Some standard operators, such as RoiAlign, are plugins. Parsing registers them; loading does not.
        trt.init_libnvinfer_plugins(log.logger(), "")
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise log.failure("load the plan", "run edgekit build --force")
        return engine

    def _check_interface(self) -> None:
        """Buffers are sized by the manifest, so an engine that differed from it would write past them."""
        import tensorrt as trt

        kinds = trt.DataType
        dtypes = {kinds.FLOAT: "float32", kinds.HALF: "float16", kinds.BOOL: "bool", kinds.UINT8: "uint8"}
        dtypes |= {kinds.INT8: "int8", kinds.INT32: "int32", kinds.INT64: "int64"}
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        actual = {name: dtypes.get(self._engine.get_tensor_dtype(name)) for name in names}
        expected = {spec.name: spec.dtype for spec in (*self._manifest.inputs, *self._manifest.outputs)}
        if actual != expected:
            raise BackendError(
                f"the engine has the tensors {actual}, and the model has {expected}; "
                "export the model with float32 inputs and outputs, each under a name of its own"
            )

    def _new_lane(self, profiler: "trt.IProfiler | None" = None) -> Lane:
        import tensorrt as trt

        context = self._engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise log.failure("make an execution context", "run edgekit build --force")
        context.set_device_memory(self._scratch.address, self._scratch.size)
        if profiler is not None:
            context.profiler = profiler
        return self._resources.enter_context(closing(Lane(self._device, context)))

    def _idle_lane(self, inputs: Sequence[Tensor]) -> Lane:
        """By choice one that is set up for these shapes, since it may have a graph for them."""
        busy = {call: lane for call in self._calls if (lane := call.lane)}
        self._calls = list(busy)
        idle = [lane for lane in self._lanes if lane not in busy.values()]
        shapes = tuple(tensor.shape for tensor in inputs)
        for lane in idle:
            if lane.shapes in (shapes, None):
                return lane
        if len(self._lanes) < LANES:
            self._lanes.append(self._new_lane())
            return self._lanes[-1]
        if idle:
            return idle[-1]
        oldest = self._calls.pop(0)
        try:
            oldest.collect()
        except BaseException:  # Such as Ctrl-C. The lane is still in use.
            self._calls.insert(0, oldest)
            raise
        return busy[oldest]

    def _start(
        self, lane: Lane, inputs: Sequence[Tensor], out: Sequence[Tensor] | None, *, replay: bool = True
    ) -> Call:
        for spec, tensor in zip(self._manifest.inputs, inputs, strict=True):
            if self._axes and (reason := why_outside(spec, tensor.shape, self._axes)):
                raise InputError(reason)
            if isinstance(tensor, DeviceArray):
                tensor.check_reachable(self.gpu, f"input '{spec.name}'")
        for spec, tensor in zip(self._manifest.outputs, out or (), strict=False):
            if isinstance(tensor, DeviceArray):
                tensor.check_reachable(self.gpu, f"out= for '{spec.name}'")
        try:
            lane.start(inputs, out, replay=replay)
        except BaseException:
            self._device.stream.drain()  # Part of the call may be queued, and the lane is about to be reused.
            raise
        return Call(self.gpu, lane, inputs, out)


def _close(runner: _Runner, lock: threading.Lock) -> None:
    try:
        with lock, runner.gpu.current():
            runner.close()
    except CudaError as error:  # After a fork, or a fault that the caller has already heard of.
        _log.warning("cannot free the engine: %s", error)
