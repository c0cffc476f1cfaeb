"""`edgekit train control`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import JsonOption
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, StepsOption, needing, print_trained


def control(
    data: Annotated[
        str, typer.Option(metavar="ID", help="A Gymnasium environment, such as InvertedDoublePendulum-v5.")
    ],
    output: OutputOption = Path("policy.edgekit"),
    preset: Annotated[str, typer.Option(metavar="NAME", help="edge or reference.")] = "edge",
    epsilon: Annotated[
        float | None,
        typer.Option(
            metavar="RADIUS", help="In standard deviations of the state: 0.005, or 0 for plain SAC."
        ),
    ] = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Train a robust control policy with SC-SAC. Run the same command again to resume."""
    with needing("torch,control"):
        from edgekit.models.control.recipe import recipe_named
        from edgekit.models.control.training import train_control

    trained = train_control(
        data, output, recipe_named(preset, steps, epsilon, seed), device=device, progress=True
    )
    scores, step = trained.outcome.scores, trained.outcome.kept_step
    print_trained(
        trained,
        as_json,
        {"return": scores[step], "return_by_step": scores},
        [("Nominal return", f"{scores[step]:.1f}, at step {step}")],
    )
