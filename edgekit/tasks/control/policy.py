"""An observation in, an action out."""

import math
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from edgekit.arrays import Array
from edgekit.bundle import Manifest
from edgekit.bundle.record import Record
from edgekit.errors import InputError, ModelError
from edgekit.runtime import Engine, load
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


class Policy:
    """A model from `edgekit train control`. It has no state, so any thread may call it."""

    def __init__(self, bundle: "Engine | str | PathLike[str]") -> None:
        """Give an engine to choose its backend. `close` closes it either way."""
        # Waking a second thread takes longer than the whole network.
        self.engine = bundle if isinstance(bundle, Engine) else load(bundle, threads=1)
        try:
            self.observation_size, self.action_size = policy_sizes(self.engine.manifest)
        except ModelError:
            if self.engine is not bundle:
                self.close()
            raise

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

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
