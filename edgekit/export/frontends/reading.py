"""What a front end returns."""

from dataclasses import dataclass

import onnx_ir as ir

from edgekit.bundle import Preprocessing

TIMM = "timm:"
HUB = "hf:"


@dataclass(frozen=True)
class Reading:
    """A graph, and what its source says about it."""

    model: ir.Model
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] = ()
