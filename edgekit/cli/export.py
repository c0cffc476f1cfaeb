"""`edgekit export`."""

import sys
from contextlib import redirect_stdout, suppress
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


def _shapes(texts: list[str]) -> list[tuple[int, ...]] | dict[str, tuple[int, ...]]:
    names = [text.rpartition("=")[0] for text in texts]
    sizes = [text.rpartition("=")[2].lower().split("x") for text in texts]
    if any(names) != all(names or [""]) or not all(
        size.isdecimal() and int(size) for s in sizes for size in s
    ):
        raise typer.BadParameter("give 1x3x224x224, or NAME=1x3x224x224 each time", param_hint="--shape")
    shapes = [tuple(map(int, shape)) for shape in sizes]
    return dict(zip(names, shapes, strict=True)) if any(names) else shapes


def _feeds(texts: list[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise typer.BadParameter("give INPUT=OUTPUT, such as h_in=h_out", param_hint="--state")
    return dict(text.split("=", 1) for text in texts)


def _points(text: str) -> float | None:
    if text == "none":
        return None
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise typer.BadParameter("give a number of points, such as 2, or none")


def export(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="An .onnx or .pt2 file, timm:NAME, hf:NAME, file.py:factory, or a torch file.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.edgekit", help="By default, the model's name, here."),
    ] = None,
    sparse24: Annotated[bool, typer.Option("--sparse24", help="Prune to the 2:4 pattern.")] = False,
    spiking: Annotated[
        int | None,
        typer.Option(
            min=2, max=16, metavar="STEPS", help="Convert to spike trains of this many steps. Needs --calib."
        ),
    ] = None,
    hybrid: Annotated[
        bool, typer.Option("--hybrid", help="With --spiking, let operators and layers stay on real values.")
    ] = False,
    calib: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Typical inputs: images, a video, .npy or .npz.")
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
        float | None,
        typer.Option(
            parser=_points,
            metavar="POINTS",
            help="The top-1, mAP or --metric that may be lost. With none, --max-error judges every output.",
        ),
    ] = 2.0,
    max_error: Annotated[
        float, typer.Option(min=0, metavar="FRACTION", help="The relative error allowed in other outputs.")
    ] = 0.1,
    min_sparse: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Fail if fewer multiply-adds would be 2:4.")
    ] = 0.0,
    recover: Annotated[
        float,
        typer.Option(min=0, metavar="MINUTES", help="Then train on --calib, without labels. Needs torch."),
    ] = 0.0,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A state dict for file.py:factory or timm:NAME.")
    ] = None,
    trust_pickle: Annotated[
        bool, typer.Option("--trust-pickle", help="Open a TorchScript or pickled module, which can run code.")
    ] = False,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]1x3x224x224", help="Fix an input's free axes. Repeat for each input."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Your own score, held to --max-drop.")
    ] = None,
    detector: Annotated[
        Literal["yolo", "yolov5", "end2end", "ssd", "detr", "rtdetr"] | None,
        typer.Option(metavar="FORMAT", help="How boxes come: yolo, yolov5, end2end, ssd, detr or rtdetr."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=OUTPUT", help="Recurrent state: the output that feeds an input."),
    ] = None,
    uint8_input: Annotated[
        bool,
        typer.Option("--uint8-input", help="Pictures: the engine takes BGR frames and scales them itself."),
    ] = False,
    size: SizeOption = None,
    fit: FitOption = None,
    crop_fraction: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Pictures: how much of the short side a crop keeps.")
    ] = None,
    interpolation: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos"] | None,
        typer.Option(help="Pictures: the filter."),
    ] = None,
    color: ColorOption = None,
    layout: Annotated[
        Literal["nchw", "nhwc"] | None,
        typer.Option(help="Pictures: by default, read from the input's shape."),
    ] = None,
    scale: ScaleOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    build: Annotated[
        bool, typer.Option("--build/--no-build", help="Where TensorRT works, go on to build the engine.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Prune, quantise or spike a model, within an accuracy budget."""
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
    shapes, feeds = _shapes(shape or []), _feeds(state or [])
    from edgekit import export_model
    from edgekit.cli.export_summary import print_summary

    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        report = export_model(
            model,
            output or _default_output(model),
            calib=calib,
            val=val,
            sparse24=sparse24,
            spiking=spiking,
            hybrid=hybrid,
            precision=precision,
            target=target,
            max_drop=max_drop,
            max_error=max_error,
            min_sparse=min_sparse,
            recover=recover,
            preprocessing={name: value for name, value in steps.items() if value is not None} or None,
            weights=weights,
            trust_pickle=trust_pickle,
            shapes=shapes,
            metric=metric,
            detector=detector,
            state=feeds or None,
            uint8_input=uint8_input,
            progress=True,
        )
    print_summary(report, as_json, build=build)


def _default_output(model: str) -> Path:
    last = Path(model.rpartition(":")[2])
    name = last.name if model.startswith(("timm:", "hf:")) else last.stem
    return Path(f"{name}.edgekit")
