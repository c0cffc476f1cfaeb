"""`edgekit run`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import (
    BackendOption,
    BundleArgument,
    JsonOption,
    SetOption,
    ThreadsOption,
    backend_choice,
    task_options,
)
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
    settings: SetOption = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save the task's picture of each result.")
    ] = None,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model on images, arrays, or its task's own inputs."""
    if output and output.suffix.lower() != ".npz":
        raise typer.BadParameter("the name must end in .npz", param_hint="--output")
    if output and output.resolve() in map(Path.resolve, inputs):
        raise typer.BadParameter(f"{output} would overwrite an input", param_hint="--output")
    if output and not output.parent.is_dir():  # Now, and not after the whole run.
        raise DataError(f"cannot write {output}: its folder does not exist")

    options = task_options(settings)

    from edgekit.cli.results import drawn, joined, plain_results
    from edgekit.data import save_arrays
    from edgekit.progress import ProgressDisplay
    from edgekit.runtime import load
    from edgekit.tasks.registry import task_of

    with (
        load(bundle, backend_choice(backend), threads) as engine,
        ProgressDisplay(shown=bool(output)) as progress,
    ):
        results = task_of(engine.manifest).results(engine, inputs, options, progress)
        if results is None:
            results = plain_results(engine, inputs, options, progress, described=not output)
        if draw:
            results = drawn(results, draw)
        if not output and not as_json:
            for result in results:
                print_line(f"{result.source}: {result.text}")
            return
        if not output:
            fields = [{"source": result.source, **result.fields} for result in results]
            print_json({"backend": engine.backend, "calls": len(fields), "results": fields})
            return
        calls = [result.arrays for result in results]

    arrays = joined(calls)
    save_arrays(output, arrays)
    if as_json:
        shapes = {name: array.shape for name, array in arrays.items()}
        print_json({"backend": engine.backend, "calls": len(calls), "path": str(output), "shapes": shapes})
    else:
        print_line(f"Wrote {output}: the outputs of {counted(len(calls), 'call')} on {engine.backend}")
