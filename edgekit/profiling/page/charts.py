"""The page's charts, as SVG paths in a square of 100 by 100 that the browser stretches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edgekit.arrays import Array
from edgekit.profiling.page.scales import Scale
from edgekit.profiling.recording import Recording
from edgekit.profiling.records import Budget, Pacing, Result
from edgekit.profiling.timer import Latency

_BINS = 70
_MOST_POINTS = 600
_SLOWEST_LAYERS = 10


@dataclass
class Chart:
    x: Scale
    y: Scale
    marks: list[tuple[str, int | None, str]] = field(default_factory=list)
    """A kind, the index of the result whose colour it takes, and a path."""
    bands: list[tuple[str, float, float]] = field(default_factory=list)
    """A label, and the left edge and width in percent."""
    limit: tuple[str, float] | None = None

    def draw(self, kind: Literal["area", "line", "dots"], result: int | None, xs: Array, ys: Array) -> None:
        """A NaN lifts the pen."""
        steps, is_drawing = [], False
        for x, y in zip(self.x.percent(xs), 100 - self.y.percent(ys), strict=True):
            if not np.isnan(y):
                steps.append(
                    f"M{x:.2f} {y:.1f}h0" if kind == "dots" or not is_drawing else f"L{x:.2f} {y:.1f}"
                )
            is_drawing = not np.isnan(y)
        self.marks.append((kind, result, "".join(steps)))


def distribution(latencies: Sequence[Latency], counted: str) -> Chart | None:
    """Up to the greatest p99. The timeline shows the calls beyond it."""
    if not latencies:
        return None
    least = min(float(latency.samples_ms.min()) for latency in latencies)
    x = Scale.of_times("ms", least, max(latency.p99_ms for latency in latencies), from_zero=False)
    edges = x.edges(_BINS)
    shares = [100 * np.histogram(latency.samples_ms, edges)[0] / latency.count for latency in latencies]
    chart = Chart(x, Scale.linear(f"% of {counted}", 0, 1.08 * float(np.max(shares))))
    for index, share in enumerate(shares):
        chart.draw("area", index, edges.repeat(2), np.pad(share.repeat(2), 1))
    return chart


def timeline(latencies: Sequence[Latency], pacing: Pacing | None) -> Chart | None:
    if not latencies:
        return None
    starts = np.concatenate([latency.starts_s for latency in latencies])
    times = [latency.samples_ms + (latency.delays_ms if pacing else 0) for latency in latencies]
    everything = np.concatenate([*times, [1e3 / pacing.rate_hz] if pacing else []])
    title = "ms from the scheduled time" if pacing else "ms"
    y = Scale.of_times(title, float(everything.min()), float(everything.max()), from_zero=True)
    chart = Chart(Scale.linear("seconds", 0, float(np.ptp(starts))), y)
    for index, (latency, milliseconds) in enumerate(zip(latencies, times, strict=True)):
        shown = _telling_calls(milliseconds)
        chart.draw("dots", index, latency.starts_s[shown] - starts.min(), milliseconds[shown])
    if pacing:
        chart.limit = "deadline", float(y.percent(1e3 / pacing.rate_hz))
    return chart


def _telling_calls(milliseconds: Array) -> Array:
    """The first and the slowest of each run of calls, so that thinning hides no spike."""
    runs = np.array_split(np.arange(len(milliseconds)), min(len(milliseconds), _MOST_POINTS))
    return np.unique([(run[0], run[milliseconds[run].argmax()]) for run in runs])


def power(recording: Recording, budget: Budget | None) -> Chart | None:
    edges = recording.power.edges_s
    if recording.sensor is None or len(edges) < 2:
        return None
    start_s = min(edges[0], recording.windows[0].start_s)
    length_s = float(max(edges[-1], recording.windows[-1].end_s) - start_s)
    trace = recording.power.averaged(max(recording.sensor.resolution_s, length_s / _MOST_POINTS))
    if np.isnan(trace.watts).all():
        return None
    limit = budget.budget_watts if budget else None
    y = Scale.linear("W", 0, 1.2 * max(float(np.nanmax(trace.watts)), limit or 0))
    chart = Chart(Scale.linear("seconds", 0, length_s), y)
    chart.draw("line", None, trace.edges_s.repeat(2)[1:-1] - start_s, trace.watts.repeat(2))
    for window in recording.windows:
        left, right = chart.x.percent(np.array([window.start_s, window.end_s]) - start_s).round(2)
        chart.bands.append((window.name, left, right - left))
    if limit:
        chart.limit = "budget", float(y.percent(limit))
    return chart


def temperature(recording: Recording) -> Chart | None:
    known = [(time, state.celsius) for time, state in recording.states if state.celsius is not None]
    if len(known) < 2:
        return None
    times, celsius = np.array(known[:: 1 + len(known) // _MOST_POINTS]).T
    y = Scale.linear("°C", celsius.min() - 2, celsius.max() + 2)
    chart = Chart(Scale.linear("seconds", 0, times[-1] - times[0]), y)
    chart.draw("line", None, times - times[0], celsius)
    return chart


def slowest_layers(results: Sequence[Result]) -> list[tuple[str, list[float | None]]]:
    """Each with its milliseconds in each result. A layer's kernels are added up."""
    totals = [Counter[str]() for _ in results]
    for result, total in zip(results, totals, strict=True):
        for layer in result.layers:
            total.update({layer.name: layer.ms})
    greatest = Counter[str]()
    for total in totals:
        greatest |= total
    return [
        (name, [total.get(name) for total in totals]) for name, _ in greatest.most_common(_SLOWEST_LAYERS)
    ]
