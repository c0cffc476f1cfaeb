"""The pretrained CIFAR-10 ResNet-20 with every eligible layer 2:4 and INT8: in one shot, and fine-tuned."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import edgekit
from benchmarks.sparse_training import read
from edgekit.models.classifier.network import open_network
from edgekit.models.classifier.recipe import Recipe, first_inputs, hits
from edgekit.models.classifier.training import train_classifier
from edgekit.tasks.classification import paired_drop, top_k_hits


def main(
    data: Annotated[
        Path, typer.Argument(help="A folder with train_*.npz, test.npz and resnet20.safetensors.")
    ],
    steps: int = 1200,
    work: Annotated[Path, typer.Option(help="For the bundles and the checkpoint.")] = Path("build/sparse"),
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    files, weights = sorted(data.glob("train_*.npz")), data / "resnet20.safetensors"
    module, test = open_network("resnet20", weights, 10, 3).module, read(data / "test.npz")
    dense, (inputs, labels) = hits(module, test), test.part(0, len(test))
    print("| Model | 2:4 layers | Top-1 | Points lost |\n|---|---|---|---|")
    print(f"| Dense | | {100 * dense.mean():.1f} | |")

    def print_row(name: str, bundle: Path) -> None:
        with edgekit.load(bundle) as engine:
            found = top_k_hits(np.concatenate([engine(x[None]) for x in inputs.numpy()]), labels.numpy())
        layers, drop = engine.manifest.layers, paired_drop(dense, found)
        count = sum(layer.sparsity != "dense" and layer.precision == "int8" for layer in layers)
        lost = f"{drop.value:.1f} ({drop.low:.1f} to {drop.high:.1f})"
        print(f"| {name} | {count} of {len(layers)} | {100 * found.mean():.1f} | {lost} |", flush=True)

    train_classifier(files, work / "tuned.edgekit", Recipe(steps=steps), weights=weights, progress=True)
    print_row("Fine-tuned", work / "tuned.edgekit")
    calib = first_inputs(read(*files))[0]
    edgekit.export_model(module, work / "one-shot.edgekit", calib=calib, sparse24=True, max_drop=100)
    print_row("One-shot export", work / "one-shot.edgekit")


if __name__ == "__main__":
    typer.run(main)
