"""The training loop that every model shares. Needs torch."""

from edgekit.training.loop import Outcome, Schedule, Task, resolve_device, train

__all__ = ["Outcome", "Schedule", "Task", "resolve_device", "train"]
