"""`edgekit train classifier`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from edgekit.cli.options import (
    ColorOption,
    FitOption,
    JsonOption,
    MeanOption,
    ScaleOption,
    SizeOption,
    StdOption,
)
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, needing, print_trained


def classifier(
    data: Annotated[
        list[Path],
        typer.Option(
            metavar="PATH", help="A folder for each class, or an .npz file with labels. May be repeated."
        ),
    ],
    output: OutputOption = Path("classifier.edgekit"),
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="timm:NAME, file.py:factory, or resnet8 to resnet110 for small pictures."
        ),
    ] = "resnet20",
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A state dict to start from.")] = None,
    method: Annotated[
        Literal["fixed", "srste", "fst", "dense"] | None,
        typer.Option(help="By default fixed for a pretrained model, and otherwise srste."),
    ] = None,
    val: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Data to report accuracy on. By default, a tenth of --data."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="COUNT", help="By default 30 passes, or 15 if pretrained.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=2, metavar="COUNT", help="For each process.")] = 64,
    learning_rate: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="By default SGD's 0.2, or AdamW's 0.0003 if pretrained."),
    ] = None,
    keep_dense: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="A name, or a pattern with *. May be repeated.")
    ] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Pair the masks, for the cpu backend.")] = False,
    qat: Annotated[bool, typer.Option("--qat", help="Round to INT8 while training.")] = False,
    distil: Annotated[
        bool, typer.Option(help="Learn from the dense model too, if it knows the classes.")
    ] = True,
    flip: Annotated[bool, typer.Option(help="Mirror half the pictures.")] = True,
    classes: Annotated[
        int | None, typer.Option(min=2, metavar="COUNT", help="If the data lacks the model's last classes.")
    ] = None,
    size: SizeOption = None,
    fit: FitOption = None,
    color: ColorOption = None,
    scale: ScaleOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train or fine-tune a 2:4 classifier. Run the same command again to resume."""
    with needing("torch"):
        from edgekit.models.classifier.recipe import Recipe
        from edgekit.models.classifier.training import train_classifier

    recipe = Recipe(
        method=method,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        keep_dense=tuple(keep_dense or ()),
        paired=paired,
        quantise=qat,
        distil=distil,
        flip=flip,
        seed=seed,
    )
    given = {"fit": fit, "color": color, "scale": scale, "mean": mean, "std": std, **(size or {})}
    with redirect_stdout(sys.stderr):  # The user's model may print, and standard output is for the result.
        trained = train_classifier(
            data,
            output,
            recipe,
            model=model,
            weights=weights,
            classes=classes,
            val=val,
            preprocessing={name: value for name, value in given.items() if value is not None},
            device=device,
            progress=True,
        )
    sparse, dense, report = trained.conversion.sparse, trained.conversion.dense, trained.report
    top1 = {
        "before": trained.top1_before and trained.top1_before.value,
        "trained": trained.top1.value,
        "bundle": report and report.accuracy and report.accuracy.bundle_score,
    }
    fields = {
        "weights": str(trained.weights),
        "held_out": trained.held_out,
        "top1": top1,
        "top1_by_step": trained.outcome.scores,
        "sparse_layers": sparse,
        "dense_layers": dense,
        "sparse_share": report and report.sparse_share,
    }
    figures = ", ".join(f"{stage} {value:.1f}%" for stage, value in top1.items() if value is not None)
    interval = f"95% interval {trained.top1.low:.1f} to {trained.top1.high:.1f} when trained"
    rows = [
        (f"Top-1 on {trained.held_out} held out", f"{figures} ({interval})"),
        ("2:4 layers", f"{len(sparse)} of {len(sparse) + len(dense)}"),
        ("Weights", str(trained.weights)),
    ]
    print_trained(trained, as_json, fields, rows)
