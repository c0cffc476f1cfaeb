"""Measured power against a budget and a battery."""

import math
from dataclasses import dataclass

from edgekit.errors import EdgekitError
from edgekit.profiling.records import Budget, Energy


@dataclass(frozen=True)
class Supply:
    budget_watts: float | None = None
    battery_wh: float | None = None

    def __post_init__(self) -> None:
        require_positive("the budget in watts", self.budget_watts)
        require_positive("the battery's watt-hours", self.battery_wh)

    def against(self, energy: Energy | None) -> Budget | None:
        budget, battery = self.budget_watts, self.battery_wh
        if budget is None and battery is None:
            return None
        return Budget(
            budget_watts=budget,
            mean_headroom_watts=budget - energy.mean_watts if budget and energy else None,
            peak_headroom_watts=budget - energy.peak_watts if budget and energy else None,
            battery_wh=battery,
            battery_hours=battery / energy.mean_watts if battery and energy else None,
        )


def require_positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise EdgekitError(f"expected a number above 0 for {name}, not {value!r}")
