"""`edgekit export`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edgekit.cli.options import JsonOption


def _number(text: str) -> float:
    """A decimal or a fraction, such as 1/255."""
    try:
        dividend, _, divisor = text.partition("/")
        return float(dividend) / float(divisor or 1)
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(f"{text!r} is not a number such as 0.5 or 1/255") from None


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(_number, text.split(",")))


def _size(text: str) -> dict[str, int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise typer.BadParameter(f"{text!r} is not a size such as 224 or 240x320")
    return {"height": int(sides[0]), "width": int(sides[-1])}


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file, or timm:NAME.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.edgekit", help="By default, the model's name, here."),
    ] = None,
    sparse24: Annotated[bool, typer.Option("--sparse24", help="Prune to the 2:4 pattern.")] = False,
    calib: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Typical inputs: a folder of images, .npy or .npz.")
    ] = None,
    val: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Samples to judge accuracy on. By default, part of --calib."),
    ] = None,
    precision: Annotated[
        Literal["int8", "fp16", "fp32"] | None,
        typer.Option(help="By default int8 with --calib; without it fp32, or fp16 with --sparse24."),
    ] = None,
    target: Annotated[
        Literal["any", "orin", "cpu"], typer.Option(help="What to prune for. Any bundle runs anywhere.")
    ] = "any",
    max_drop: Annotated[
        float, typer.Option(min=0, metavar="POINTS", help="The top-1 accuracy that may be lost.")
    ] = 2.0,
    max_error: Annotated[
        float, typer.Option(min=0, metavar="FRACTION", help="The relative error allowed in other outputs.")
    ] = 0.1,
    min_sparse: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Fail if fewer multiply-adds would be 2:4.")
    ] = 0.0,
    size: Annotated[
        Any, typer.Option(parser=_size, metavar="HxW", help="Pictures: by default, the input's own size.")
    ] = None,
    fit: Annotated[
        Literal["crop", "stretch", "letterbox"] | None,
        typer.Option(help="Pictures: how they reach the size."),
    ] = None,
    crop_fraction: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Pictures: how much of the short side a crop keeps.")
    ] = None,
    interpolation: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos"] | None,
        typer.Option(help="Pictures: the filter."),
    ] = None,
    color: Annotated[
        Literal["rgb", "bgr", "gray"] | None, typer.Option(help="Pictures: the model's channels.")
    ] = None,
    layout: Annotated[
        Literal["nchw", "nhwc"] | None,
        typer.Option(help="Pictures: by default, read from the input's shape."),
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option(parser=_number, metavar="NUMBER", help="Pictures: multiplies pixels, such as 1/255."),
    ] = None,
    mean: Annotated[
        Any, typer.Option(parser=_numbers, metavar="A[,B,C]", help="Pictures: subtracted after scaling.")
    ] = None,
    std: Annotated[
        Any, typer.Option(parser=_numbers, metavar="A[,B,C]", help="Pictures: divides last.")
    ] = None,
    build: Annotated[
        bool, typer.Option("--build/--no-build", help="Where TensorRT works, go on to build the engine.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Prune and quantise a model, within an accuracy budget."""
    steps = {
        "fit": fit,
        "crop_fraction": crop_fraction,
        "interpolation": interpolation,
        "color": color,
        "layout": layout,
        "scale": scale,
        "mean": mean,
        "std": std,
        **(size or {}),
    }
    from edgekit import export_model
    from edgekit.cli.export_summary import print_summary

    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        report = export_model(
            model,
            output or _default_output(model),
            calib=calib,
            val=val,
            sparse24=sparse24,
            precision=precision,
            target=target,
            max_drop=max_drop,
            max_error=max_error,
            min_sparse=min_sparse,
            preprocessing={name: value for name, value in steps.items() if value is not None} or None,
            progress=True,
        )
    print_summary(report, as_json, build=build)


def _default_output(model: str) -> Path:
    name = Path(model.rpartition(":")[2]).name.removesuffix(".onnx")
    return Path(f"{name}.edgekit")
