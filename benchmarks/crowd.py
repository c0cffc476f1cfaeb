"""Crowd counting: the methods against each other, a bundle against torch, and the time for a frame.

python -m benchmarks.crowd methods DATA
python -m benchmarks.crowd engine DATA
python -m benchmarks.crowd speed BUNDLE
"""

import shutil
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy import stats

import edgekit
from benchmarks.machine import describe
from edgekit.arrays import Array
from edgekit.data import read_image
from edgekit.models.crowd.presets import Preset, preset_named
from edgekit.models.crowd.training import TrainedCounter, train_crowd
from edgekit.profiling.timer import time_calls
from edgekit.tasks.crowd import CrowdCounter
from edgekit.tasks.crowd.counter import crowd_input
from edgekit.tasks.crowd.labels import labelled_scenes
from edgekit.tasks.crowd.scores import Counts
from edgekit.tasks.crowd.tiling import find_crowd
from edgekit.tasks.jackknife import subsets, with_interval

METHODS = ("inva", "va", "joint")
FRAMES = [(480, 640, 0), (1080, 1920, 0), (2160, 3840, 0), (1080, 1920, 1), (2160, 3840, 1)]
"""Height, width and least scale."""

app = typer.Typer()
Data = Annotated[Path, typer.Argument(help="DOMAIN/train and DOMAIN/test.")]
Work = Annotated[Path, typer.Option(help="Where runs are kept, and resumed from. Empty it for other data.")]
WORK = Path("build/crowd")


@app.command()
def methods(data: Data, seeds: Annotated[int, typer.Option(min=2)] = 3, work: Work = WORK) -> None:
    """Test MAE of each method in float, and what it changes against plain joint training."""
    scenes, found = labelled_scenes(data, "test"), {method: [] for method in METHODS}
    for seed in range(seeds):
        for method in METHODS:
            found[method].append(dense_counts(data, work, method, seed))

    known = labelled_scenes(data, "train")
    guesses = [np.mean([len(k.heads) for k in known if k.domain == scene.domain]) for scene in scenes]
    guessed = Counts.of(scenes, guesses)
    for domain, part in guessed.by_domain().items():
        errors = {m: np.abs(np.array(found[m]) - guessed.truth)[:, guessed.domains == domain] for m in found}
        print(f"{domain}: {len(part.truth)} pictures; guessing the training mean has MAE {part.mae():.1f}")
        for method, own in errors.items():
            change = "" if method == "joint" else f"; against joint {mean_of(own - errors['joint'])}"
            rmse = np.sqrt(np.square(own).mean(1)).mean()
            print(f"  {method:6}MAE {mean_of(own)}, by seed {own.mean(1).round(1)}, RMSE {rmse:.1f}{change}")


def trained(data: Path, work: Path, name: str, preset: Preset) -> TrainedCounter:
    """Takes over the stages that are the same computation as in InVA's dense run."""
    work.mkdir(parents=True, exist_ok=True)
    for suffix in {"joint": [], "va": [".ckpt"], "inva": [".ckpt", ".second.ckpt"]}[preset.method]:
        shared, own = work / f"inva-{preset.schedule.seed}{suffix}", work / f"{name}{suffix}"
        if shared.exists() and not own.exists():
            shutil.copy(shared, own)
    started = time.process_time()
    result = train_crowd(data, work / f"{name}.onnx", preset, device="cpu")
    groups, spent = list(map(dict, result.groups)), time.process_time() - started
    print(f"{name}: {spent:.0f} CPU s, gain {result.fitted.network.gain:.2f}, groups {groups}", flush=True)
    return result


def dense_counts(data: Path, work: Path, method: str, seed: int) -> Array:
    saved = work / f"{method}-{seed}.npy"
    if not saved.exists():
        preset = preset_named("edge", seed=seed, method=method, sparse_share=0)
        with CrowdCounter(trained(data, work, saved.stem, preset).graph) as counter:
            np.save(saved, [counter(scene.path).count for scene in labelled_scenes(data, "test")])
    return np.load(saved)


def mean_of(values: Array) -> str:
    """[seeds, pictures], with Welch's 95% interval for the spread of both."""
    counts = np.array(values.shape)
    variances = np.array([values.mean(1).var(ddof=1), values.mean(0).var(ddof=1)]) / counts
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    low, high = stats.t.interval(0.95, freedom, values.mean(), np.sqrt(variances.sum()))
    return f"{values.mean():.1f} ({low:.1f} to {high:.1f})"


@app.command()
def engine(data: Data, work: Work = WORK) -> None:
    """Test MAE of the default run: before it is pruned, in torch's float32, and as WORK/crowd.edgekit."""
    scenes, dense = labelled_scenes(data, "test"), dense_counts(data, work, "inva", 0)
    result, bundle = trained(data, work, "crowd", preset_named("edge")), work / "crowd.edgekit"
    if not bundle.exists():
        started = time.process_time()
        report = edgekit.export_model(result.graph, bundle, calib=data, sparse24=True, target="cpu")
        print(f"Export: {time.process_time() - started:.0f} CPU s; the gate's drop is {report.accuracy.drop}")

    @torch.no_grad()
    def in_torch(inputs: dict[str, Array]) -> dict[str, Array]:
        return {"density": result.fitted.network(torch.from_numpy(inputs["image"])).numpy()}

    with CrowdCounter(bundle) as counter:
        manifest, ours = counter.engine.manifest, [counter(scene.path).count for scene in scenes]
        precisions = ", ".join(sorted({layer.precision for layer in manifest.layers}))
        print(f"{manifest.sparse_share:.0%} 2:4, {precisions}, on {counter.engine.backend}")
    torchs = [find_crowd(in_torch, read_image(scene.path), *crowd_input(manifest)).count for scene in scenes]
    for domain, judged in Counts.of(scenes, ours).by_domain().items():
        print(f"{domain}: the engine's MAE is {judged.estimates()['mae']}")
        for title, found in {"torch": torchs, "before pruning": dense}.items():
            source, parts = Counts.of(scenes, found).by_domain()[domain], subsets(len(judged.truth))
            rise = [100 * (judged.select(at).mae() / source.select(at).mae() - 1) for at in parts]
            print(f"  {title}: {source.mae():.2f}; the engine's is higher by {with_interval(rise)} %")


@app.command()
def speed(bundle: Path, threads: int = 2, seconds: float = 1.0) -> None:
    """`CrowdCounter` from a BGR frame to its count, beside the float model in ONNX Runtime."""
    print(f"{describe()}, {threads} thread(s); p50 in ms")
    source = bundle.with_suffix(".onnx")
    with edgekit.load(bundle, "cpu", threads) as ours, edgekit.load(source, "onnxruntime", threads) as peer:
        for height, width, least_scale in FRAMES:
            frame = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
            count = partial(CrowdCounter(ours, least_scale=least_scale), frame)
            calls = {"count": count, "heat map": partial(count().heat_map, frame)}
            if (height, width, least_scale) == FRAMES[0]:
                calls["engine alone"] = partial(ours, ours.preprocess(frame))
                calls["float in ONNX Runtime"] = partial(CrowdCounter(peer), frame)
            times = (f"{name} {at.p50_ms:.1f}" for name, at in time_calls(calls, seconds=seconds).items())
            print(f"{width}x{height}, least scale {least_scale}: {', '.join(times)}")


if __name__ == "__main__":
    app()
