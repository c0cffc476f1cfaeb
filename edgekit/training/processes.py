"""The processes of a run that `torchrun` started. Any other run has one."""

import atexit
import os
from collections.abc import Iterable

import torch
from torch import Tensor, distributed


def process_count() -> int:
    return distributed.get_world_size() if _has_group() else int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return distributed.get_rank() if _has_group() else int(os.environ.get("RANK", 0))


def is_leader() -> bool:
    """Whether this is the process that prints and writes files."""
    return rank() == 0


def join(device: torch.device) -> None:
    """Keeps a group that the caller has made."""
    if process_count() > 1 and not _has_group():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)


def follow_leader(tensors: Iterable[Tensor]) -> None:
    """Overwrites them with the leader's."""
    if process_count() > 1:
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            distributed.broadcast(shared, 0)
            tensor.detach().copy_(shared)


def leaders(number: float, device: torch.device) -> float:
    """The value that the leader has for it."""
    shared = torch.tensor(number, dtype=torch.float64, device=device)
    follow_leader([shared])
    return shared.item()


def _leave() -> None:
    if _has_group():
        distributed.destroy_process_group()


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()
