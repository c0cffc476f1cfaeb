"""The backends by name. Each is a module that is imported only when it is tried."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.runtime.session import Placement, Session

BACKENDS = {
    "tensorrt": "edgekit.runtime.tensorrt",
    "cpu": "edgekit.runtime.cpu",
    "onnxruntime": "edgekit.runtime.onnxruntime_backend",
    "cuda": "edgekit.runtime.cuda_backend",
}
AUTO = ("tensorrt", "cpu", "onnxruntime")
"""In the order that "auto" prefers. It never takes "cuda", which imports torch."""


class Backend(Protocol):
    def unavailable_reason(self) -> str | None:
        """Why no model can run on it on this machine."""

    def poor_fit(self, bundle: Bundle, cache_dir: Path | None) -> str | None:
        """Why "auto" should pass it over for this model, although it could run it."""

    def open_session(self, bundle: Bundle, *, threads: int, cache_dir: Path | None) -> Session: ...

    def placements(self, bundle: Bundle) -> list[Placement]:
        """Which of edgekit's own kernels run which nodes. Empty when a library decides that."""


def import_backend(name: str) -> Backend:
    """Raises if it cannot run on this machine."""
    try:
        backend = cast(Backend, import_module(BACKENDS[name]))
    except ImportError as error:
        raise BackendError(f"a library that it needs does not load ({error}); reinstall edgekit") from error
    if reason := backend.unavailable_reason():
        raise BackendError(reason)
    return backend
