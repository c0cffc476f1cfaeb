"""What a front end returns."""

from dataclasses import dataclass

import onnx_ir as ir

from edgekit.bundle import Preprocessing
from edgekit.bundle.manifest import BoxFormat

TIMM = "timm:"
HUB = "hf:"


@dataclass(frozen=True)
class Reading:
    """A graph, and what its source says about it."""

    model: ir.Model
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] = ()
    box_format: BoxFormat | None = None
