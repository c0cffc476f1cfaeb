"""`edgekit train fusion`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import JsonOption
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, StepsOption, needing, print_trained


def fusion(
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="Well-lit, registered pairs: DIR/rgb/NAME and DIR/nir/NAME.")
    ],
    output: OutputOption = Path("fusion.edgekit"),
    preset: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="edge or reference; or a baseline: edge-no-nir, edge-concatenation."
        ),
    ] = "edge",
    steps: StepsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train RGB-NIR low-light fusion. Run the same command again to resume."""
    with needing("torch,video"):
        from edgekit.models.fusion.training import train_fusion

    trained = train_fusion(data, output, preset=preset, steps=steps, seed=seed, device=device, progress=True)
    scores, step = trained.outcome.scores, trained.outcome.kept_step
    print_trained(
        trained,
        as_json,
        {"psnr": scores[step], "psnr_by_step": scores},
        [("Held-out PSNR at noise 4", f"{scores[step]:.2f} dB, at step {step}")],
    )
