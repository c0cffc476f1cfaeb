"""The two kinds of neuron. Both reset softly: a spike takes the threshold off, and the rest stays."""

from collections.abc import Iterator

import numpy as np

from edgekit.arrays import Array


def inverse_lif(potential: Array, lowest: int, steps: int) -> Iterator[Array]:
    """The spikes of each step. The membrane doubles instead of leaking, so they are its binary digits.

    Half a unit at the start turns cutting off into rounding. The last step needs more than the threshold,
    which sends a tie to the even number, as ONNX does.
    """
    threshold = np.float32(2 ** (steps - 1))
    membrane = potential + np.float32(0.5 - lowest)
    for _ in range(steps - 1):
        spikes = membrane >= threshold
        yield spikes
        membrane -= spikes * threshold
        membrane += membrane
    yield membrane > threshold


class IntegrateAndFire:
    """Rate coding: it fires while it gathers, and a spike at every step stands for the greatest code."""

    def __init__(self, lowest: int, codes: int) -> None:
        self._lowest, self._codes = lowest, codes
        self._steps = 0
        self._fired: Array = np.zeros((), np.float32)

    def step(self, mean_potential: Array) -> Array:
        """Takes the mean so far, not this step's current, so that max pooling follows the strongest."""
        self._steps += 1
        gathered = (mean_potential - np.float32(self._lowest)) * np.float32(self._steps / self._codes)
        spikes: Array = gathered - self._fired >= 0.5  # It starts half way to its threshold of 1.
        self._fired = self._fired + spikes
        return spikes
