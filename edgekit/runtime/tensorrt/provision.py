"""Getting a checked session: from the cached plan if that is good, or else by building one."""

import logging
import time
from contextlib import ExitStack
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.runtime.check import check_engine
from edgekit.runtime.cuda.gpu import GpuMemoryError, open_gpu
from edgekit.runtime.engine import Engine
from edgekit.runtime.tensorrt.log import SHORT_OF_MEMORY
from edgekit.runtime.tensorrt.options import TensorRTOptions
from edgekit.runtime.tensorrt.plans import Plan, PlanFacts, PlanStore, platform_of
from edgekit.runtime.tensorrt.profiles import Sizes, axis_ranges, shape_range
from edgekit.runtime.tensorrt.session import TensorRTSession
from edgekit.runtime.tensorrt.tactics import layer_tactics

_log = logging.getLogger(__name__)


class Provisioner:
    """With `sparse` off, TensorRT may use only dense kernels. Such a plan is cached apart."""

    def __init__(
        self, bundle: Bundle, cache_dir: Path | None, options: TensorRTOptions | None, *, sparse: bool = True
    ) -> None:
        self._bundle, self._options, self._sparse = bundle, options or TensorRTOptions(), sparse
        self._gpu = open_gpu()
        self._platform = platform_of(self._gpu)
        self._store = PlanStore(cache_dir, bundle.digest, self._platform, sparse=sparse)
        self.plan: Plan | None = None
        """That of the session that was opened."""
        self.was_built = False
        self.is_cached = False

    def has_plan(self) -> bool:
        """It may still prove unfit when it is opened."""
        return self._store.read() is not None

    def open(self, *, may_build: bool = True, rebuild: bool = False) -> TensorRTSession:
        """`rebuild` also times every kernel afresh."""
        cached = self._store.read()
        axes, workspace_mb = self._settings(cached.facts if cached else None)
        if cached is None:
            problem = self._store.why_missing()
        elif rebuild or (axes, workspace_mb) != (cached.facts.axes, cached.facts.workspace_mb):
            problem = "its cached plan was built with other axes or another workspace"
        else:
            try:
                session = self._checked_session(cached)
            except GpuMemoryError:
                raise
            except BackendError as error:
                problem = f"its cached plan does not work: {error}"
                _log.warning("%s: %s", self._bundle.name, problem)
            else:
                self.plan, self.is_cached = cached, True
                return session
        if not may_build:
            raise BackendError(f"{problem}, and build=False; run edgekit build {self._bundle.name} first")
        _log.info("building %s, because %s", self._bundle.name, problem)
        return self._build(axes, workspace_mb, b"" if rebuild else self._store.read_timings())

    def _settings(self, cached: PlanFacts | None) -> tuple[dict[str, Sizes], int]:
        """Ranges are the application's, so they outlive a stale plan. A workspace may suit only its GPU."""
        earlier = cached or self._store.latest()
        asked = {**(earlier.axes if earlier else {}), **self._options.axes}
        workspace_mb = cached.workspace_mb if cached else self._gpu.memory_bytes // 4 >> 20
        return axis_ranges(self._bundle.manifest, asked), self._options.workspace_mb or workspace_mb

    def _build(self, axes: dict[str, Sizes], workspace_mb: int, timings: bytes) -> TensorRTSession:
        import tensorrt as trt

        from edgekit.progress import ProgressDisplay
        from edgekit.runtime.tensorrt import builder, network  # Importing onnx is slow.

        started = time.monotonic()
        # Later versions read later opsets, and their parsers can say so themselves.
        is_oldest = trt.__version__.startswith("10.3.")
        graph = network.prepare_network(self._bundle, network.JETPACK_6_OPSET if is_oldest else 1 << 30)
        inputs = self._bundle.manifest.inputs
        shapes = {spec.name: shape_range(spec, axes) for spec in inputs if not spec.is_static}
        request = builder.Request(graph, shapes, workspace_mb, self._sparse, timings)
        stage = f"Building the {'' if self._sparse else 'dense '}TensorRT engine (minutes on a Jetson)"
        with ProgressDisplay() as display:
            display(stage, 0, 100)
            built = builder.build_plan(
                request, lambda share: display(stage, int(share * 100), 100), self._gpu.current
            )
            display(stage, 100, 100)

        warnings = []
        if built.weak_typing_reason:
            warnings.append(f"The engine is weakly typed, because {built.weak_typing_reason}")
        if skipped := sum(bool(SHORT_OF_MEMORY.search(line)) for line in built.log):
            warnings.append(
                f"TensorRT was short of memory {skipped} times and skipped kernels, so the engine may be "
                "slow; free memory or raise --workspace, and run edgekit build --force"
            )
        else:  # Timings from a starved build would pass its poor choices on to later ones.
            self._store.write_timings(built.timings)
        for warning in warnings:
            _log.warning("%s: %s", self._bundle.name, warning)

        facts = PlanFacts(
            platform=self._platform,
            axes=axes,
            workspace_mb=workspace_mb,
            strongly_typed=built.weak_typing_reason is None,
            seconds=time.monotonic() - started,
            warnings=tuple(warnings),
        )
        with ExitStack() as on_failure:
            session = self._checked_session(Plan(built.plan, facts))
            on_failure.callback(session.close)
            layers = layer_tactics(graph.layers, session.engine_layers(), built.log)
            self.plan = Plan(built.plan, facts.model_copy(update={"layers": layers}))
            self.was_built, self.is_cached = True, self._store.write(self.plan)
            on_failure.pop_all()
        return session

    def _checked_session(self, plan: Plan) -> TensorRTSession:
        manifest = self._bundle.manifest
        session = TensorRTSession(self._gpu, plan, manifest, self._options)
        with ExitStack() as on_failure:
            on_failure.callback(session.close)
            check_engine(Engine(session, manifest, "tensorrt", "", threads=1), self._bundle)
            on_failure.pop_all()
        return session
