"""`edgekit train NAME`: one subcommand for each model that edgekit can train."""

import typer

from edgekit.cli.train_classifier import classifier
from edgekit.cli.train_control import control
from edgekit.cli.train_crowd import crowd
from edgekit.cli.train_diagnosis import diagnosis
from edgekit.cli.train_fusion import fusion
from edgekit.cli.train_scenes import add_scene_commands

train = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Train a model on your own data.")
train.command()(classifier)
train.command()(control)
train.command()(crowd)
train.command()(diagnosis)
train.command()(fusion)
add_scene_commands(train)
