"""Percentiles of any number of times, in fixed memory."""

import math

import numpy as np

from edgekit.profiling.records import Spread

_LEAST_MS = 1e-3
_GROWTH = 1.005
_BINS = 4600  # Up to over two hours.


class Histogram:
    """A percentile is the top of its bin, so it is never too low, and at most 0.5% too high."""

    def __init__(self) -> None:
        self.count = 0
        self._bins = np.zeros(_BINS, np.int64)
        self._total_ms = self._max_ms = 0.0

    def add(self, ms: float) -> None:
        self._bins[min(math.ceil(math.log(max(ms / _LEAST_MS, 1), _GROWTH)), _BINS - 1)] += 1
        self._total_ms += ms
        self._max_ms = max(self._max_ms, ms)
        self.count += 1

    def percentile_ms(self, percent: float) -> float:
        reached = self._bins.cumsum()
        index = int(reached.searchsorted(reached[-1] * percent / 100))
        return self._max_ms if index == _BINS - 1 else min(_LEAST_MS * _GROWTH**index, self._max_ms)

    def spread(self) -> Spread | None:
        if not self.count:
            return None
        return Spread(
            p50_ms=self.percentile_ms(50),
            p99_ms=self.percentile_ms(99),
            max_ms=self._max_ms,
            mean_ms=self._total_ms / self.count,
        )
