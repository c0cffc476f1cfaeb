"""Arguments and options that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer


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


def _threads(count: int | None) -> int | None:
    from edgekit.runtime.loading import MAX_THREADS

    if count and count > MAX_THREADS:
        raise typer.BadParameter(f"{count} is more than {MAX_THREADS}")
    return count


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("expected a number above 0")
    return value


def positive_option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, callback=_positive)


BundleArgument: TypeAlias = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="An .edgekit bundle, or a plain .onnx file.")
]
BackendOption: TypeAlias = Annotated[
    str,
    typer.Option(metavar="NAME", help="auto, tensorrt, cpu, onnxruntime or cuda; or several, with commas."),
]
ThreadsOption: TypeAlias = Annotated[
    int | None,
    typer.Option(
        min=1, callback=_threads, metavar="COUNT", help="By default, the cores open to the process."
    ),
]
JsonOption: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SensorOption: TypeAlias = Annotated[
    Literal["auto", "ina3221", "nvml", "rapl", "none"],
    typer.Option(metavar="NAME", help="For power: auto, ina3221, nvml, rapl or none."),
]
HostRootOption: TypeAlias = Annotated[
    Path, typer.Option(metavar="FOLDER", help="In a container, where the host's / is mounted.")
]
SetOption: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An option of the model's own task. May be repeated."),
]

SizeOption: TypeAlias = Annotated[
    Any, typer.Option(parser=_size, metavar="HxW", help="Pictures: by default, the input's own size.")
]
FitOption: TypeAlias = Annotated[
    Literal["crop", "stretch", "letterbox"] | None, typer.Option(help="Pictures: how they reach the size.")
]
ColorOption: TypeAlias = Annotated[
    Literal["rgb", "bgr", "gray"] | None, typer.Option(help="Pictures: the model's channels.")
]
ScaleOption: TypeAlias = Annotated[
    float | None,
    typer.Option(parser=_number, metavar="NUMBER", help="Pictures: multiplies pixels, such as 1/255."),
]
MeanOption: TypeAlias = Annotated[
    Any, typer.Option(parser=_numbers, metavar="A[,B,C]", help="Pictures: subtracted after scaling.")
]
StdOption: TypeAlias = Annotated[
    Any, typer.Option(parser=_numbers, metavar="A[,B,C]", help="Pictures: divides last.")
]


def task_options(given: list[str] | None) -> dict[str, str]:
    for text in given or ():
        if "=" not in text:
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE", param_hint="--set")
    return dict(text.split("=", 1) for text in given or ())


def backend_choice(option: str) -> str | list[str]:
    """What `load` takes."""
    from edgekit.runtime.backends import BACKENDS

    names = option.split(",")
    if option != "auto" and not set(names) <= set(BACKENDS):
        raise typer.BadParameter(
            f"{option!r} is not auto, or one or more of {', '.join(BACKENDS)}", param_hint="--backend"
        )
    return names if len(names) > 1 else option
