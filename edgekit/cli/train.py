"""`edgekit train NAME`: one subcommand for each model that edgekit can train."""

import typer

train = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Train a model on your own data.")
