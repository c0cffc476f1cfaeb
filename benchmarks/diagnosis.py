"""Every figure of docs/diagnosis.md. A second run finds its checkpoints, and only scores them."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import edgekit
from benchmarks.machine import describe
from edgekit.arrays import Array
from edgekit.models.diagnosis.recipe import PRESETS, fit, preset_named
from edgekit.models.diagnosis.step import Step
from edgekit.models.diagnosis.training import hold_out, train_diagnosis, vocabulary_of
from edgekit.profiling.timer import time_calls
from edgekit.runtime import Engine
from edgekit.tasks.classification import Z_95, accuracy
from edgekit.tasks.diagnosis import Diagnoser
from edgekit.tasks.diagnosis.cases import Case, read_cases
from edgekit.tasks.diagnosis.dialogue import Limits, as_rows
from edgekit.tasks.diagnosis.simulation import Outcomes, simulate
from edgekit.tasks.diagnosis.vocabulary import TASK, Vocabulary
from edgekit.tasks.task import settings_of

app = typer.Typer(add_completion=False)
DataArgument = Annotated[Path, typer.Argument(help="A folder with synthetic.json, muzhi.json and dxy.json.")]
WorkOption = Annotated[Path, typer.Option(help="For the checkpoints and the bundles.")]
WORK = Path("build/diagnosis")

ABLATIONS = [name for name in PRESETS if name.startswith("edge-")]
LIMITS = {
    "max_turns=0": Limits(max_turns=0),
    "max_turns=5": Limits(max_turns=5),
    "max_turns=10": Limits(max_turns=10),
    "The defaults": Limits(),
    "min_probability=0, end_probability=1": Limits(min_probability=0, end_probability=1),
}
ENGINES = {"fp32": (False, False), "fp16": (True, False), "int8": (True, True)}
"""Whether each export has --sparse24, and --calib."""


def trained(file: Path, name: str, seeds: int, work: Path) -> list[Outcomes]:
    """The test cases' dialogues with each seed's model."""
    found, test, results = read_cases(file, "train"), read_cases(file, "test").cases, []
    vocabulary, (cases, held_out) = vocabulary_of(found), hold_out(found.cases)
    for seed in range(seeds):
        preset, started = preset_named(name, len(cases), seed=seed), time.process_time()
        network, _ = fit(preset, vocabulary, cases, held_out, work / f"{file.stem}-{name}-{seed}.ckpt")
        spent = f"{preset.schedule.steps} steps, {time.process_time() - started:.0f} CPU s"
        typer.echo(f"{file.stem}, {name}, seed {seed}: {spent}", err=True)
        results.append(simulate(Step(network, vocabulary.slots).run, vocabulary, test))
    return results


def figures(runs: Sequence[Outcomes]) -> str:
    """Means over the seeds: accuracy with its 95% interval over cases, recall and turns."""
    recall = np.mean([100 * run.found.sum() / run.hidden.sum() for run in runs])
    right = np.mean([run.is_right for run in runs], 0)
    return f"{mean_percent(right)} | {recall:.1f} | {np.mean([run.turns for run in runs]):.1f}"


def mean_percent(values: Array) -> str:
    return f"{100 * values.mean():.1f} ±{100 * Z_95 * values.std(ddof=1) / len(values) ** 0.5:.1f}"


def print_head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


@app.command()
def quality(data: DataArgument, seeds: int = 2, small_seeds: int = 5, work: WorkOption = WORK) -> None:
    """The three sets, and the ablations on Synthetic."""
    torch.set_num_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    file = data / "synthetic.json"
    runs = {"Synthetic": trained(file, "edge", seeds, work)}
    runs |= {
        name: trained(data / f"{name.lower()}.json", "edge", small_seeds, work) for name in ("MuZhi", "Dxy")
    }
    runs |= {name: trained(file, name, seeds, work) for name in ABLATIONS}
    full = np.mean([run.is_right for run in runs["Synthetic"]], 0)
    print_head("Run", "Accuracy", "Recall", "Turns", "Accuracy by seed", "Against the full model")
    for name, some in runs.items():
        each = ", ".join(f"{100 * run.is_right.mean():.1f}" for run in some)
        change = mean_percent(np.mean([run.is_right for run in some], 0) - full) if name in ABLATIONS else ""
        print(f"| {name} | {figures(some)} | {each} | {change} |")

    def story(case: Case) -> tuple[object, ...]:
        return case.disease, frozenset(case.explicit.items()), frozenset(case.implicit.items())

    seen = set(map(story, read_cases(file, "train").cases))
    is_new = np.array([story(case) not in seen for case in read_cases(file, "test").cases])
    print(
        f"\nSynthetic, the {is_new.sum()} test cases unlike any training case: {mean_percent(full[is_new])}"
    )


@app.command()
def engines(data: DataArgument, work: WorkOption = WORK) -> None:
    """Each set's first model, exported, against torch; and what the limits trade on Synthetic."""
    torch.set_num_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    print_head("Set", "Bundle", "Backend", "Accuracy", "Recall", "Turns", "Same diagnosis", "kB")
    for name in ("muzhi", "dxy", "synthetic"):
        file = data / f"{name}.json"
        model, test = (
            train_diagnosis(file, work / f"{name}-edge-0.onnx", device="cpu"),
            read_cases(file, "test").cases,
        )
        vocabulary = model.vocabulary
        step = Step(model.network, vocabulary.slots)
        expected = simulate(step.run, vocabulary, test)
        print(f"| {name} | torch | | {figures([expected])} | | |")
        for kind, (sparse24, is_calibrated) in ENGINES.items():
            bundle, calib = work / f"{name}-{kind}.edgekit", file if is_calibrated else None
            report = edgekit.export_model(model.graph, bundle, calib=calib, sparse24=sparse24)
            with edgekit.load(bundle, "onnxruntime" if kind == "fp16" else "cpu", threads=1) as engine:
                actual = simulate(engine.run, vocabulary, test)
            same, size = accuracy(actual.diagnoses == expected.diagnoses), report.size_bytes / 1e3
            print(f"| {name} | {kind} | {engine.backend} | {figures([actual])} | {same} | {size:.0f} |")
    print_head("Limits", "Accuracy", "Recall", "Turns")
    for title, limits in LIMITS.items():
        print(f"| {title} | {figures([simulate(step.run, vocabulary, test, limits)])} |")


def converse(diagnoser: Diagnoser, cases: Sequence[Case]) -> None:
    for case in cases:
        inquiry = diagnoser.begin(case.explicit)
        while (symptom := inquiry.question) is not None:
            inquiry.answer(case.implicit.get(symptom))


def milliseconds(engine: Engine, cases: Sequence[Case]) -> list[float]:
    vocabulary, some = settings_of(engine.manifest, TASK, Vocabulary), cases[:200]
    rows = as_rows([tuple(vocabulary.codes(cases[0].explicit, were_asked=False))], vocabulary.slots)
    calls = {
        1: partial(engine, rows),
        len(some): partial(converse, Diagnoser(engine), some),
        len(cases): partial(simulate, engine.run, vocabulary, cases),
    }
    return [time_calls({count: call}, seconds=1)[count].p50_ms / count for count, call in calls.items()]


@app.command()
def speed(data: DataArgument, work: WorkOption = WORK) -> None:
    """Of the bundles that `engines` wrote for Synthetic, on one thread, in microseconds."""
    print(describe())
    cases = read_cases(data / "synthetic.json", "test").cases
    print_head("Bundle", "Backend", "One call", "A dialogue, a question at a time", "A dialogue in `eval`")
    for kind in ("fp32", "int8"):
        for backend in ("cpu", "onnxruntime"):
            with edgekit.load(work / f"synthetic-{kind}.edgekit", backend, threads=1) as engine:
                times = [f"{1e3 * ms:.0f}" for ms in milliseconds(engine, cases)]
            print(f"| {kind} | {backend} | {' | '.join(times)} |")


if __name__ == "__main__":
    app()
