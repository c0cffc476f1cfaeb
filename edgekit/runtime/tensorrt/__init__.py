"""The `tensorrt` backend. TensorRT, CUDA and onnx are each imported only when they are needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.bundle import Bundle
from edgekit.runtime.session import Placement
from edgekit.runtime.tensorrt.installation import unavailable_reason

if TYPE_CHECKING:
    from edgekit.runtime.tensorrt.options import TensorRTOptions
    from edgekit.runtime.tensorrt.session import TensorRTSession

__all__ = ["open_session", "placements", "poor_fit", "unavailable_reason"]


def open_session(
    bundle: Bundle,
    *,
    threads: int,
    cache_dir: Path | None,
    build: bool = True,
    options: "TensorRTOptions | None" = None,
) -> "TensorRTSession":
    from edgekit.runtime.tensorrt.provision import Provisioner

    return Provisioner(bundle, cache_dir, options).open(may_build=build)


def poor_fit(bundle: Bundle, cache_dir: Path | None) -> str | None:
    return None


def placements(bundle: Bundle) -> list[Placement]:
    return []
