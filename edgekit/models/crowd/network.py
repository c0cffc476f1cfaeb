"""What both presets share: features, dilated context, optional attention, and a head."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from edgekit.graph.sparsity import GROUP
from edgekit.models.crowd.attention import Code, VariationalAttention

_DILATIONS = (2, 4, 6, 8)


class Context(nn.Module):
    def __init__(self, branch: Callable[[int], nn.Module]) -> None:
        """`branch` makes the convolution of a dilation."""
        super().__init__()
        self.branches = nn.ModuleList(map(branch, _DILATIONS))

    def forward(self, features: Tensor) -> Tensor:
        total = features
        for branch in self.branches:
            total = total + branch(features) / len(_DILATIONS)
        return total.relu()


class CrowdNetwork(nn.Module, ABC):
    """From normalised RGB pictures to people in each cell of `stride` pixels a side."""

    stride: int
    channels: int
    """Of the features."""

    def __init__(self) -> None:
        super().__init__()
        self.attention: VariationalAttention | None = None
        self.gain = 1.0
        """Of the finished network's counts."""

    @abstractmethod
    def features(self, image: Tensor) -> Tensor: ...

    @abstractmethod
    def density(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def misfit(self, density: Tensor, truth: Tensor) -> Tensor:
        """The negative log-likelihood of each cell, less a constant."""

    def prunable_weights(self) -> list[str]:
        return [
            f"{name}.weight"
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Conv2d) and layer.in_channels % GROUP == layer.out_channels % 2 == 0
        ]

    def predict(self, image: Tensor) -> tuple[Tensor, Code | None]:
        features, code = self.features(image), None
        if self.attention is not None:
            features, code = self.attention(features, image)
        return self.density(features), code

    def forward(self, image: Tensor) -> Tensor:
        return self.gain * self.predict(image)[0]
