"""Small modules that the models share."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn

MASKED = -1e4
"""Added to the logits of what is not there. Unlike minus infinity, it is safe in half precision."""
_LEAST_SPARSE_WIDTH = 64


def perceptron(
    *widths: int, activation: Callable[[], nn.Module] = nn.ReLU, last: bool = False
) -> nn.Sequential:
    """`last` is whether the last layer has an activation too."""
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*(layers if last else layers[:-1]))


def key_bias(is_there: Tensor) -> Tensor:
    """From [batch, keys] to what `Attention` adds."""
    return MASKED * (1 - is_there.float())[:, None, None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, inner: int | None = None) -> None:
        super().__init__()
        self.heads, inner = heads, inner or width
        self.query, self.key, self.value = (nn.Linear(width, inner) for _ in range(3))
        self.out = nn.Linear(inner, width)

    def forward(self, keyed: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """Queries and keys both come from `keyed`."""
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(keyed), self.key(keyed), self.value(values))
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


def wide_weights(model: nn.Module) -> list[str]:
    """The weights that are trained 2:4. The narrow ones, which read boxes or give scores, save little."""
    return [
        f"{name}.weight"
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
        and min(layer.weight.shape[:2]) >= _LEAST_SPARSE_WIDTH
        and layer.weight.shape[1] % 4 == 0
    ]
