"""What a judge says of a compressed model."""

from dataclasses import dataclass
from typing import Protocol

import onnx_ir as ir

from edgekit.bundle import Accuracy, Estimate
from edgekit.tasks.classification import Z_95


@dataclass(frozen=True)
class Verdict:
    accuracy: Accuracy | None
    load: float
    """The share of the budget that is used, on a scale that grows in step with the variance of the error."""
    summary: str
    """The figure that is nearest to its limit, or furthest past it."""

    @property
    def passes(self) -> bool:
        return self.load <= 1


class AnyJudge(Protocol):
    def judge(self, model: ir.Model, stage: str) -> Verdict: ...


def drop_finding(metric: str, drop: Estimate, labelled: bool, max_drop: float) -> tuple[float, str]:
    """A verdict's load and summary."""
    budget = f"and --max-drop is {max_drop:g}"
    if labelled:
        return share(drop.value, max_drop), f"{metric} falls by {drop} points, {budget}"
    # An estimate that only just fits would be over the budget half the time.
    cautious = drop.value + (drop.high - drop.value) / Z_95
    return share(cautious, max_drop), (
        f"{metric} falls by an estimated {drop} points, "
        f"{cautious:.2f} with one standard error added, {budget}"
    )


def share(used: float, allowed: float) -> float:
    return max(used, 0) / max(allowed, 1e-12)
