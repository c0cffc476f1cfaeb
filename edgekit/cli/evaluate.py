"""`edgekit eval`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import BackendOption, BundleArgument, JsonOption, ThreadsOption, backend_choice
from edgekit.cli.output import print_json, print_table


def evaluate(
    bundle: BundleArgument,
    data: Annotated[
        Path,
        typer.Argument(metavar="DATA", help="Images in a folder for each class, or a labelled .npz."),
    ],
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a classifier's accuracy on labelled data."""
    from edgekit.data import open_dataset
    from edgekit.progress import ProgressDisplay
    from edgekit.runtime import load
    from edgekit.tasks import classification

    with load(bundle, backend_choice(backend), threads) as engine, ProgressDisplay() as progress:
        manifest, class_count = engine.manifest, classification.class_count(engine)
        samples = open_dataset(data, manifest.inputs, manifest.preprocessing, manifest.class_names)
        labels = samples.labels(class_count)
        scores = classification.evaluate(engine, progress.track("Evaluating", samples, len(samples)), labels)

    if as_json:
        print_json(
            {
                "backend": engine.backend,
                "samples": scores.samples,
                "top1": scores.top1.value,
                "top1_interval": [scores.top1.low, scores.top1.high],
                "top5": scores.top5.value,
                "top5_interval": [scores.top5.low, scores.top5.high],
            }
        )
    else:
        print_table(
            [
                ("Top-1, %", str(scores.top1)),
                ("Top-5, %", str(scores.top5)),
                ("Samples", str(scores.samples)),
                ("Backend", engine.backend),
            ]
        )
