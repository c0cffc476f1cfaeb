"""What `edgekit build` does."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgekit.bundle import Bundle, open_bundle
from edgekit.cli.build_summary import BuildSummary, Comparison
from edgekit.data import synthetic_inputs
from edgekit.errors import BackendError, EdgekitError
from edgekit.files import write_or_raise
from edgekit.profiling.timer import time_calls
from edgekit.runtime import open_engine
from edgekit.runtime.cache import cache_folder, why_unwritable
from edgekit.runtime.check import check_graph
from edgekit.runtime.jetson import is_jetson
from edgekit.runtime.tensorrt import unavailable_reason
from edgekit.runtime.tensorrt.options import TensorRTOptions
from edgekit.runtime.tensorrt.profiles import at_usual_sizes
from edgekit.runtime.tensorrt.provision import Provisioner
from edgekit.runtime.tensorrt.session import TensorRTSession

COMPARED_SECONDS = 3.0


@dataclass(frozen=True)
class BuildRequest:
    bundle: Path
    options: TensorRTOptions
    output: Path | None = None
    log: Path | None = None
    cache_dir: Path | None = None
    compare: bool = False
    force: bool = False

    @property
    def needs_tensorrt(self) -> bool:
        return bool(self.output or self.log or self.compare or self.options != TensorRTOptions())


def build_here(request: BuildRequest) -> BuildSummary:
    bundle, folder = open_bundle(request.bundle), cache_folder(request.cache_dir)
    if reason := unavailable_reason():
        if request.needs_tensorrt or is_jetson():
            raise BackendError(f"cannot build a TensorRT engine here: {reason}")
        _require_writable(folder)
        with open_engine(bundle, cache_dir=folder) as engine:
            return BuildSummary(request.bundle, bundle.manifest, folder, engine.backend, no_tensorrt=reason)

    source = Provisioner(bundle, folder, request.options)
    if not request.output and (request.force or not source.has_plan()):
        _require_writable(folder)  # Now, and not after minutes of building.
    check_graph(bundle, folder)
    with ExitStack() as stack:
        stack.enter_context(_logging_to(request.log))
        session = stack.enter_context(closing(source.open(rebuild=request.force)))
        plan = source.plan
        assert plan is not None
        if request.output:
            with write_or_raise(request.output, EdgekitError) as file:
                file.write(plan.data)
        elif not source.is_cached:
            raise EdgekitError(f"the plan could not be stored in {folder}; give a writable --cache-dir")
        comparison = None
        if request.compare:
            same = TensorRTOptions(axes=plan.facts.axes, workspace_mb=plan.facts.workspace_mb)
            dense = Provisioner(bundle, folder, same, sparse=False).open(rebuild=request.force)
            comparison = _compare(bundle, same, session, stack.enter_context(closing(dense)))
    return BuildSummary(
        request.bundle,
        bundle.manifest,
        folder if source.is_cached else None,
        "tensorrt",
        plan=plan,
        was_built=source.was_built,
        output=request.output,
        comparison=comparison,
    )


def _require_writable(folder: Path) -> None:
    if cause := why_unwritable(folder):
        raise EdgekitError(f"cannot write in {folder} ({cause}); give a writable --cache-dir")


def _compare(
    bundle: Bundle, options: TensorRTOptions, sparse: TensorRTSession, dense: TensorRTSession
) -> Comparison:
    specs = at_usual_sizes(bundle.manifest, options.axes)
    inputs = list(synthetic_inputs(specs, bundle.manifest.preprocessing).values())
    calls = {"sparse": partial(sparse.run, inputs), "dense": partial(dense.run, inputs)}
    # A Jetson raises its clocks only under load, so there is a long warm-up and no pause between turns.
    latency = time_calls(calls, seconds=COMPARED_SECONDS, warmup_s=COMPARED_SECONDS / 3, pause_s=0)
    return Comparison(latency["sparse"], latency["dense"])


@contextmanager
def _logging_to(path: Path | None) -> Iterator[None]:
    """Line by line, so that the log survives a build that the kernel kills for its memory."""
    if path is None:
        yield
        return
    logger = logging.getLogger("edgekit.tensorrt")
    try:
        handler = logging.FileHandler(path, "w", encoding="utf-8")
    except OSError as error:
        raise EdgekitError(f"cannot write {path}: {error.strerror}") from error
    with closing(handler), ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)
        yield
