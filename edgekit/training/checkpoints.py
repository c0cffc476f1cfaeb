"""The file that a run resumes from. It is read without running code."""

import hashlib
import pickle
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from edgekit.errors import EdgekitError
from edgekit.files import write_atomically

_CURE = "delete it to start afresh, or choose another output"


def save_checkpoint(path: Path, settings: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    try:
        with write_atomically(path) as file:
            torch.save({"settings": dict(settings), **state}, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
        raise EdgekitError(f"cannot write the checkpoint {path}: {error}") from error


def load_checkpoint(path: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses one that was made with other settings."""
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        stored = state["settings"]
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, LookupError, TypeError) as error:
        raise EdgekitError(f"{path} is not a readable checkpoint; {_CURE}") from error
    changes = [
        f"{name} was {stored.get(name)} and is now {settings.get(name)}"
        for name in {**settings, **stored}
        if stored.get(name) != settings.get(name)
    ]
    if changes:
        raise another_run(path, "; ".join(changes))
    return state


def another_run(path: Path, difference: str) -> EdgekitError:
    return EdgekitError(f"{path} belongs to another run ({difference}); {_CURE}")


def later_checkpoints(first: Path, *stages: str) -> list[Path]:
    """NAME.STAGE.ckpt for each. One whose earlier stage starts afresh is an old run's, and is deleted."""
    paths = [first.with_suffix(f".{stage}.ckpt") for stage in stages]
    for earlier, later in pairwise([first, *paths]):
        if not earlier.exists():
            later.unlink(missing_ok=True)
    return paths


def weights_digest(module: torch.nn.Module) -> str:
    """For the settings of a run that starts from given weights."""
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
