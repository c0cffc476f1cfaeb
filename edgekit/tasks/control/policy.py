"""An observation in, an action out."""

import math

import numpy as np
from numpy.typing import ArrayLike

from edgekit.arrays import Array
from edgekit.bundle import Manifest
from edgekit.bundle.record import Record
from edgekit.errors import InputError, ModelError
from edgekit.tasks.holder import EngineHolder, Model
from edgekit.tasks.task import settings_of

TASK = "control"
OBSERVATION, ACTION = "observation", "action"

_GREATEST_NORM = 1e18
"""Beyond it, float32 could overflow inside the network."""


class Settings(Record):
    """A record of the training. What the policy needs to run is in its graph."""

    environment: str
    epsilon: float


def policy_sizes(manifest: Manifest) -> tuple[int, int]:
    """Of an observation and of an action. Raises unless the model is a policy."""
    settings_of(manifest, TASK, Settings)
    specs = (*manifest.inputs, *manifest.outputs)
    found = [(spec.name, spec.dtype, spec.usual_shape[:-1]) for spec in specs]
    if found != [(OBSERVATION, "float32", (1,)), (ACTION, "float32", (1,))]:
        raise ModelError(
            f"a policy takes one float32 row '{OBSERVATION}' and gives one '{ACTION}', "
            f"and this model has {', '.join(map(str, specs))}; train and export it again"
        )
    return specs[0].usual_shape[1], specs[1].usual_shape[1]


class Policy(EngineHolder):
    """A model from `edgekit train control`. It has no state, so any thread may call it."""

    def __init__(self, bundle: Model) -> None:
        # Waking a second thread takes longer than the whole network.
        with self._opening(bundle, threads=1) as manifest:
            self.observation_size, self.action_size = policy_sizes(manifest)

    def __call__(self, observation: ArrayLike) -> Array:
        """Both are flat and in the environment's own units. The action is float32, and within its range."""
        values = np.asarray(observation)
        if values.shape != (self.observation_size,) or values.dtype.kind not in "fiu":
            raise InputError(
                f"the observation is {values.dtype} {list(values.shape)}, "
                f"expected {self.observation_size} numbers in a flat array"
            )
        if not math.hypot(*values.tolist()) < _GREATEST_NORM:  # Quicker than NumPy for so few.
            raise InputError("the observation holds NaN, infinity or a huge value; check the sensors")
        action: Array = self.engine(values.astype(np.float32)[None])[0]
        return action
