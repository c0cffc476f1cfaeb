"""How hard to pull a layer towards its original weights, found on samples that the fit does not see.

Rows of one picture repeat one another, most of all in late layers, where a channel fires for a few kinds of
picture. So their number says little about how far a fit can be trusted.
"""

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.moments import Moments
from edgekit.export.solver.masks import refit, two_largest
from edgekit.export.solver.problem import damped_units

_CAUTIONS = (27.0, 9.0, 3.0, 1.0)
_TRIED_OUTPUTS = 32
_STEPS = 12


def best_caution(matrix: Array, fitted: Moments, unseen: Moments, is_pruned: bool) -> float:
    """The factor by which to discount the rows. A few outputs are fitted, under a mask by magnitude."""
    outputs = np.random.default_rng(0).permutation(len(matrix))[:_TRIED_OUTPUTS]
    original, covariance = matrix[outputs], fitted.covariance[0]
    gradient = fitted.cross[0, outputs] - original @ covariance
    scores = np.square(original) * np.diagonal(covariance)
    mask = two_largest(scores) if is_pruned else np.ones_like(original, bool)
    weights, errors = original * mask, []
    for caution in _CAUTIONS:
        unit = damped_units(covariance, fitted.rows / caution)
        pull = unit**2 - np.diagonal(covariance)

        def curve(step: Array, unit: Array = unit, pull: Array = pull) -> Array:
            return np.asarray(((step / unit) @ covariance + step / unit * pull) / unit)

        slope = gradient / unit + curve((original - weights) * unit)
        weights = refit(curve, slope, weights * unit, mask, _STEPS) / unit
        # Taken about the original weights, where it is small, so that float32 can tell the fits apart.
        change = weights - original
        unseen_slope = unseen.cross[0, outputs] - original @ unseen.covariance[0]
        errors.append(np.sum(change * (change @ unseen.covariance[0] - 2 * unseen_slope), axis=1))
    signal = np.sum(original * (original @ covariance), axis=1)
    return _CAUTIONS[int(np.argmin(np.sum(errors / (signal + 0.1 * signal.mean() + 1e-30), axis=1)))]
