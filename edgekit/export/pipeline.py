"""The export, from start to end."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from edgekit.bundle import Preprocessing
from edgekit.data import Data
from edgekit.export.report import ExportReport


def export_model(
    model: Any,
    output: str | PathLike[str],
    *,
    calib: "Data | None" = None,
    val: "Data | None" = None,
    sparse24: bool = False,
    precision: str | None = None,
    target: str = "any",
    max_drop: float | None = 2.0,
    max_error: float = 0.1,
    min_sparse: float = 0.0,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    example_inputs: Any = None,
    progress: bool = False,
) -> ExportReport:
    raise NotImplementedError
