"""The `edgekit` command. A command imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from edgekit import __version__
from edgekit.cli.build import build
from edgekit.cli.doctor import doctor
from edgekit.cli.evaluate import evaluate
from edgekit.cli.export import export
from edgekit.cli.fuse import SOURCES, fuse
from edgekit.cli.inspect import inspect
from edgekit.cli.output import printable
from edgekit.cli.profile import ProfileCommand, profile
from edgekit.cli.register import register
from edgekit.cli.run import run
from edgekit.cli.train import train
from edgekit.errors import EdgekitError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(export)
app.command()(inspect)
app.command()(build)
app.command()(run)
app.command("eval")(evaluate)
app.command(cls=ProfileCommand)(profile)
app.command(epilog=SOURCES)(fuse)
app.command(epilog=SOURCES)(register)
app.add_typer(train, name="train")
app.command()(doctor)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"edgekit {__version__}")
        raise typer.Exit


@app.callback()
def _edgekit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Puts trained models on low-power and 2:4 sparse hardware."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 when it could not be done, and 2 for wrong usage."""
    try:
        app(arguments, prog_name="edgekit")
    except EdgekitError as error:
        message = "\n".join(map(printable, str(error).strip().split("\n")))
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
