"""The file that a run resumes from. It is read without running code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from edgekit.errors import EdgekitError
from edgekit.files import write_atomically


def save_checkpoint(path: Path, settings: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    try:
        with write_atomically(path) as file:
            torch.save({"settings": dict(settings), **state}, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
        raise EdgekitError(f"cannot write the checkpoint {path}: {error}") from error


def load_checkpoint(path: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses one that was made with other settings."""
    cure = "delete it to start afresh, or choose another output"
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        stored = state["settings"]
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, LookupError, TypeError) as error:
        raise EdgekitError(f"{path} is not a readable checkpoint; {cure}") from error
    changes = [
        f"{name} was {stored.get(name)} and is now {value}"
        for name, value in settings.items()
        if stored.get(name) != value
    ]
    if changes:
        raise EdgekitError(f"{path} belongs to another run ({'; '.join(changes)}); {cure}")
    return state
