"""The deep inconsistency prior, and the supervision of the structure maps that it compares."""

import torch
import torch.nn.functional as functional
from torch import Tensor

_NEITHER = 0.5


def inconsistency_prior(colour: Tensor, nir: Tensor) -> Tensor:
    """1 where both structure maps have an edge, 0 where only one has, and a half where neither has."""
    return _NEITHER * (1 - colour) * (1 - nir) + colour * nir


def edge_map(features: Tensor) -> Tensor:
    """1 where a channel's Sobel gradient is above its mean over the picture, else 0. A tie gives a half."""
    padded = functional.pad(features, (1, 1, 1, 1), mode="reflect")
    across, down = padded[..., 2:] - padded[..., :-2], padded[..., 2:, :] - padded[..., :-2, :]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    gradient = across.abs() + down.abs()
    return (torch.sign(gradient - gradient.mean((2, 3), keepdim=True)) + 1) / 2


def dice_loss(structure: Tensor, edges: Tensor) -> Tensor:
    """The reciprocal of the Dice coefficient, so 1 at best."""
    return (structure.square().sum() + edges.square().sum() + 1) / (2 * (structure * edges).sum() + 1)
