"""Rounding weights to INT8, each column making up for the error of those rounded before it."""

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.ranges import INT8_MAX

_BLOCK = 128
# Runtimes hold the bias as a 32-bit multiple of the scale, so an almost dead row must not get a tiny one.
_LEAST_RELATIVE_SCALE = 1e-4


def row_scales(matrix: Array) -> Array:
    peaks = np.abs(matrix).max(axis=-1)
    least = _LEAST_RELATIVE_SCALE * np.median(peaks[peaks > 0]) if peaks.any() else 1.0
    return np.asarray(np.maximum(np.maximum(peaks, least) / INT8_MAX, 1e-20), np.float32)


def round_with_feedback(steps: Array, mask: Array, factor: Array) -> Array:
    """Integer codes near `steps`, and zero outside `mask`; both are [groups, rows, columns].

    `factor` is each group's lower Cholesky factor L of the Hessian, so the error is |(steps - codes) L|².
    Column j of that product involves only columns from j on, and going backwards it can be all but cancelled.
    """
    wanted = np.ascontiguousarray(steps.swapaxes(1, 2))
    limits = np.ascontiguousarray(mask.swapaxes(1, 2)) * np.float32(INT8_MAX)
    codes, errors = np.empty_like(wanted), np.empty_like(wanted)
    for end in range(wanted.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        pivots = np.diagonal(factor, axis1=1, axis2=2)[:, start:end, None]
        feedback = factor[:, start:, start:end].swapaxes(1, 2) / pivots
        aims = wanted[:, start:end] + feedback[:, :, end - start :] @ errors[:, end:]
        for column in reversed(range(start, end)):
            at = column - start
            recent = feedback[:, at : at + 1, at + 1 : end - start] @ errors[:, column + 1 : end]
            limit = limits[:, column]
            codes[:, column] = np.minimum(np.maximum(np.rint(aims[:, at] + recent[:, 0]), -limit), limit)
            errors[:, column] = wanted[:, column] - codes[:, column]

    fed_back = codes.swapaxes(1, 2)
    if mask.all():
        return fed_back.astype(np.int8, order="C")
    # Feedback meant for a pruned weight is lost, and then plain rounding can be the better.
    plain = np.rint(steps) * mask
    losses = [np.square((steps - option) @ factor).sum(axis=2, keepdims=True) for option in (fed_back, plain)]
    return np.where(losses[0] <= losses[1], fed_back, plain).astype(np.int8)
