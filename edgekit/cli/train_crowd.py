"""`edgekit train crowd`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from edgekit.cli.options import JsonOption, SizeOption
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, StepsOption, needing, print_trained


def crowd(
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="Pictures with a point on each head, in a folder per domain.")
    ],
    output: OutputOption = Path("crowd.onnx"),
    preset: Annotated[str, typer.Option(metavar="NAME", help="edge or reference.")] = "edge",
    method: Annotated[
        Literal["inva", "va", "joint"],
        typer.Option(help="Attention on the domains that it finds, on the folders, or none."),
    ] = "inva",
    groups: Annotated[int, typer.Option(min=1, metavar="COUNT", help="The domains that InVA finds.")] = 3,
    subdomains: Annotated[int, typer.Option(min=1, metavar="COUNT", help="In each of those.")] = 3,
    dense: Annotated[bool, typer.Option("--dense", help="Leave out the last stage, which prunes.")] = False,
    size: SizeOption = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The backbone's, in place of a download.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, metavar="COUNT", help="For each process. By default, the preset's.")
    ] = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train a crowd counter, after DKPNet. Run the same command again to resume."""
    with needing("crowd"):
        from edgekit.models.crowd.presets import preset_named
        from edgekit.models.crowd.training import train_crowd

    chosen = preset_named(
        preset,
        steps,
        seed,
        method=method,
        groups=groups,
        subdomains=subdomains,
        size=size and (size["height"], size["width"]),
        batch_size=batch_size,
        sparse_share=0 if dense else None,
    )
    trained = train_crowd(data, output, chosen, weights=weights, device=device, progress=True)
    held_out = trained.fitted.held_out.by_domain()
    rows = [
        (f"Held-out MAE, {name}", f"{counts.mae():.1f}, for a mean count of {counts.truth.mean():.1f}")
        for name, counts in held_out.items()
    ]
    if method == "inva":
        rows += [
            (f"Group {number}", ", ".join(f"{count} from {name}" for name, count in group.items()))
            for number, group in enumerate(trained.groups, 1)
        ]
    fields = {"mae": {name: counts.mae() for name, counts in held_out.items()}, "groups": trained.groups}
    print_trained(trained, as_json, fields, rows)
