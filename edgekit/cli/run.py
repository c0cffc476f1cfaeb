"""`edgekit run`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import BackendOption, BundleArgument, JsonOption, ThreadsOption, backend_choice
from edgekit.cli.output import counted, print_json, print_line
from edgekit.errors import DataError


def run(
    bundle: BundleArgument,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="Images, folders of them, .npy or .npz files. For several inputs, an .npz or an .npy each.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs, by name.")
    ] = None,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model on images or arrays."""
    if output and output.suffix.lower() != ".npz":
        raise typer.BadParameter("the name must end in .npz", param_hint="--output")
    if output and output.resolve() in map(Path.resolve, inputs):
        raise typer.BadParameter(f"{output} would overwrite an input", param_hint="--output")
    if output and not output.parent.is_dir():  # Now, and not after the whole run.
        raise DataError(f"cannot write {output}: its folder does not exist")

    from edgekit.cli.results import joined, result_fields, result_text, run_sample
    from edgekit.data import open_inputs, save_arrays
    from edgekit.progress import ProgressDisplay
    from edgekit.runtime import load

    with load(bundle, backend_choice(backend), threads) as engine:
        datasets = open_inputs(inputs, engine.inputs, engine.manifest.preprocessing)
        count = sum(map(len, datasets))
        results = ((sample.source, run_sample(engine, sample)) for data in datasets for sample in data)
        if output:
            with ProgressDisplay() as progress:
                arrays = joined(progress.track("Running", results, count))
            save_arrays(output, arrays)
            if as_json:
                shapes = {name: array.shape for name, array in arrays.items()}
                print_json({"backend": engine.backend, "calls": count, "path": str(output), "shapes": shapes})
            else:
                print_line(f"Wrote {output}: the outputs of {counted(count, 'call')} on {engine.backend}")
        elif as_json:
            fields = [result_fields(engine, source, outputs) for source, outputs in results]
            print_json({"backend": engine.backend, "calls": count, "results": fields})
        else:
            for source, outputs in results:
                print_line(f"{source}: {result_text(engine, source, outputs)}")
