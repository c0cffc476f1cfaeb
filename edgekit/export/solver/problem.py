"""A layer's fit as a quadratic: the error of weights V is (V - best) H (V - best)' plus a constant."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import cho_solve, lapack

from edgekit.arrays import Array

_LEAST_DAMPING = 0.005
_DAMPING_PER_COLUMN_PER_ROW = 0.5


@dataclass(frozen=True, eq=False)
class Problem:
    """In units that give H a diagonal of ones: a weight here is the real weight times its column's `unit`."""

    hessian: Array
    factor: Array
    """Lower triangular, with factor @ factor.T == hessian."""
    best: Array
    unit: Array
    inverses: dict[float, Array] = field(default_factory=dict)
    """Kept for a layer that is pruned in more than one pattern."""

    def curve(self, step: Array) -> Array:
        return np.asarray(step @ self.hessian)

    def misfit(self, weights: Array) -> float:
        return float(np.square((weights - self.best) @ self.factor).sum())


def pose(covariance: Array, cross: Array, original: Array, rows: int) -> Problem:
    """Least squares, pulled towards the original weights: the harder, the fewer rows there are to a column.

    The inputs come from the compressed network and the wanted outputs from the source, so the best weights
    undo what they can of the error that earlier layers made.
    """
    boost = 1.0
    while True:
        unit = damped_units(covariance, rows, boost)
        hessian = covariance / unit
        hessian /= unit[:, None]
        np.fill_diagonal(hessian, 1)
        factor, failed = lapack.spotrf(hessian.T, lower=True)
        if not failed:
            break
        boost *= 10  # Rounding made the covariance indefinite.
    gradient = (cross - original @ covariance) / unit
    step = cho_solve((factor, True), gradient.T, check_finite=False).T
    return Problem(hessian, factor, np.ascontiguousarray(original * unit + step), unit)


def damped_units(covariance: Array, rows: float, boost: float = 1) -> Array:
    """The root of each input's variance, with the damping added."""
    variances = np.maximum(np.diagonal(covariance), 0)
    # The typical variance guards inputs that these samples happened to leave almost silent.
    typical = np.median(variances[variances > 0]) if variances.any() else 1.0
    damping = boost * (_LEAST_DAMPING + _DAMPING_PER_COLUMN_PER_ROW * len(covariance) / rows)
    return np.asarray(np.sqrt(variances + damping * (variances + max(typical, 1e-20)) / 2), np.float32)


def shifted_inverse(hessian: Array, shift: float) -> Array:
    """The lower triangle of the inverse of hessian + shift * I, in Fortran order."""
    shifted = hessian.copy().T
    np.fill_diagonal(shifted, 1 + shift)
    factor, _ = lapack.spotrf(shifted, lower=True, overwrite_a=True, clean=False)
    inverse: Array = lapack.spotri(factor, lower=True, overwrite_c=True)[0]
    return inverse
