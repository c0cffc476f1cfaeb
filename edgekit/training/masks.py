"""2:4 masks that hold while a model trains, and that export then finds as zeros."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from edgekit.errors import ModelError
from edgekit.graph.sparsity import GROUP, KEPT


def two_of_four(weight: Tensor, paired: bool = False, axis: int = 1) -> Tensor:
    """Marks the two largest of each four neighbours along `axis`. A tie goes to the earlier.

    With `paired`, output channels 2k and 2k+1 share a mask.
    """
    sizes = weight.detach().abs()
    if paired:
        sizes = torch.hypot(sizes[0::2], sizes[1::2]).repeat_interleave(2, 0)
    # Six comparisons take a fraction of the time of sorting each group.
    a, b, c, d = torch.unflatten(sizes, axis, (-1, GROUP)).movedim(axis + 1, 0).contiguous()
    ab, ac, ad, bc, bd, cd = (
        (x >= y).to(torch.int8) for x, y in ((a, b), (a, c), (a, d), (b, c), (b, d), (c, d))
    )
    losses = 3 - ab - ac - ad, 2 + ab - bc - bd, 1 + ac + bc - cd, ad + bd + cd
    return (torch.stack(losses, axis + 1) < KEPT).flatten(axis, axis + 1)


def check_prunable(model: nn.Module, names: Iterable[str], paired: bool) -> None:
    """Raises now what `FixedMasks` would meet only after the dense steps."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    for name in names:
        if name not in weights:
            raise ModelError(f"the model has no parameter {name!r}; give names from its named_parameters()")
        shape = list(weights[name].shape)
        if len(shape) < 2 or shape[1] % GROUP or (paired and shape[0] % 2):
            raise ModelError(
                f"{name} has the shape {shape}, and 2:4 needs input channels in groups of {GROUP}"
                f"{' and output channels in pairs' if paired else ''}; leave it out of sparse_weights"
            )


class FixedMasks:
    """Prunes the named weights by magnitude. Weights that are already 2:4 keep their masks."""

    def __init__(self, model: nn.Module, names: Iterable[str], paired: bool) -> None:
        weights = map(model.get_parameter, names)
        self._masks = [(weight, two_of_four(weight, paired).to(weight)) for weight in weights]
        self.mask_weights()

    def mask_gradients(self) -> None:
        for weight, mask in self._masks:
            if weight.grad is not None:
                weight.grad.mul_(mask)

    @torch.no_grad()
    def mask_weights(self) -> None:
        for weight, mask in self._masks:
            weight.mul_(mask)
