"""Figures from timed calls.

Neighbouring calls share the machine's mood, so an interval that took them as independent would be far too
narrow. The intervals here come from the medians of ten batches, which are the turns when there are ten.
"""

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.profiling.records import Pacing, Timing
from edgekit.profiling.timer import Latency

BATCHES = 10
_STUDENT_T = 2.262  # 95%, with nine degrees of freedom.


def timing_of(latency: Latency) -> Timing:
    mean_ms = float(latency.samples_ms.mean())
    median = _estimate(latency.p50_ms, _batch_medians(latency)) if latency.count >= BATCHES else None
    return Timing(
        calls=latency.count,
        p50_ms=latency.p50_ms,
        p90_ms=latency.p90_ms,
        p99_ms=latency.p99_ms,
        max_ms=latency.max_ms,
        mean_ms=mean_ms,
        p50_interval_ms=(median.low, median.high) if median else None,
        calls_per_s=1e3 / mean_ms,
    )


def speedup(reference: Latency, other: Latency) -> Estimate:
    """Turns of the same round are paired, so a drift that falls on both does not widen the interval."""
    ratios = _batch_medians(reference) / _batch_medians(other)
    return _estimate(reference.p50_ms / other.p50_ms, ratios)


def pacing_of(latency: Latency, rate_hz: float) -> Pacing:
    """A call's deadline is the next one's scheduled time."""
    responses_ms = latency.delays_ms + latency.samples_ms
    return Pacing(
        rate_hz=rate_hz,
        deadlines=latency.count + latency.skipped,
        missed=int((responses_ms > 1e3 / rate_hz).sum()) + latency.skipped,
        response_p99_ms=float(np.percentile(responses_ms, 99)),
        response_max_ms=float(responses_ms.max()),
    )


def _batch_medians(latency: Latency) -> Array:
    cuts = latency.turn_ends[:-1] if len(latency.turn_ends) == BATCHES else BATCHES
    return np.array([np.median(batch) for batch in np.array_split(latency.samples_ms, cuts)])


def _estimate(value: float, batches: Array) -> Estimate:
    """In logarithms, because times and their ratios are positive and skewed."""
    factor = float(np.exp(_STUDENT_T * np.log(batches).std(ddof=1) / np.sqrt(BATCHES)))
    return Estimate(value=value, low=value / factor, high=value * factor)
