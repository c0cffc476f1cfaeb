"""Keeping a layer's channels as active as they were.

Least squares shrinks whatever it cannot predict towards the mean. Before a ReLU that mean is mostly below
zero, so channels fire less often, always in the same direction, and the loss adds up from layer to layer.
"""

from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

_GREATEST_GAIN = 1.3
_NEWTON_STEPS = 3
_LEAST_SLOPE = 0.005


@dataclass(frozen=True)
class Rows:
    """Some of the positions that a layer was fitted on."""

    inputs: Array
    """[rows, groups, columns]"""
    outputs: Array
    """[rows, channels]: what the layer should write."""
    skips: Array
    """What is added to that before the activation."""


def restore_activity(matrix: Array, bias: Array, rows: Rows) -> tuple[Array, Array]:
    """A gain for each row of weights that restores its spread, and a bias that restores its rectified mean.

    `matrix` is [groups, outputs, columns].
    """
    products = (rows.inputs.swapaxes(0, 1) @ matrix.swapaxes(1, 2)).swapaxes(0, 1).reshape(rows.outputs.shape)
    wanted, found = rows.outputs.std(axis=0), products.std(axis=0)
    gains = np.divide(wanted, found, out=np.ones_like(found), where=found > 0).clip(1, _GREATEST_GAIN)
    bias = bias + (1 - gains) * products.mean(axis=0)

    activity = np.maximum(rows.outputs + rows.skips, 0).mean(axis=0)
    unbiased = products * gains + rows.skips
    for _ in range(_NEWTON_STEPS):
        fired = np.maximum(unbiased + bias, 0)
        bias += (activity - fired.mean(axis=0)) / (
            np.count_nonzero(fired, axis=0) / len(fired) + _LEAST_SLOPE
        )
    return gains, bias
