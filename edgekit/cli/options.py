"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, TypeAlias

import typer

BundleArgument: TypeAlias = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="An .edgekit bundle, or a plain .onnx file.")
]
BackendOption: TypeAlias = Annotated[
    str,
    typer.Option(metavar="NAME", help="auto, tensorrt, cpu or onnxruntime; or several, with commas."),
]
ThreadsOption: TypeAlias = Annotated[
    int | None, typer.Option(min=1, metavar="COUNT", help="By default, the cores open to the process.")
]
JsonOption: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def backend_choice(option: str) -> str | list[str]:
    """What `load` takes."""
    from edgekit.runtime.backends import BACKENDS

    names = option.split(",")
    if option != "auto" and not set(names) <= set(BACKENDS):
        raise typer.BadParameter(
            f"{option!r} is not auto, or one or more of {', '.join(BACKENDS)}", param_hint="--backend"
        )
    return names if len(names) > 1 else option
