"""Choosing a 2:4 mask and the weights under it.

The alternating direction method of multipliers (Boža 2024; Meng et al. 2024) keeps a dense copy that fits the
data and a sparse copy that obeys the rule, and draws them together ever harder. Unlike a single greedy pass
over the columns, it can take back an early choice.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from edgekit.arrays import Array
from edgekit.export.solver.problem import Problem, shifted_inverse
from edgekit.graph.sparsity import GROUP


@dataclass(frozen=True)
class Effort:
    penalties: tuple[float, ...]
    """Each costs a matrix inverse."""
    steps_per_penalty: int
    refit_steps: int


QUICK = Effort((0.2, 0.7), steps_per_penalty=4, refit_steps=3)
THOROUGH = Effort((0.12, 0.24, 0.48, 0.96), steps_per_penalty=7, refit_steps=6)


def two_largest(scores: Array) -> Array:
    """Marks exactly two in every four neighbours. A tie goes to the earlier."""
    a, b, c, d = scores.reshape(-1, GROUP).T
    ab, ac, ad, bc, bd, cd = (
        (x >= y).view(np.int8) for x, y in ((a, b), (a, c), (a, d), (b, c), (b, d), (c, d))
    )
    wins = ab + ac + ad, 1 - ab + bc + bd, 2 - ac - bc + cd, 3 - ad - bd - cd
    return np.stack([count >= 2 for count in wins], axis=1).reshape(scores.shape)


def prune(problem: Problem, paired: bool, effort: Effort, will_repeat: bool = False) -> tuple[Array, Array]:
    """The weights and their mask. With `paired`, rows 2k and 2k+1 share a mask."""
    best = problem.best
    sparse, dual, previous = best, np.zeros_like(best), effort.penalties[0]
    for penalty in effort.penalties:
        inverse = problem.inverses.pop(penalty, None)
        if inverse is None:
            inverse = shifted_inverse(problem.hessian, penalty)
        if will_repeat:
            problem.inverses[penalty] = inverse
        dual *= previous / penalty
        previous = penalty
        for _ in range(effort.steps_per_penalty):
            dense = best + blas.ssymm(penalty, inverse, (sparse - dual - best).T, lower=True).T
            dual += dense
            mask = _mask_for(dual, paired)
            sparse = dual * mask
            dual -= sparse
    return under_mask(problem, sparse, mask, effort), mask


def under_mask(problem: Problem, start: Array, mask: Array, effort: Effort) -> Array:
    return refit(problem.curve, problem.curve(problem.best - start), start, mask, effort.refit_steps)


def _mask_for(weights: Array, paired: bool) -> Array:
    scores = np.square(weights)
    return two_largest(scores[0::2] + scores[1::2]).repeat(2, axis=0) if paired else two_largest(scores)


def refit(curve: Callable[[Array], Array], slope: Array, weights: Array, mask: Array, steps: int) -> Array:
    """Conjugate gradients on the kept weights, every row at once. `curve` multiplies by the Hessian."""
    residual = slope * mask
    direction, size = residual, _dot(residual, residual)
    for _ in range(steps):
        curved = curve(direction) * mask
        length = _ratio(size, _dot(direction, curved))
        weights, residual = weights + length * direction, residual - length * curved
        size, previous_size = _dot(residual, residual), size
        direction = residual + _ratio(size, previous_size) * direction
    return weights


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", left, right)[:, None])


def _ratio(top: Array, bottom: Array) -> Array:
    """Zero for a row that has converged."""
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 1e-30))
