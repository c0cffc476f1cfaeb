"""Puts trained models on low-power and 2:4 sparse hardware."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from edgekit.errors import (
    BackendError,
    BudgetError,
    BundleError,
    DataError,
    EdgekitError,
    InputError,
    ModelError,
)

if TYPE_CHECKING:
    from edgekit.bundle import Preprocessing
    from edgekit.export import export_model
    from edgekit.profiling.metering import meter
    from edgekit.profiling.models import profile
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
    "Preprocessing",
    "TensorRTOptions",
    "export_model",
    "load",
    "meter",
    "profile",
]

# ONNX Runtime reports to its maker unless this is set before it starts. A robot should send nothing unasked.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that a robot never loads the exporter and `edgekit --help` loads nothing.
_HOMES = {
    "Engine": "runtime",
    "Preprocessing": "bundle",
    "export_model": "export",
    "load": "runtime",
    "meter": "profiling.metering",
    "profile": "profiling.models",
    "TensorRTOptions": "runtime.tensorrt.options",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgekit' has no attribute '{name}'")
        try:
            return getattr(import_module(f"edgekit.{_HOMES[name]}"), name)
        except ModuleNotFoundError as error:
            raise EdgekitError(
                f"edgekit.{name} needs {error.name}, which is not installed; "
                'in a clone of edgekit, run pip install ".[export]"'
            ) from error


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
