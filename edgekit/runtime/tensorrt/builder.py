"""From a graph to a plan, by one path for TensorRT 10.3 to 11."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgekit.arrays import Shape
from edgekit.errors import BackendError
from edgekit.runtime.cuda.gpu import GpuMemoryError
from edgekit.runtime.tensorrt import log
from edgekit.runtime.tensorrt.monitor import build_monitor
from edgekit.runtime.tensorrt.network import Network

if TYPE_CHECKING:
    import tensorrt as trt

_log = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()  # Builds time kernels, and would disturb one another's choices.


@dataclass(frozen=True)
class Request:
    network: Network
    shapes: Mapping[str, tuple[Shape, Shape, Shape]]
    """Least, usual and greatest, for each dynamic input."""
    workspace_mb: int
    sparse: bool = True
    timings: bytes = b""
    """The timing cache of earlier builds on this GPU."""


@dataclass(frozen=True)
class Built:
    plan: bytes
    timings: bytes
    log: list[str]
    weak_typing_reason: str | None
    """Why the strongly typed build was given up, if it was."""


def build_plan(
    request: Request,
    report: Callable[[float], None] = lambda share: None,
    on_gpu: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Built:
    """`report` is told the share done, and `on_gpu` makes the CUDA context current."""
    stop = threading.Event()

    def build() -> Built:
        with on_gpu():
            return _with_retry(request, report, stop)

    # Raised inside one of TensorRT's callbacks, a KeyboardInterrupt would be swallowed. So this thread waits.
    with _one_at_a_time, ThreadPoolExecutor(1, "edgekit-build") as worker:
        try:
            return worker.submit(build).result()
        finally:
            stop.set()


def _with_retry(request: Request, report: Callable[[float], None], stop: threading.Event) -> Built:
    import tensorrt as trt

    try:
        return _build(request, build_monitor(report, stop), None)
    except BackendError as error:
        if isinstance(error, GpuMemoryError) or stop.is_set() or not hasattr(trt.BuilderFlag, "FP16"):
            raise
        reason = str(error)
    # On Orin, 10.x fails on some strongly typed graphs that it builds when it may choose the types itself.
    _log.info("trying a weakly typed build, because %s", reason)
    return _build(request, build_monitor(report, stop), reason)


def _build(request: Request, monitor: "trt.IProgressMonitor", weak_typing_reason: str | None) -> Built:
    import tensorrt as trt

    is_weak = weak_typing_reason is not None
    with log.transcript() as lines:
        try:
            builder = trt.Builder(log.logger())
        except TypeError as error:  # How the bindings report a null pointer.
            raise log.failure("start", "it must match the driver's CUDA; run edgekit doctor") from error
        flags = 0 if is_weak else 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = builder.create_network(flags)
        parser = trt.OnnxParser(network, log.logger())  # It owns the weights, so it must outlive the build.
        _parse(parser, network, request.network.model)

        config = builder.create_builder_config()
        config.progress_monitor = monitor
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # Keeps the names of tactics.
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request.workspace_mb << 20)
        if request.sparse:
            config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
        if is_weak and request.network.has_int8:
            config.set_flag(trt.BuilderFlag.INT8)
        if is_weak and request.network.has_fp16:
            config.set_flag(trt.BuilderFlag.FP16)
        if request.shapes:
            _add_profile(builder, config, request.shapes)
        timing_cache = _attach_timing_cache(config, request.timings)

        plan = builder.build_serialized_network(network, config)
        if plan is None:
            cure = "try a larger --workspace" + (" or narrower --axis ranges" if request.shapes else "")
            raise log.failure("build the engine", f"{cure}, and see the whole log with edgekit build --log")
        timings = None if timing_cache is None else timing_cache.serialize()
        return Built(bytes(plan), b"" if timings is None else bytes(timings), lines, weak_typing_reason)


def _parse(parser: "trt.OnnxParser", network: "trt.INetworkDefinition", model: bytes) -> None:
    if not parser.parse(model):
        cure = "export the model without that step, and do it in your own code"
        if not parser.num_errors:
            raise log.failure("read the model", "export it again")
        error = parser.get_error(0)
        where = f"node '{error.node_name()}' ({error.node_operator()})" if error.node_name() else "the model"
        cause = error.desc().strip()
        cause = "it lacks that operator" if cause == "false" else cause  # The text of a bare assertion.
        log.forget_errors()  # They repeat this at length.
        raise BackendError(f"TensorRT could not read {where}: {cause}; {cure}")
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            raise BackendError(
                f"the values of input '{tensor.name}' decide the shapes of other tensors; "
                "export the model with that input as a constant"
            )


def _add_profile(
    builder: "trt.Builder", config: "trt.IBuilderConfig", shapes: Mapping[str, tuple[Shape, Shape, Shape]]
) -> None:
    profile = builder.create_optimization_profile()
    for name, (least, usual, greatest) in shapes.items():
        profile.set_shape(name, least, usual, greatest)
    if config.add_optimization_profile(profile) < 0:
        raise log.failure("take the ranges of the input shapes", "give others with --axis")


def _attach_timing_cache(config: "trt.IBuilderConfig", stored: bytes) -> "trt.ITimingCache | None":
    """If TensorRT declines the stored timings, the build starts without them."""
    for timings in dict.fromkeys([stored, b""]):
        cache = config.create_timing_cache(timings)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
        log.forget_errors()
    return None
