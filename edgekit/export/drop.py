"""Estimating the loss of top-1 accuracy without labels.

If the source model's probabilities are right, changing the answer from class a to class b loses p(a) - p(b).
Two things make that usable:

1. Logits come at any scale, so the temperature is found from the model's own margins.
2. Few answers change in a few hundred samples, so each sample's error is also tried on the samples whose
   margins are nearest to its own. That makes the figure smooth enough to steer by.
"""

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.tasks.classification import Z_95

_RIVALS = 10
_NEIGHBOUR_SHARE = 0.05
_ASSUMED_ACCURACY = 0.8
_ONE_DEVIATION_BELOW = 0.16
_TEMPERATURES = 200
_COLDEST = 1e-30


def as_logits(scores: Array) -> Array:
    """Undoes a softmax, if the [samples, classes] scores went through one."""
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.02):
        return np.asarray(np.log(np.maximum(scores, 1e-30), dtype=np.float64))
    return scores.astype(np.float64)


def rival_disturbance(source: Array, other: Array) -> float:
    """The variance of the change in the source's leading logits: smooth, and what decides close calls."""
    rivals = np.argsort(-source, axis=1)[:, :_RIVALS]
    return float(np.take_along_axis(other - source, rivals, axis=1).var(axis=1).mean())


def _chances(ranked: Array, temperature: float) -> Array:
    odds = np.exp((ranked - ranked[:, :1]) / temperature)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def calibrated_chances(ranked: Array) -> Array:
    """Class probabilities from logits in falling order, at the lower, more cautious, of two temperatures.

    One makes the model as confident as a useful classifier is accurate. The other is for models that do
    better: calibrated log-odds that are normally distributed have a variance of twice their mean.
    """
    low, middle = np.quantile(ranked[:, 0] - ranked[:, 1], [_ONE_DEVIATION_BELOW, 0.5])
    if not middle > low:
        return _chances(ranked, _COLDEST)
    normal = (middle - low) ** 2 / (2 * middle)
    for temperature in normal * np.geomspace(1, 0.01, _TEMPERATURES):
        chances = _chances(ranked, temperature)
        if chances[:, 0].mean() >= _ASSUMED_ACCURACY:
            break
    return chances


def estimate_drop(source: Array, other: Array) -> Estimate:
    """In points, from the logits of two models on samples that each come from a file of their own.

    `source` may go on past `other`. Those samples add margins for the errors to be tried on.
    """
    judged, count = len(other), len(source)
    ranking = np.argsort(-source, axis=1, kind="stable")
    ranked = np.take_along_axis(source, ranking, axis=1)
    errors = np.take_along_axis(other, ranking[:judged], axis=1) - ranked[:judged]
    order = np.argsort(ranked[:, 0] - ranked[:, 1], kind="stable")
    ranked, errors = ranked[order], errors[order[order < judged]]
    nearest = np.maximum(np.cumsum(order < judged) - 1, 0)
    chances = calibrated_chances(ranked)

    samples, reach = np.arange(count), int(_NEIGHBOUR_SHARE * count)
    neighbours = np.pad(np.arange(judged), reach, mode="symmetric")
    received, caused = np.zeros(count), np.zeros(judged)
    for offset in range(2 * reach + 1):
        donors = neighbours[nearest + offset]
        losses = chances[:, 0] - chances[samples, np.argmax(ranked + errors[donors], axis=1)]
        received += losses / (2 * reach + 1)
        caused += np.bincount(donors, losses, judged) / (2 * reach + 1) * (judged / count)

    # Chance enters twice: in how many close calls were drawn, and in which errors came with them.
    spread = np.sqrt(received.var() / count + np.mean(np.diff(caused) ** 2) / 2 / judged)
    value, reach_95 = 100 * float(received.mean()), 100 * Z_95 * float(spread)
    return Estimate(value=value, low=max(value - reach_95, 0), high=value + reach_95)
