"""`edgekit eval`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import BackendOption, BundleArgument, JsonOption, ThreadsOption, backend_choice
from edgekit.cli.output import print_json, print_table

TITLES = {"top1": "Top-1", "top5": "Top-5", "map50_95": "mAP50-95", "map50": "mAP50"}


def evaluate(
    bundle: BundleArgument,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="Images in class folders or with box labels, or a labelled .npz."
        ),
    ],
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a classifier's accuracy, or a detector's mAP, on labelled data."""
    from edgekit.data import open_dataset
    from edgekit.progress import ProgressDisplay
    from edgekit.runtime import load
    from edgekit.tasks import box_scores, classification

    with load(bundle, backend_choice(backend), threads) as engine, ProgressDisplay() as progress:
        manifest = engine.manifest
        class_count = None if manifest.box_format else classification.class_count(engine)
        dataset = open_dataset(data, manifest.inputs, manifest.preprocessing, manifest.class_names)
        samples = progress.track("Evaluating", dataset, len(dataset))
        if class_count is None:
            scores = dict(
                zip(("map50_95", "map50"), box_scores.evaluate(engine, dataset, samples), strict=True)
            )
        else:
            found = classification.evaluate(engine, samples, dataset.labels(class_count))
            scores = {"top1": found.top1, "top5": found.top5}

    if as_json:
        values = {key: score.value for key, score in scores.items()}
        intervals = {f"{key}_interval": [score.low, score.high] for key, score in scores.items()}
        print_json({"backend": engine.backend, "samples": len(dataset), **values, **intervals})
    else:
        rows = [(f"{TITLES[key]}, %", str(score)) for key, score in scores.items()]
        print_table([*rows, ("Samples", str(len(dataset))), ("Backend", engine.backend)])
