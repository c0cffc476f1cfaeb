"""2:4 masks that hold while a model trains, and that export then finds as zeros."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def two_of_four(weight: Tensor, paired: bool = False) -> Tensor:
    """Keeps the two largest of each four input channels. Output channels 2k and 2k+1 may share a mask."""
    energy = weight.detach().square().movedim(1, -1)
    if paired:
        energy = torch.unflatten(energy, 0, (-1, 2)).sum(1).repeat_interleave(2, 0)
    groups = torch.unflatten(energy, -1, (-1, 4))
    kept = torch.zeros_like(groups).scatter_(-1, groups.topk(2).indices, 1)
    return kept.flatten(-2).movedim(-1, 1)


class FixedMasks:
    """Prunes the named weights by magnitude. Weights that are already 2:4 keep their masks."""

    def __init__(self, model: nn.Module, names: Iterable[str], paired: bool) -> None:
        weights = map(model.get_parameter, names)
        self._masks = [(weight, two_of_four(weight, paired)) for weight in weights]
        self.mask_weights()

    def mask_gradients(self) -> None:
        for weight, mask in self._masks:
            if weight.grad is not None:
                weight.grad.mul_(mask)

    @torch.no_grad()
    def mask_weights(self) -> None:
        for weight, mask in self._masks:
            weight.mul_(mask)
