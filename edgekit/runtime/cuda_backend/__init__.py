"""The `cuda` backend: the graph in torch, on sparse tensor cores where they win, as one CUDA graph."""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.bundle import Bundle
from edgekit.errors import install_line
from edgekit.runtime.session import Placement

if TYPE_CHECKING:
    from edgekit.runtime.cuda_backend.session import CudaSession


def unavailable_reason() -> str | None:
    """Importing torch takes seconds, so that comes last."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver; install it, or start the container with --runtime nvidia"
    if find_spec("torch") is None:
        return f"torch is not installed; {install_line('torch')}"
    import torch

    if not torch.cuda.is_available():
        return (
            f"torch {torch.__version__} finds no GPU; install a CUDA build, and check $CUDA_VISIBLE_DEVICES"
        )
    return None


def open_session(bundle: Bundle, *, threads: int, cache_dir: Path | None) -> "CudaSession":
    from edgekit.runtime.cuda_backend.session import CudaSession

    return CudaSession(bundle)


def poor_fit(bundle: Bundle, cache_dir: Path | None) -> str | None:
    return None


def placements(bundle: Bundle) -> list[Placement]:
    return []
