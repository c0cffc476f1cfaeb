"""The settings of a run."""

import math
from dataclasses import dataclass, replace

from edgekit.errors import EdgekitError
from edgekit.models.presets import find_preset


@dataclass(frozen=True)
class Recipe:
    """The defaults are the published ones."""

    steps: int = 1_000_000
    """In the environment. Each one after the random ones is followed by an update."""
    random_steps: int = 5000
    """Their observations fix the mean and the spread that standardise a state."""
    epsilon: float = 0.005
    """How far the adversary may move each standardised coordinate. 0 is plain SAC."""
    width: int = 256
    batch: int = 256
    learning_rate: float = 3e-4
    discount: float = 0.99
    target_rate: float = 0.005
    replay: int = 1_000_000
    scorings: int = 100
    scored_episodes: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < math.inf:
            raise EdgekitError(f"--epsilon is {self.epsilon}, expected 0 or a small number such as 0.005")
        if self.steps < 2 or self.seed < 0:
            raise EdgekitError("training needs at least two steps, and a seed that is not negative")
        if not 0 < self.random_steps < self.steps:
            raise EdgekitError(f"random_steps is {self.random_steps}, expected 1 to {self.steps - 1}")


PRESETS = {
    "reference": Recipe(),
    "edge": Recipe(
        steps=12_000,
        random_steps=1000,
        width=64,
        batch=128,
        learning_rate=2e-3,
        target_rate=0.02,
        scorings=10,
        scored_episodes=5,
    ),
}


def recipe_named(
    preset: str, steps: int | None = None, epsilon: float | None = None, seed: int = 0
) -> Recipe:
    recipe = find_preset(PRESETS, preset)
    steps = recipe.steps if steps is None else steps
    return replace(
        recipe,
        steps=steps,
        random_steps=min(recipe.random_steps, steps // 2),
        epsilon=recipe.epsilon if epsilon is None else epsilon,
        seed=seed,
    )
