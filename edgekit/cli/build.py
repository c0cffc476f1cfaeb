"""`edgekit build`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edgekit.cli.options import BundleArgument, JsonOption


def _axis(text: str) -> tuple[str, int | tuple[int, ...]]:
    name, _, given = text.rpartition("=")
    sizes = [int(size) if size.isdecimal() else 0 for size in given.split(":")]
    if not name or len(sizes) not in (1, 3) or 0 in sizes or sizes != sorted(sizes):
        raise typer.BadParameter(f"{text!r} is not a range such as batch=16 or height=240:480:1080")
    return name, sizes[0] if len(sizes) == 1 else tuple(sizes)


def build(
    bundle: BundleArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.engine", help="Also write the plain TensorRT plan."),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also build without sparse kernels, and time both.")
    ] = False,
    axis: Annotated[
        list[Any] | None,
        typer.Option(
            parser=_axis,
            metavar="NAME=SIZES",
            help="A dynamic axis: GREATEST or LEAST:USUAL:GREATEST. May be repeated.",
        ),
    ] = None,
    workspace: Annotated[
        int | None,
        typer.Option(min=1, metavar="MB", help="Scratch memory for one layer. By default, 1/4 of the GPU's."),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="By default $EDGEKIT_CACHE_DIR, or the user's cache."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Build even if a good plan is cached.")] = False,
    log: Annotated[Path | None, typer.Option(metavar="OUT.log", help="Write TensorRT's whole log.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Build for this device, and show which layers run sparse."""
    for path, option in ((output, "--output"), (log, "--log")):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise typer.BadParameter(f"{path} is a folder, or its folder is missing", param_hint=option)
        if path and path.resolve() == bundle.resolve():
            raise typer.BadParameter(f"{path} would overwrite the model", param_hint=option)

    from edgekit.cli.building import BuildRequest, build_here
    from edgekit.runtime.tensorrt.options import TensorRTOptions

    options = TensorRTOptions(axes=dict(axis or ()), workspace_mb=workspace)
    build_here(BuildRequest(bundle, options, output, log, cache_dir, compare, force)).print(as_json)
