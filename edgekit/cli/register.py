"""`edgekit register`."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

import edgekit
from edgekit.cli.fuse import NIR_HELP, RgbOption
from edgekit.cli.options import JsonOption
from edgekit.cli.output import counted, print_json, print_line

_GOOD_COVERAGE = 0.7


def register(
    rgb: RgbOption,
    nir: Annotated[str, typer.Option(metavar="SOURCE", help=NIR_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RIG.json", help="Where to save it.")],
    pairs: Annotated[int, typer.Option(min=1, max=64, metavar="COUNT", help="The most pairs to use.")] = 8,
    every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Between the pairs of a camera or a recording.")
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Align a colour and a near-infrared camera, from a few well-lit views."""
    if output.suffix.lower() != ".json":
        raise typer.BadParameter("the name must end in .json", param_hint="--output")
    samples = edgekit.streaming.sample_pairs(rgb, nir, every)

    from edgekit.progress import ProgressDisplay
    from edgekit.streaming.sinks.base import require_writable

    require_writable(output)
    with ProgressDisplay() as progress:
        with closing(samples):
            pictures = list(progress.track("Taking pairs", islice(samples, pairs), pairs))
        with progress.stage("Matching"):
            registration = edgekit.streaming.register(pictures)
    registration.save(output)
    if as_json:
        print_json({"path": str(output), **registration.model_dump(mode="json")})
    elif quality := registration.quality:
        used = counted(quality.pairs - len(quality.left_out), "pair")
        print_line(f"Wrote {output}: {quality.points:,} points from {used} fit to {quality.error_px:.2f} px")
        if quality.left_out:
            numbers = ", ".join(str(index + 1) for index in quality.left_out)
            print_line(f"Left out, as too little in them agreed: pair {numbers} of {quality.pairs}")
        if quality.coverage < _GOOD_COVERAGE:
            print_line(
                f"The points cover only {quality.coverage:.0%} of the frame; add views with detail elsewhere"
            )
