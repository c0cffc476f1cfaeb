"""`edgekit train diagnosis`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import JsonOption
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, StepsOption, needing, print_trained


def diagnosis(
    data: Annotated[
        Path, typer.Option(metavar="CASES.json", help='A list of cases, by itself or under "train".')
    ],
    output: OutputOption = Path("diagnosis.edgekit"),
    preset: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="edge or reference; or an ablation: edge-no-shuffle, edge-no-synchronous, edge-no-repeats.",
        ),
    ] = "edge",
    steps: StepsOption = None,
    slots: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=512,
            metavar="COUNT",
            help="The findings that a dialogue can hold. By default, the longest case fits.",
        ),
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train Diaformer, a research benchmark that asks about symptoms. Run it again to resume."""
    with needing("torch"):
        from edgekit.models.diagnosis.training import train_diagnosis
    from edgekit.tasks.diagnosis.task import TITLES
    from edgekit.tasks.task import Report

    trained = train_diagnosis(
        data, output, preset=preset, steps=steps, slots=slots, seed=seed, device=device, progress=True
    )
    report, outcome = Report.of(trained.scores, TITLES, trained.held_out), trained.outcome
    rows = [("Held-out cases", f"{trained.held_out}, which chose step {outcome.kept_step}")]
    rows += [(TITLES[key], str(score)) for key, score in trained.scores.items()]
    print_trained(trained, as_json, {"held_out": report.fields, "accuracy_by_step": outcome.scores}, rows)
