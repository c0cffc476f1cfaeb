"""From a file to a checked engine, on the first of the wanted backends that works."""

import logging
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.bundle import Bundle, open_bundle
from edgekit.errors import BackendError
from edgekit.runtime.affinity import OnCores, checked_cores
from edgekit.runtime.backends import AUTO, BACKENDS, import_backend
from edgekit.runtime.cache import cache_folder
from edgekit.runtime.check import check_engine, check_graph
from edgekit.runtime.engine import Engine
from edgekit.runtime.jetson import is_jetson
from edgekit.runtime.threads import default_threads

if TYPE_CHECKING:
    from edgekit.runtime.tensorrt.options import TensorRTOptions

MAX_THREADS = 256

_log = logging.getLogger(__name__)


def load(
    path: str | PathLike[str],
    backend: str | Sequence[str] = "auto",
    threads: int | None = None,
    *,
    affinity: Iterable[int] | None = None,
    cache_dir: str | PathLike[str] | None = None,
    build: bool = True,
    tensorrt: "TensorRTOptions | None" = None,
) -> Engine:
    """Makes a bundle or a plain .onnx file ready to run.

    A backend that is asked for by name never falls back; a list names the fallbacks. "auto" takes the best
    that works, and `engine.backend_reason` says why. `threads` defaults to the cores open to the process.
    `affinity` names the cores for the engine's threads, and for a caller while it is in a call.
    With `build` off, TensorRT fails at once unless a good plan is cached.
    """
    started, folder = time.perf_counter(), cache_folder(cache_dir)
    bundle, cores = open_bundle(path), checked_cores(affinity)
    with OnCores(cores):
        engine = open_engine(bundle, backend, threads, cache_dir=folder, build=build, tensorrt=tensorrt)
    engine.affinity = cores
    engine.path, engine.load_seconds = Path(path), time.perf_counter() - started
    return engine


def open_engine(
    bundle: Bundle,
    backend: str | Sequence[str] = "auto",
    threads: int | None = None,
    *,
    cache_dir: Path | None = None,
    build: bool = True,
    tensorrt: "TensorRTOptions | None" = None,
) -> Engine:
    """`load` for a bundle that is already open. Without `cache_dir`, nothing is kept on disk."""
    if threads is None:
        threads = default_threads()
    elif not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise BackendError(f"threads is {threads!r}, expected None or a whole number from 1 to {MAX_THREADS}")
    if tensorrt is not None:
        from edgekit.runtime.tensorrt.options import TensorRTOptions

        # On any machine, so that the mistake does not wait for the board.
        if not isinstance(tensorrt, TensorRTOptions):
            raise BackendError(f"tensorrt is {tensorrt!r}, expected edgekit.TensorRTOptions(...)")

    is_auto = backend == "auto"
    names = _auto_backends() if is_auto else _named_backends(backend)
    settings: dict[str, dict[str, Any]] = {"tensorrt": {"build": build, "options": tensorrt}}
    check_graph(bundle, cache_dir)
    passed_over: list[str] = []
    for name in names:
        has_fallback = name != names[-1]
        # A detector that quietly moves from a Jetson's GPU to its CPU is a fault.
        is_required = is_auto and name == "tensorrt" and is_jetson()
        try:
            module = import_backend(name)
            if is_auto and has_fallback and (poor_fit := module.poor_fit(bundle, cache_dir)):
                raise BackendError(poor_fit)
        except BackendError as error:
            if is_required:
                raise _no_fallback(bundle, error) from error
            passed_over.append(f"{name} was passed over: {error}" if has_fallback else f"{name}: {error}")
            if name == "tensorrt" and has_fallback:
                _log.warning("%s: %s", bundle.name, passed_over[-1])
            continue

        reason = "; ".join(passed_over) or ("the first choice here" if is_auto else "asked for by name")
        try:
            with ExitStack() as on_failure:
                session = module.open_session(
                    bundle, threads=threads, cache_dir=cache_dir, **settings.get(name, {})
                )
                engine = on_failure.enter_context(Engine(session, bundle.manifest, name, reason, threads))
                if name != "tensorrt":  # It has done so itself, to know whether to build again.
                    check_engine(engine, bundle)
                on_failure.pop_all()
        except BackendError as error:
            if is_required or (is_auto and name == "tensorrt" and not build):
                raise _no_fallback(bundle, error) from error
            passed_over.append(f"{name} failed: {error}")
            if has_fallback:
                _log.warning("%s: %s", bundle.name, passed_over[-1])
            continue
        _log.info("%s runs on %s: %s", bundle.name, name, reason)
        return engine
    raise BackendError(f"cannot run {bundle.name}: {'; '.join(passed_over)}")


def _no_fallback(bundle: Bundle, error: BackendError) -> BackendError:
    return BackendError(
        f"cannot run {bundle.name} on tensorrt: {error}. To allow the CPU, name the backends: "
        "['tensorrt', 'cpu'], or --backend tensorrt,cpu"
    )


def _auto_backends() -> list[str]:
    """On most machines, that there is no TensorRT is no news."""
    is_expected = is_jetson() or sys.modules.get("tensorrt") or find_spec("tensorrt")
    return [name for name in AUTO if is_expected or name != "tensorrt"]


def _named_backends(backend: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(backend)) if isinstance(backend, list | tuple) else [str(backend)]
    if not names or not set(names) <= set(BACKENDS):
        raise BackendError(f"the backend is {backend!r}, expected 'auto' or names from {list(BACKENDS)}")
    return names
