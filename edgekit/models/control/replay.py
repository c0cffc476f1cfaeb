"""The steps seen so far."""

import numpy as np
import torch
from torch import Tensor

from edgekit.arrays import Array
from edgekit.models.control.agent import Batch
from edgekit.models.control.controller import Controller
from edgekit.tasks.control.simulator import Step


class Replay:
    """A ring of rows in the environment's own units, so that a batch is one gather."""

    def __init__(self, capacity: int, state_size: int, action_size: int) -> None:
        self._sizes = [state_size, action_size, 1, state_size, 1]
        self._rows = np.zeros((capacity, sum(self._sizes)), np.float32)
        self.added = 0

    @property
    def rows(self) -> Array:
        return self._rows[: self.added]

    @property
    def observations(self) -> Array:
        return self.rows[:, : self._sizes[0]]

    def add(self, step: Step) -> None:
        parts = step.observation, step.action, [step.reward], step.following, [not step.has_failed]
        self._rows[self.added % len(self._rows)] = np.concatenate(parts)
        self.added += 1

    def restore(self, rows: Tensor, added: int) -> None:
        self._rows[: len(rows)], self.added = rows.numpy(), added

    def draw(self, count: int, random: np.random.Generator, units: Controller) -> Batch:
        rows = torch.from_numpy(self._rows[random.integers(len(self.rows), size=count)])
        seen, actions, rewards, following, goes_on = rows.to(units.mean.device).split_with_sizes(
            self._sizes, 1
        )
        return Batch(
            units.states(seen),
            units.unit_actions(actions),
            rewards[:, 0],
            units.states(following),
            goes_on[:, 0],
        )
