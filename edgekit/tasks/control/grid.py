"""A policy's returns over a grid of masses and frictions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.bundle.record import Record
from edgekit.progress import ProgressDisplay
from edgekit.tasks.classification import Z_95
from edgekit.tasks.control.simulator import Act, FrictionOf, Simulator

Span: TypeAlias = tuple[float, float]

_NOMINAL_EPISODES = 100
"""An environment counts as solved by the mean of so many."""
_USUAL_SPANS = (0.5, 1.5), (0.5, 1.5)
_SPANS: dict[str, tuple[Span, Span]] = {
    # Of mass and of friction. The first three are the published ones.
    "Hopper": ((0.2, 1.6), (0.7, 1.3)),
    "Walker2d": ((0.5, 1.3), (0.4, 1.8)),
    "HalfCheetah": ((0.6, 1.3), (0.1, 2.7)),
    "InvertedDoublePendulum": ((0.4, 3.4), (0.0, 10.0)),
}


def _span(given: Any) -> Any:
    """From "0.5:2", or "1" for one value."""
    if not isinstance(given, str):
        return given
    low, _, high = given.partition(":")
    return low, high or low


class GridOptions(Record):
    mass: Annotated[tuple[PositiveFloat, PositiveFloat] | None, BeforeValidator(_span)] = None
    friction: Annotated[tuple[NonNegativeFloat, NonNegativeFloat] | None, BeforeValidator(_span)] = None
    friction_of: FrictionOf | None = None
    cells: Annotated[int, Field(ge=2, le=41)] = 11
    """Along each axis."""
    episodes: Annotated[int, Field(ge=2, le=1000)] = 4
    """In each cell."""
    seed: Annotated[int, Field(ge=0, lt=1000)] = 0


@dataclass(frozen=True)
class Grid:
    """Multipliers of the nominal values."""

    masses: list[float]
    frictions: list[float]
    friction_of: FrictionOf

    @classmethod
    def of(cls, simulator: Simulator, options: GridOptions) -> "Grid":
        usual = _SPANS.get(simulator.family, _USUAL_SPANS) if simulator.is_mujoco else ((1, 1), (1, 1))
        spans = options.mass or usual[0], options.friction or usual[1]
        masses, frictions = (
            np.unique(np.linspace(low, high, options.cells).round(6)).tolist() for low, high in spans
        )
        return cls(masses, frictions, options.friction_of or simulator.usual_friction)

    @property
    def cells(self) -> list[tuple[float, float, FrictionOf]]:
        """What `Simulator.perturb` takes, a mass at a time."""
        return list(product(self.masses, self.frictions, [self.friction_of]))


@dataclass(frozen=True)
class Robustness:
    grid: Grid
    nominal_returns: Array
    returns: Array
    """[mass, friction, episode]."""
    solved_at: float | None
    """The return at which the environment says that it is solved."""

    @property
    def cell_means(self) -> Array:
        return np.asarray(self.returns.mean(axis=-1))

    @property
    def nominal(self) -> Estimate:
        return _mean(self.nominal_returns)

    @property
    def mean(self) -> Estimate:
        return _mean(self.returns)

    @property
    def worst_decile(self) -> float:
        return float(np.sort(self.cell_means, axis=None)[: math.ceil(self.cell_means.size / 10)].mean())

    @property
    def solved_percent(self) -> float | None:
        return None if self.solved_at is None else 100 * float(np.mean(self.cell_means >= self.solved_at))


def measure_robustness(
    act: Act, simulator: Simulator, options: GridOptions, progress: ProgressDisplay | None = None
) -> Robustness:
    """Each episode has a seed of its own, which is the same for every policy."""
    grid, first_seed = Grid.of(simulator, options), options.seed << 21
    nominal = [(1.0, 1.0, grid.friction_of)] * _NOMINAL_EPISODES
    cells = nominal + [cell for cell in grid.cells for _ in range(options.episodes)]

    def each() -> Iterator[float]:
        for seed, cell in enumerate(cells, first_seed):
            simulator.perturb(*cell)
            yield simulator.episode_return(act, seed)

    found = np.fromiter(progress.track("Running episodes", each(), len(cells)) if progress else each(), float)
    on_grid = found[_NOMINAL_EPISODES:].reshape(len(grid.masses), len(grid.frictions), -1)
    return Robustness(grid, found[:_NOMINAL_EPISODES], on_grid, simulator.solved_at)


def _mean(returns: Array) -> Estimate:
    """The cells are fixed, so only the spread within each, along the last axis, is chance."""
    value = float(returns.mean())
    reach = Z_95 * math.sqrt(returns.var(axis=-1, ddof=1).mean() / returns.size)
    return Estimate(value=value, low=value - reach, high=value + reach)
