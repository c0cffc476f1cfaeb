"""`edgekit train reldn`, `rtpb`, `hlnet` and `sparse-rcnn`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgekit.cli.options import JsonOption, SizeOption
from edgekit.cli.training import DeviceOption, OutputOption, SeedOption, StepsOption, needing, print_trained

if TYPE_CHECKING:
    from edgekit.models.scenes.recipe import Model


def add_scene_commands(train: typer.Typer) -> None:
    models: list[tuple[Model, str, str]] = [
        ("reldn", "RelDN", "contrastive"),
        ("rtpb", "RTPB's Dual-Transformer", ""),
        ("hlnet", "HL-Net", "filter, propagation or signs"),
        ("sparse-rcnn", "Structured Sparse R-CNN", "siamese, focusing, adjustment or seeding"),
    ]
    for model, title, parts in models:
        summary = f"Train scene graphs with {title}. Run the same command again to resume."
        train.command(model, help=summary)(_command(model, parts))


def _command(model: "Model", parts: str) -> Callable[..., None]:
    def command(
        data: Annotated[
            Path, typer.Option(metavar="PATH", help="A .json file of scenes, or a folder that has one.")
        ],
        output: OutputOption = Path(f"{model}.edgekit"),
        preset: Annotated[
            Literal["edge", "reference"], typer.Option(help="The sizes and schedule.")
        ] = "edge",
        detector: Annotated[
            Path | None,
            typer.Option(metavar="FILE", help="Take the detector from an earlier model's NAME.safetensors."),
        ] = None,
        bias: Annotated[
            Literal["cb", "vb", "pb", "eb", "none"] | None,
            typer.Option(help="The resistance bias. By default cb.", hidden=model != "rtpb"),
        ] = None,
        without: Annotated[
            list[str] | None,
            typer.Option(metavar="PART", help=f"{parts}. May be repeated.", hidden=not parts),
        ] = None,
        val: Annotated[
            Path | None,
            typer.Option(
                metavar="FILE", help="Scenes that choose the checkpoint. By default, a sixth of --data."
            ),
        ] = None,
        backbone: Annotated[
            str | None, typer.Option(metavar="NAME", help="A timm model. By default, the preset's.")
        ] = None,
        size: SizeOption = None,
        objects: Annotated[
            int | None, typer.Option(metavar="COUNT", help="The most in a scene. By default, the preset's.")
        ] = None,
        steps: StepsOption = None,
        detector_steps: StepsOption = None,
        seed: SeedOption = 0,
        device: DeviceOption = "auto",
        as_json: JsonOption = False,
    ) -> None:
        if bias and model != "rtpb":
            raise typer.BadParameter("only rtpb has a resistance bias", param_hint="--bias")
        if detector and detector_steps:
            raise typer.BadParameter("a --detector is used as it is", param_hint="--detector-steps")
        with needing("torch"):
            from edgekit.models.scenes.recipe import Recipe
            from edgekit.models.scenes.training import train_scenes
        from edgekit.tasks.scenes.task import recall_report

        recipe = Recipe(
            model,
            preset,
            bias=bias or "cb",
            without=tuple(sorted(set(without or ()))),
            backbone=backbone,
            size=size and (size["height"], size["width"]),
            objects=objects,
            steps=steps,
            detector_steps=detector_steps,
            seed=seed,
        )
        trained = train_scenes(data, output, recipe, val=val, detector=detector, device=device, progress=True)
        report, map50 = recall_report(trained.scores, trained.held_out), trained.detector_map50
        rows = [] if map50 is None else [("Held out: detector's mAP50, %", f"{map50:.1f}")]
        rows += [(f"Held out: {title}", value) for title, value in report.rows]
        fields = {"weights": str(trained.weights), "detector_map50": map50, "held_out": report.fields}
        print_trained(trained, as_json, fields, [*rows, ("Weights", str(trained.weights))])

    return command
