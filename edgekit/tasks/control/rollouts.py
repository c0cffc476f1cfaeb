"""What export gets from a simulator: observations to calibrate on, and episodes to judge by."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import TensorSpec
from edgekit.data.array_reader import ArrayReader
from edgekit.tasks.control.grid import Grid, GridOptions
from edgekit.tasks.control.policy import ACTION, OBSERVATION
from edgekit.tasks.control.simulator import Act, Simulator
from edgekit.tasks.task import Run, Scorer

_GRID = GridOptions(cells=7)
_LEAST_CELLS = 20
_EPISODES_PER_CELL = 10
"""An episode either balances or falls, so a few dozen would miss a loss of several percent."""
_CALIBRATION_SEED, _EXAM_SEED = 1000 << 21, 1001 << 21
"""Beyond those of `edgekit eval`."""
_STEPS_PER_EPISODE = 250
_OBSERVATIONS = 4096
_JITTER = 0.02
"""Of the action's range. A good policy would otherwise be seen only at rest."""


def acting(run: Run) -> Act:
    return lambda observation: run({OBSERVATION: observation[None]})[ACTION][0]


class ClosedLoopExam:
    """Whole episodes in each cell of the grid, since small errors in the actions build up."""

    name = "return (% of the source's)"

    def __init__(self, environment: str, simulator: Simulator) -> None:
        self._environment = environment
        cells = Grid.of(simulator, _GRID).cells
        self.cells = cells * max(_LEAST_CELLS // len(cells), 1)

    def __len__(self) -> int:
        return _EPISODES_PER_CELL * len(self.cells)

    def attempt(self, run: Run, case: int) -> float:
        with Simulator(self._environment) as simulator:
            simulator.perturb(*self.cells[case % len(self.cells)])
            return simulator.episode_return(acting(run), _EXAM_SEED + case)

    def scorer(self, source: Sequence[float], judged: Sequence[float]) -> Scorer:
        def score(cases: Sequence[int]) -> float:
            before, after = (fmean(returns[case] for case in cases) for returns in (source, judged))
            return 100 + 100 * (after - before) / max(abs(before), 1e-9)  # A return may be negative.

        return score


class Rollouts(ArrayReader):
    """Observations that the source policy meets all over the grid."""

    def __init__(
        self, environment: str, simulator: Simulator, run: Run, inputs: Sequence[TensorSpec]
    ) -> None:
        self.exam = ClosedLoopExam(environment, simulator)
        random, act = np.random.default_rng(0), acting(run)
        low, high = simulator.low, simulator.high

        def jittered(observation: Array) -> Array:
            action = random.normal(act(observation), _JITTER * (high - low))
            return np.asarray(np.clip(action, low, high), np.float32)

        seen = []
        for seed, cell in enumerate(self.exam.cells, _CALIBRATION_SEED):
            simulator.perturb(*cell)
            seen += [
                step.observation for step in islice(simulator.episode(jittered, seed), _STEPS_PER_EPISODE)
            ]
        super().__init__(environment, {OBSERVATION: random.permutation(seen)[:_OBSERVATIONS]}, inputs)
