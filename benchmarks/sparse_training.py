"""Dense, SR-STE and Fully Sparse Training, from scratch and with equal budgets."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy import stats

from edgekit.arrays import Array
from edgekit.models.classifier.network import USUAL_STEPS, Network
from edgekit.models.classifier.recipe import Recipe, fit, hits
from edgekit.models.classifier.resnet import SmallResNet
from edgekit.models.classifier.samples import Listing, Samples
from edgekit.progress import ProgressDisplay

METHODS = {
    "dense": Recipe("dense"),
    "SR-STE": Recipe("srste"),
    "FST": Recipe("fst"),
    "FST without restoration": Recipe("fst", shift=0),
}
BLOCKS, WIDTH = (0, 1, 1), 32


def read(*paths: Path) -> Samples:
    return Samples.read(Listing.of(paths), USUAL_STEPS, ProgressDisplay(shown=False))


def loss_of(dense: Array, other: Array) -> str:
    """Each is [seeds, pictures]. The 95% t-intervals are for other pictures, and for other seeds."""
    lost = 100 * (dense.astype(float) - other)
    if len(lost) < 2:
        return f"{lost.mean():.1f}"
    reaches = [
        stats.t.ppf(0.975, len(means) - 1) * stats.sem(means) for means in (lost.mean(0), lost.mean(1))
    ]
    return f"{lost.mean():.1f} (±{reaches[0]:.1f} over pictures, ±{reaches[1]:.1f} over seeds)"


def main(
    data: Annotated[Path, typer.Argument(help="A folder with CIFAR-10 as train_*.npz and test.npz.")],
    steps: int = 1500,
    width: int = WIDTH,
    seeds: int = 3,
    device: str = "cpu",
    work: Annotated[Path, typer.Option(help="For the checkpoints, from which a run resumes.")] = Path(
        "build/sparse"
    ),
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    samples, test = read(*sorted(data.glob("train_*.npz"))), read(data / "test.npz")
    found: dict[str, list[Array]] = {name: [] for name in METHODS}
    for seed in range(seeds):
        for name, method in METHODS.items():
            torch.manual_seed(seed)
            network = Network(SmallResNet(10, BLOCKS, width), is_pretrained=False, knows_classes=False)
            recipe = replace(method, steps=steps, seed=seed, keep_dense=("linear",))
            fit(network, recipe, samples, checkpoint=work / f"{name}-{seed}.ckpt", device=device)
            found[name].append(hits(network.module, test))
            typer.echo(f"{name}, seed {seed}: {found[name][-1].mean():.1%}", err=True)
    print("| Method | Each seed | Mean | Points lost |\n|---|---|---|---|")
    for name, rows in found.items():
        each = ", ".join(f"{100 * row.mean():.1f}" for row in rows)
        lost = "" if name == "dense" else loss_of(np.array(found["dense"]), np.array(rows))
        print(f"| {name} | {each} | {100 * np.mean(rows):.1f} | {lost} |")


if __name__ == "__main__":
    typer.run(main)
