"""`edgekit train fusion`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import JsonOption
from edgekit.cli.output import print_json, print_table
from edgekit.errors import EdgekitError


def fusion(
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="Well-lit, registered pairs: DIR/rgb/NAME and DIR/nir/NAME.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", help="NAME.onnx, or NAME.edgekit for an INT8 bundle as well."
        ),
    ] = Path("fusion.edgekit"),
    preset: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="edge or reference; or a baseline: edge-no-nir, edge-concatenation."
        ),
    ] = "edge",
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="COUNT", help="By default, the preset's.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="NUMBER")] = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train RGB-NIR low-light fusion. Run the same command again to resume."""
    try:
        from edgekit.models.fusion.training import train_fusion
    except ImportError as error:
        raise EdgekitError(
            f"training needs {error.name}, which is missing; install edgekit with its [torch,video] extras"
        ) from error

    trained = train_fusion(data, output, preset=preset, steps=steps, seed=seed, device=device, progress=True)
    outcome, report = trained.outcome, trained.report
    score = outcome.scores[outcome.kept_step]
    if as_json:
        print_json(
            {
                "onnx": str(trained.graph),
                "bundle": report and str(report.path),
                "checkpoint": str(trained.checkpoint),
                "resumed_from": outcome.resumed_from,
                "kept_step": outcome.kept_step,
                "psnr": score,
                "psnr_by_step": outcome.scores,
                "notes": list(report.notes) if report else [],
            }
        )
        return
    rows = [("Resumed from step", str(outcome.resumed_from))] if outcome.resumed_from else []
    rows += [("Held-out PSNR at noise 4", f"{score:.2f} dB, at step {outcome.kept_step}")]
    rows += [("Checkpoint", str(trained.checkpoint)), ("Float model", str(trained.graph))]
    if report:
        rows += [("Bundle", str(report.path)), *(("Note", note) for note in report.notes)]
    print_table(rows)
