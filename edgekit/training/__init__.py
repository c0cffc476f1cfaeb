"""The training loop that every model shares, and 2:4 training for any module. Needs torch."""

from edgekit.training.loop import Outcome, Schedule, Task, resolve_device, train
from edgekit.training.sparse import Conversion, finish, freeze_masks, sparsify

__all__ = [
    "Conversion",
    "Outcome",
    "Schedule",
    "Task",
    "finish",
    "freeze_masks",
    "resolve_device",
    "sparsify",
    "train",
]
