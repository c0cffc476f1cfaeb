"""The loss that export estimated for each bundle, beside the loss that it shows on other data."""

from pathlib import Path
from typing import Annotated

import typer

import edgekit
from benchmarks import peers
from benchmarks.accuracy import accuracies, as_runner, kept_outputs, outputs_on
from benchmarks.reference import WORK, float_model, outputs_path
from edgekit.bundle import open_bundle
from edgekit.data import open_dataset


def main(
    model: Annotated[str, typer.Argument(help="The source model, as given to `edgekit export`.")],
    bundles: Annotated[list[Path], typer.Argument(help="Bundles that were exported from it.")],
    val: Annotated[Path, typer.Option(help="Data that export did not see.")],
    calib: Annotated[Path | None, typer.Option(help="To share files with benchmarks.compare.")] = None,
    work: Annotated[Path, typer.Option(help="Where the float model and its outputs are kept.")] = WORK,
) -> None:
    manifest = open_bundle(bundles[0]).manifest
    data = open_dataset(val, manifest.inputs, manifest.preprocessing)
    source = peers.float_peers(float_model(model, manifest, work, calib))[0]
    run = source.open(source.path, data[0].inputs, 1)
    expected = kept_outputs(outputs_path(source.path, source.name, val), data, run)
    for path in bundles:
        with edgekit.load(path) as engine:
            scores = accuracies({"float": expected, "bundle": outputs_on(data, as_runner(engine))}, data)
        share, judged = engine.manifest.sparse_share, engine.manifest.accuracy
        print(f"{path.name}: {share:.1%} 2:4, estimated loss {judged and judged.drop}")
        print(f"  float {scores['float']}; on {engine.backend} {scores['bundle']}")


if __name__ == "__main__":
    typer.run(main)
