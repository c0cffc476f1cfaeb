"""`edgekit eval`."""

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
from edgekit.cli.output import print_json, print_table


def evaluate(
    bundle: BundleArgument,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="Images in class folders or with box labels, a labelled .npz, or the task's own data.",
        ),
    ],
    settings: SetOption = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Save the task's picture of the result.")
    ] = None,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a model by its task's own metric, such as accuracy or mAP."""
    options = task_options(settings)
    if draw and draw.suffix.lower() != ".png":
        raise typer.BadParameter("the name must end in .png", param_hint="--draw")

    from edgekit.cli.drawing import save_drawing
    from edgekit.progress import ProgressDisplay
    from edgekit.runtime import load
    from edgekit.tasks.registry import task_of

    with load(bundle, backend_choice(backend), threads) as engine, ProgressDisplay() as progress:
        report = task_of(engine.manifest).evaluate(engine, data, options, progress)
    if as_json:
        print_json({"backend": engine.backend, **report.fields})
    else:
        print_table([*report.rows, ("Backend", engine.backend)])
    if draw:  # Last, so that a picture that cannot be written does not lose the scores.
        save_drawing(draw, report.draw)
