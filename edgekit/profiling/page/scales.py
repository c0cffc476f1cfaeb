"""An axis of a chart: where a value goes, and which values get a label."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

_MOST_TICKS = 6
_WIDEST_LINEAR_RATIO = 12


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False

    @classmethod
    def linear(cls, title: str, low: float, high: float) -> "Scale":
        return cls(title, low, high if high > low else low + 1)

    @classmethod
    def counting(cls, title: str, low: float, high: float) -> "Scale":
        """Only whole numbers get a label."""
        return cls(title, low, high, is_whole=True)

    @classmethod
    def of_times(cls, title: str, least: float, greatest: float, *, from_zero: bool) -> "Scale":
        """Logarithmic when the short times would otherwise be squeezed into a line."""
        if greatest > _WIDEST_LINEAR_RATIO * least > 0:
            return cls(f"{title}, log scale", least / 1.2, greatest * 1.2, is_log=True)
        margin = 0.04 * greatest
        return cls.linear(title, 0 if from_zero else max(least - margin, 0), greatest + margin)

    def percent(self, values: Array | float) -> Array:
        place = np.log if self.is_log else np.asarray
        return np.asarray(100 * (place(values) - place(self.low)) / (place(self.high) - place(self.low)))

    def edges(self, count: int) -> Array:
        """Of bins that are drawn equally wide."""
        space = np.geomspace if self.is_log else np.linspace
        return np.asarray(space(self.low, self.high, count + 1))

    def ticks(self) -> list[tuple[float, str]]:
        values = self._log_ticks() if self.is_log else self._linear_ticks()
        return [(round(float(self.percent(value)), 2), f"{value:g}") for value in values]

    def _linear_ticks(self) -> list[float]:
        least_step = max((self.high - self.low) / _MOST_TICKS, self.is_whole)
        decade = 10.0 ** math.floor(math.log10(least_step))
        step = next(digit * decade for digit in (1, 2, 5, 10) if digit * decade >= least_step)
        return [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def _log_ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        for digits in ((1, 2, 5), (1, 3), (1,)):
            candidates = (digit * 10.0**power for power in powers for digit in digits)
            values = [value for value in candidates if self.low <= value <= self.high]
            if len(values) <= _MOST_TICKS:
                break
        return values
