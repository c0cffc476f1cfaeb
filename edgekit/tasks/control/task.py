"""A policy in `edgekit eval` and `edgekit export`, where DATA is the id of a Gymnasium environment."""

from collections.abc import Mapping
from functools import partial
from os import PathLike, fspath
from pathlib import Path

from edgekit.data import Data, Dataset
from edgekit.data.array_files import ARRAY_SUFFIXES
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.tasks.control.grid import GridOptions, Robustness, measure_robustness
from edgekit.tasks.control.heat_map import draw_heat_map, return_text
from edgekit.tasks.control.policy import Policy, policy_sizes
from edgekit.tasks.control.rollouts import Rollouts
from edgekit.tasks.control.simulator import Simulator
from edgekit.tasks.task import Exam, Report, Run, Task, options_of


class ControlTask(Task):
    def samples(self, data: Data, run: Run) -> Dataset:
        """Recorded observations serve too, but cannot be judged in closed loop."""
        if not isinstance(data, str | PathLike) or Path(data).suffix.lower() in ARRAY_SUFFIXES:
            return super().samples(data, run)
        with Simulator(fspath(data)) as simulator:
            simulator.check_fits(*policy_sizes(self.manifest))
            return Dataset.of(Rollouts(fspath(data), simulator, run, self.manifest.inputs))

    def exam(self, held_out: Dataset) -> Exam | None:
        return held_out.reader.exam if isinstance(held_out.reader, Rollouts) else None

    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report:
        chosen = options_of(options, GridOptions)
        with Simulator(str(data)) as simulator:
            simulator.check_fits(*policy_sizes(self.manifest))
            found = measure_robustness(Policy(engine), simulator, chosen, progress)
        draw = partial(draw_heat_map, found, f"{self.manifest.source} on {simulator.name}")
        return Report(_rows(found), {"environment": simulator.name, **_fields(found)}, draw)


def _fields(found: Robustness) -> dict[str, object]:
    return {
        "nominal_return": found.nominal.value,
        "nominal_return_interval": [found.nominal.low, found.nominal.high],
        "grid_return": found.mean.value,
        "grid_return_interval": [found.mean.low, found.mean.high],
        "worst_decile_return": found.worst_decile,
        "solved_at": found.solved_at,
        "solved_percent": found.solved_percent,
        "masses": found.grid.masses,
        "frictions": found.grid.frictions,
        "friction_of": found.grid.friction_of,
        "episodes": found.returns.shape[-1],
        "returns": found.cell_means.tolist(),
    }


def _rows(found: Robustness) -> list[tuple[str, str]]:
    grid = found.grid
    rows = [
        (f"Friction of {grid.friction_of}, times", " ".join(f"{factor:6.3g}" for factor in grid.frictions))
    ]
    for mass, means in zip(grid.masses[::-1], found.cell_means[::-1], strict=True):
        rows.append((f"Mass times {mass:.3g}", " ".join(return_text(mean).rjust(6) for mean in means)))
    rows += [
        ("Nominal return", str(found.nominal)),
        ("Mean over the grid", str(found.mean)),
        ("Worst tenth of the cells", f"{found.worst_decile:.2f}"),
    ]
    if found.solved_percent is not None:
        rows.append((f"Cells that reach {found.solved_at:g}, %", f"{found.solved_percent:.1f}"))
    return [*rows, ("Episodes in a cell", str(found.returns.shape[-1]))]
