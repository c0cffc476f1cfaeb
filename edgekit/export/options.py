"""What the user asked for, checked before any work."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import get_args

from edgekit.bundle.manifest import LEAST_STEPS, MOST_STEPS
from edgekit.errors import EdgekitError, install_line
from edgekit.export.costs import Target
from edgekit.export.metrics import MetricFunction
from edgekit.graph.layers import Precision

MOST_INT8_STEPS = 8
USUAL_MAX_DROP = 2.0


@dataclass(frozen=True)
class Options:
    sparse24: bool
    precision: Precision | None
    target: Target
    max_drop: float | None
    max_error: float
    min_sparse: float
    uint8_input: bool
    metric: MetricFunction | None
    recover: float
    spiking: int | None
    hybrid: bool

    def __post_init__(self) -> None:
        if self.precision not in (None, *get_args(Precision)):
            raise EdgekitError(f"the precision is {self.precision!r}, expected one of {get_args(Precision)}")
        if self.target not in get_args(Target):
            raise EdgekitError(f"the target is {self.target!r}, expected one of {get_args(Target)}")
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise EdgekitError(f"--max-drop is {self.max_drop}, expected points from 0 to 100")
        if not 0 <= self.max_error < math.inf:
            raise EdgekitError(f"--max-error is {self.max_error}, expected a fraction such as 0.1")
        if not 0 <= self.min_sparse <= 1:
            raise EdgekitError(f"--min-sparse is {self.min_sparse}, expected a share from 0 to 1")
        if self.metric is not None and (not callable(self.metric) or self.max_drop is None):
            raise EdgekitError("the metric must be a function, and needs a --max-drop to be held to")
        if not 0 <= self.recover < math.inf:
            raise EdgekitError(f"--recover is {self.recover}, expected minutes, such as 20")
        if self.recover and find_spec("torch") is None:
            raise EdgekitError(f"--recover needs torch; {install_line('torch')}")
        if self.min_sparse and not self.sparse24:
            raise EdgekitError("--min-sparse applies only to a pruned model; add --sparse24")
        if self.spiking is not None:
            self._check_spiking(self.spiking)
        elif self.hybrid:
            raise EdgekitError("--hybrid applies only to a spiking model; add --spiking STEPS")

    def _check_spiking(self, steps: int) -> None:
        if not isinstance(steps, Integral) or not LEAST_STEPS <= steps <= MOST_STEPS:
            raise EdgekitError(
                f"--spiking is {steps!r}, expected a whole number of steps from {LEAST_STEPS} to {MOST_STEPS}"
            )
        if self.precision not in (None, spiking_precision(steps)):
            raise EdgekitError(
                f"a model of {steps} steps is {spiking_precision(steps)}, not {self.precision}; "
                f"leave --precision out (up to {MOST_INT8_STEPS} steps are int8, and more are fp32)"
            )
        if self.recover:
            raise EdgekitError("a spiking model is converted without training; leave --recover out")


def spiking_precision(steps: int) -> Precision:
    return "int8" if steps <= MOST_INT8_STEPS else "fp32"


def check_output_path(path: Path) -> None:
    if path.is_dir():
        raise EdgekitError(
            f"the output {path} is a folder; give a file name such as {path / 'model.edgekit'}"
        )
    if not path.parent.is_dir():
        raise EdgekitError(f"cannot write {path}: the folder {path.parent} does not exist; create it first")
    if path.suffix.lower() == ".onnx":
        raise EdgekitError(f"the output is a bundle, not ONNX; name it {path.with_suffix('.edgekit')}")
