"""Acting, remembering and updating in turn.

The shared loop has one loss, and batches that do not depend on the model, so only its checkpoints serve here.
"""

import copy
import math
import time
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.models.control.agent import Agent
from edgekit.models.control.controller import Controller
from edgekit.models.control.recipe import Recipe
from edgekit.models.control.replay import Replay
from edgekit.progress import ProgressDisplay
from edgekit.tasks.control.simulator import Simulator
from edgekit.training import Outcome, resolve_device
from edgekit.training.checkpoints import load_checkpoint, save_checkpoint

_SECONDS_PER_CHECKPOINT = 60
_FIRST_SCORED_SEED = 2**32
"""Training episodes have seeds above these, and those of `edgekit eval` lie below."""


def fit(
    environment: str,
    recipe: Recipe,
    checkpoint: Path | None = None,
    *,
    device: str = "cpu",
    progress: ProgressDisplay | None = None,
) -> tuple[Controller, Outcome]:
    """Keeps the policy with the best return on the nominal task. It never sees a perturbed one.

    Checkpoints are written between episodes, so on a CPU a resumed run ends just as an unbroken one would.
    """
    with Simulator(environment) as simulator, Simulator(environment) as examiner:
        run = _Run(simulator, examiner, recipe, resolve_device(device))
        if checkpoint is not None and checkpoint.exists():
            run.resume(checkpoint)
        resumed_from, saved_at = run.done, time.monotonic()
        while run.done < recipe.steps:
            run.episode()
            is_due = run.done == recipe.steps or time.monotonic() - saved_at > _SECONDS_PER_CHECKPOINT
            if checkpoint is not None and is_due:
                run.save(checkpoint)
                saved_at = time.monotonic()
            if progress is not None:
                latest = [f" (step {step} returned {score:.0f})" for step, score in run.scores.items()][-1:]
                progress("Training" + "".join(latest), run.done, recipe.steps)
    run.controller.load_state_dict(run.kept_weights)
    return run.controller.cpu(), Outcome(run.scores, run.kept_step, resumed_from)


class _Run:
    def __init__(
        self, simulator: Simulator, examiner: Simulator, recipe: Recipe, device: torch.device
    ) -> None:
        self._simulator, self._examiner, self._recipe, self._device = simulator, examiner, recipe, device
        self._settings = {**asdict(recipe), "environment": simulator.name}
        self._action_size = len(simulator.low)
        self._agent = Agent(simulator.observation_size, self._action_size, recipe, device)
        self._replay = Replay(min(recipe.replay, recipe.steps), simulator.observation_size, self._action_size)
        self.controller = Controller(self._agent.actor, simulator.low, simulator.high)
        self._parts: list[nn.Module | torch.optim.Optimizer] = [self._agent, self.controller]
        self._parts += self._agent.optimisers
        self.kept_step = 0
        self.scores: dict[int, float] = {}
        self.kept_weights: dict[str, Tensor] = {}

    @property
    def done(self) -> int:
        return self._replay.added

    def episode(self) -> None:
        recipe = self._recipe
        random = np.random.default_rng([recipe.seed, self.done])
        seed = int(random.integers(2 * _FIRST_SCORED_SEED, 2**63))
        for step in self._simulator.episode(lambda observation: self._explore(observation, random), seed):
            self._replay.add(step)
            if self.done == recipe.random_steps:
                self.controller.standardise_by(self._replay.observations)
            if self.done <= recipe.random_steps:
                continue
            noise = random.standard_normal((2, recipe.batch, self._action_size), np.float32)
            batch = self._replay.draw(recipe.batch, random, self.controller)
            self._agent.update(batch, torch.from_numpy(noise).to(self._device))
            if self.done == recipe.steps or self.done % math.ceil(recipe.steps / recipe.scorings) == 0:
                self._judge()
            if self.done == recipe.steps:
                return

    def _explore(self, observation: Array, random: np.random.Generator) -> Array:
        if self.done < self._recipe.random_steps:
            return np.asarray(random.uniform(self._simulator.low, self._simulator.high), np.float32)
        return self._act(observation, random.standard_normal(self._action_size, np.float32))

    def _act(self, observation: Array, noise: Array | None = None) -> Array:
        action = self.controller.act(observation, noise)
        if not math.isfinite(action.sum()):
            raise EdgekitError(
                f"training diverged at step {self.done}; lower --epsilon, or scale the rewards down"
            )
        return action

    def _judge(self) -> None:
        seeds = range(_FIRST_SCORED_SEED, _FIRST_SCORED_SEED + self._recipe.scored_episodes)
        score = self.scores[self.done] = fmean(
            self._examiner.episode_return(self._act, seed) for seed in seeds
        )
        if not self.kept_weights or score >= self.scores[self.kept_step]:
            self.kept_step, self.kept_weights = self.done, copy.deepcopy(self.controller.state_dict())

    def save(self, path: Path) -> None:
        state = {
            "parts": [part.state_dict() for part in self._parts],
            "replay": (torch.from_numpy(self._replay.rows), self.done),
            "record": (self.scores, self.kept_step, self.kept_weights),
        }
        save_checkpoint(path, self._settings, state)

    def resume(self, path: Path) -> None:
        state = load_checkpoint(path, self._settings)
        for part, stored in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(stored)
        self._replay.restore(*state["replay"])
        self.scores, self.kept_step, self.kept_weights = state["record"]
