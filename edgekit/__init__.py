"""Puts trained models on low-power and 2:4 sparse hardware."""

import os
from typing import TYPE_CHECKING

from edgekit.errors import (
    BackendError,
    BudgetError,
    BundleError,
    DataError,
    EdgekitError,
    InputError,
    ModelError,
    StreamError,
)
from edgekit.lazy import lazy_names

if TYPE_CHECKING:
    from edgekit import streaming
    from edgekit.bundle import Preprocessing
    from edgekit.export import export_model
    from edgekit.profiling.metering import meter
    from edgekit.profiling.models import profile
    from edgekit.profiling.pacer import Pacer
    from edgekit.runtime import Engine, load
    from edgekit.runtime.tensorrt.options import TensorRTOptions

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "BudgetError",
    "BundleError",
    "DataError",
    "EdgekitError",
    "Engine",
    "InputError",
    "ModelError",
    "Pacer",
    "Preprocessing",
    "StreamError",
    "TensorRTOptions",
    "export_model",
    "load",
    "meter",
    "profile",
    "streaming",
]

# ONNX Runtime reports to its maker unless this is set before it starts. A robot should send nothing unasked.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that a robot never loads the exporter and `edgekit --help` loads nothing.
_HOMES = {
    "Engine": "runtime",
    "Pacer": "profiling.pacer",
    "Preprocessing": "bundle",
    "export_model": "export",
    "load": "runtime",
    "meter": "profiling.metering",
    "profile": "profiling.models",
    "streaming": "streaming",
    "TensorRTOptions": "runtime.tensorrt.options",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.
    __getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
