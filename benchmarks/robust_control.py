"""SC-SAC against SAC with the same seeds and steps, and the exported policy against torch."""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from numpy.typing import ArrayLike
from scipy import stats

import edgekit
from benchmarks.machine import describe
from edgekit.models.control.learning import fit
from edgekit.models.control.recipe import recipe_named
from edgekit.models.control.training import train_control
from edgekit.profiling.timer import time_calls
from edgekit.tasks.control import Policy
from edgekit.tasks.control.grid import Grid, GridOptions, Robustness, measure_robustness
from edgekit.tasks.control.heat_map import draw_heat_map
from edgekit.tasks.control.simulator import Simulator

ENVIRONMENT = "InvertedDoublePendulum-v5"
EPSILONS = (0.0, 0.005, 0.015)
"""SAC, the published radius, and three times that."""
GRID = GridOptions(episodes=2)
FIGURES: dict[str, Callable[[Robustness], Any]] = {
    "Nominal return": lambda found: found.nominal.value,
    "Grid mean": lambda found: found.mean.value,
    "Worst tenth": lambda found: found.worst_decile,
    "Cells solved, %": lambda found: found.solved_percent,
}

WorkOption = Annotated[
    Path, typer.Option(help="For the policies and their returns, from which a run resumes.")
]
WORK = Path("build/robust_control")

app = typer.Typer()


def with_reach(values: ArrayLike, sign: str = "") -> str:
    """The mean, with its 95% t-interval."""
    values = np.asarray(values)
    return f"{values.mean():{sign}.0f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.0f}"


def trained_and_measured(epsilon: float, seed: int, work: Path) -> dict[str, Any]:
    record = work / f"{epsilon}-{seed}.json"
    if not record.exists():
        bundle, started = record.with_suffix(".edgekit"), time.process_time()
        outcome = train_control(ENVIRONMENT, bundle, recipe_named("edge", epsilon=epsilon, seed=seed)).outcome
        seconds = math.nan if outcome.resumed_from else time.process_time() - started
        with Policy(bundle) as policy, Simulator(ENVIRONMENT) as simulator:
            found = measure_robustness(policy, simulator, GRID)
        returns = {"nominal": found.nominal_returns.tolist(), "grid": found.returns.tolist()}
        record.write_text(json.dumps({"seconds": seconds, "scores": outcome.scores, **returns}))
        typer.echo(
            f"epsilon {epsilon}, seed {seed}: {found.nominal.value:.0f}, {found.mean.value:.0f}", err=True
        )
    return json.loads(record.read_text())


@app.command()
def compare(seeds: int = 8, work: WorkOption = WORK) -> None:
    """Also draws each radius's heat map, averaged over the seeds."""
    work.mkdir(parents=True, exist_ok=True)
    by_seed = [[trained_and_measured(epsilon, seed, work) for epsilon in EPSILONS] for seed in range(seeds)]
    with Simulator(ENVIRONMENT) as simulator:
        grid, solved_at = Grid.of(simulator, GRID), simulator.solved_at
    columns: list[dict[str, str]] = []
    for epsilon, records in zip(EPSILONS, zip(*by_seed, strict=True), strict=True):
        runs = [Robustness(grid, np.array(r["nominal"]), np.array(r["grid"]), solved_at) for r in records]
        if not columns:
            plain = runs
        column = {
            "Seeds that solve the nominal task": str(sum(run.nominal.value >= solved_at for run in runs))
        }
        for title, figure in FIGURES.items():
            column[title] = with_reach(list(map(figure, runs)))
            gains = [figure(run) - figure(other) for run, other in zip(runs, plain, strict=True)]
            column[f"{title}, against SAC"] = with_reach(gains, "+") if columns else ""
        column["Grid mean of each seed"] = ", ".join(f"{run.mean.value:.0f}" for run in runs)
        column["CPU seconds to train"] = f"{np.nanmedian([record['seconds'] for record in records]):.0f}"
        columns.append(column)
        nominal, returns = (np.concatenate([r[key] for r in records], axis=-1) for key in ("nominal", "grid"))
        title = f"Epsilon {epsilon} on {ENVIRONMENT}, {seeds} seeds"
        draw_heat_map(Robustness(grid, nominal, returns, solved_at), title).save(work / f"{epsilon}.png")
    print("| |", " | ".join(f"ε = {epsilon:g}" for epsilon in EPSILONS), "|\n|---|" + "---|" * len(EPSILONS))
    for title in columns[0]:
        print(f"| {title} |", " | ".join(column[title] for column in columns), "|")


@app.command()
def export(seed: int = 0, work: WorkOption = WORK) -> None:
    """The default radius's policy, over the same episodes in torch and in each kind of bundle."""
    work.mkdir(parents=True, exist_ok=True)
    recipe = recipe_named("edge", seed=seed)
    files = train_control(ENVIRONMENT, work / f"{recipe.epsilon}-{seed}.onnx", recipe)
    kinds: dict[str, dict[str, Any]] = {
        "fp32": {},
        "int8": {"calib": ENVIRONMENT, "precision": "int8"},
        "2:4": {"calib": ENVIRONMENT, "sparse24": True},
    }
    print("| Policy | Layers | Nominal return | Grid mean | Against torch, % |\n|---|---|---|---|---|")
    with Simulator(ENVIRONMENT) as simulator:
        source = measure_robustness(fit(ENVIRONMENT, recipe, files.checkpoint)[0].act, simulator, GRID)
        print(f"| torch | | {source.nominal.value:.1f} | {source.mean.value:.1f} | |")
        for name, options in kinds.items():
            try:
                report = edgekit.export_model(files.graph, work / "exported.edgekit", **options)
            except edgekit.BudgetError as error:
                print(f"| {name} | refused: {error} | | | |")
                continue
            with Policy(report.path) as policy:
                found = measure_robustness(policy, simulator, GRID)
            layers = ", ".join(f"{layer.precision} {layer.sparsity}" for layer in report.layers)
            change = 100 * (found.returns - source.returns).ravel() / source.mean.value
            against = f"{change.mean():+.2f} ± {1.96 * stats.sem(change):.2f}"
            print(f"| {name} | {layers} | {found.nominal.value:.1f} | {found.mean.value:.1f} | {against} |")


@app.command()
def speed(work: WorkOption = WORK) -> None:
    """From an observation to an action, at each preset's width. The weights do not matter."""
    work.mkdir(parents=True, exist_ok=True)
    print(f"{describe()}\n\n| Preset | Call | p50, µs | p99, µs |\n|---|---|---|---|")
    for preset in ("edge", "reference"):
        recipe = recipe_named(preset, steps=2)
        files = train_control(ENVIRONMENT, work / f"{preset}.edgekit", recipe)
        controller, bundle = fit(ENVIRONMENT, recipe, files.checkpoint)[0], work / f"{preset}.edgekit"
        with Policy(bundle) as ours, Policy(edgekit.load(bundle, "onnxruntime", threads=1)) as peer:
            observation = np.ones(ours.observation_size, np.float32)
            acts = {
                f"`Policy` on {ours.engine.backend}": ours,
                "`Policy` on onnxruntime": peer,
                "torch": controller.act,
            }
            calls = {name: partial(act, observation) for name, act in acts.items()}
            for name, latency in time_calls(calls, seconds=0.5).items():
                print(f"| {preset} | {name} | {1000 * latency.p50_ms:.1f} | {1000 * latency.p99_ms:.1f} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    app()
