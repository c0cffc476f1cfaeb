"""The charts of a spiking model."""

from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Accuracy
from edgekit.profiling.page.charts import Chart
from edgekit.profiling.page.scales import Scale
from edgekit.profiling.records import Spikes

_FURTHEST_BUDGET = 4
"""Times the greatest loss. A budget beyond that would flatten the curve."""


@dataclass(frozen=True)
class SpikeCharts:
    raster: Chart
    rates: Chart
    accuracy: Chart | None

    @classmethod
    def of(cls, spikes: Spikes, result: int) -> "SpikeCharts":
        return cls(_raster(spikes, result), _rates(spikes, result), _accuracy(spikes, result))


def _raster(spikes: Spikes, result: int) -> Chart:
    y = Scale.counting("layer; a row for each of a few neurons", 0.5, len(spikes.layers) + 0.5)
    chart = Chart(Scale.counting("step of the pipeline", 0, spikes.latency_steps), y)
    points = [
        (layer.first_step + step + 0.5, number + 0.5 + (row + 0.5) / len(layer.trains))
        for number, layer in enumerate(spikes.layers)
        for row, train in enumerate(layer.trains)
        for step, spike in enumerate(train)
        if spike == "1"
    ]
    chart.draw("dots", result, *np.reshape(points, (-1, 2)).T)
    return chart


def _rates(spikes: Spikes, result: int) -> Chart:
    rates = 100 * np.array([layer.rate for layer in spikes.layers])
    y = Scale.linear("% of neurons firing in a step", 0, 1.08 * float(rates.max()))
    chart = Chart(Scale.counting("layer", 0.5, len(rates) + 0.5), y)
    corners = np.arange(1, len(rates) + 1)[:, None] + [-0.4, -0.4, 0.4, 0.4]
    chart.draw("area", result, corners.ravel(), np.outer(rates, [0, 1, 1, 0]).ravel())
    return chart


def _accuracy(spikes: Spikes, result: int) -> Chart | None:
    if spikes.exported is None:
        return None
    own, points = spikes.exported.accuracy, [*spikes.uncorrected, spikes.exported]
    steps, losses = np.array([(point.steps, _loss(point.accuracy)) for point in points]).T
    budget = (own.max_drop if own.drop else own.max_error) or 0
    if budget > _FURTHEST_BUDGET * losses.max():
        budget = 0
    kind = "measured" if own.labelled else "estimated"
    title = f"points of {own.metric} lost, {kind}" if own.drop else "relative error"
    y = Scale.linear(title, 1.1 * min(losses.min(), 0), 1.15 * max(losses.max(), budget))
    chart = Chart(Scale.counting("steps", steps.min() - 0.5, steps.max() + 0.5), y)
    chart.draw("line", None, steps[:-1], losses[:-1])
    chart.draw("dots", None, steps[:-1], losses[:-1])
    chart.draw("dots", result, steps[-1:], losses[-1:])
    chart.limit = ("budget", float(y.percent(budget))) if budget else None
    return chart


def _loss(accuracy: Accuracy) -> float:
    return accuracy.drop.value if accuracy.drop else max(accuracy.output_errors.values(), default=0.0)
