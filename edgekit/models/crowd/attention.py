"""Variational attention: a latent code gates the channels, and a learned mixture says where codes belong."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.bundle import Preprocessing
from edgekit.data import preprocess

LATENT = 16
_FIRST_LOG_VARIANCE = -2.0
_ROUNDING = 0.02
"""The most that INT8 may move a colour of the input."""
_LEAST_WEIGHT = 1e-3
"""So that a frame that is all the bars' grey still has a mean."""
_MARGIN = 1.0
"""Without one, centres that coincide would cost nothing."""
_SUBDOMAIN_DROPOUT = 0.2


class Code(NamedTuple):
    """The posterior of each picture, and the value that was used. All are [batch, latent]."""

    mean: Tensor
    log_variance: Tensor
    value: Tensor


class VariationalAttention(nn.Module):
    def __init__(self, channels: int, steps: Preprocessing) -> None:
        super().__init__()
        bar = np.full((1, 1), steps.letterbox_fill, np.uint8)
        colour = preprocess(bar, steps.model_copy(update={"height": 1, "width": 1}))
        self.bar_colour = nn.Buffer(torch.from_numpy(colour))
        self.mean, self.log_variance = nn.Linear(channels, LATENT), nn.Linear(channels, LATENT)
        self.gates = nn.Linear(LATENT, channels)
        nn.init.constant_(self.log_variance.bias, _FIRST_LOG_VARIANCE)
        nn.init.zeros_(self.gates.weight)  # Training starts from the plain network.
        nn.init.zeros_(self.gates.bias)

    def encode(self, features: Tensor, image: Tensor) -> Code:
        """From the mean over the picture alone. With the bars in it, a frame's shape would move its count."""
        colours = functional.avg_pool2d(image, image.shape[-1] // features.shape[-1])
        unlikeness = (colours - self.bar_colour).abs().mean(1, keepdim=True)
        is_picture = (unlikeness / _ROUNDING - 1).clamp(_LEAST_WEIGHT, 1.0)
        pooled = (features * is_picture).mean((2, 3), keepdim=True) / is_picture.mean((2, 3), keepdim=True)
        pooled = pooled.flatten(1)
        mean, log_variance = self.mean(pooled).float(), self.log_variance(pooled).float()
        value = mean + (log_variance / 2).exp() * torch.randn_like(mean) if self.training else mean
        return Code(mean, log_variance, value)

    def attention(self, code: Code) -> Tensor:
        return 2 * torch.sigmoid(self.gates(code.value))

    def forward(self, features: Tensor, image: Tensor) -> tuple[Tensor, Code]:
        code = self.encode(features, image)
        return features * self.attention(code)[:, :, None, None], code


class PriorLosses(NamedTuple):
    divergence: Tensor
    """KL from the posterior to its own component."""
    separation: Tensor
    """By how much a code is more like another group's centre than its own."""
    volume: Tensor
    """The squared log-determinant, which keeps variances from collapsing or growing."""


class MixturePrior(nn.Module):
    """A diagonal Gaussian for each sub-domain of each group. VA has one in each; InVA has several."""

    def __init__(self, centres: Tensor) -> None:
        """`centres` is [groups, sub-domains, latent]."""
        super().__init__()
        self.centres = nn.Parameter(centres.float())
        self.log_variances = nn.Parameter(torch.zeros_like(self.centres))

    def forward(self, code: Code, groups: Tensor) -> PriorLosses:
        likeness = (code.value[:, None, None] * self.centres).sum(-1)
        pictures = torch.arange(len(groups), device=groups.device)
        chosen = self._choose(likeness[pictures, groups])
        centre, log_variance = self.centres[groups, chosen], self.log_variances[groups, chosen]
        spread = (code.log_variance.exp() + (code.mean - centre).square()) / log_variance.exp()
        divergence = (log_variance - code.log_variance - 1 + spread).sum(-1) / 2
        rivals = likeness.amax(-1).scatter(1, groups[:, None], -torch.inf).amax(-1)
        separation = (_MARGIN + rivals - likeness[pictures, groups, chosen]).relu()
        return PriorLosses(divergence.mean(), separation.mean(), self.log_variances.sum(-1).square().mean())

    def _choose(self, likeness: Tensor) -> Tensor:
        """The likest sub-domain. In training some sit out, so that none starves, but never all."""
        if not self.training:
            return likeness.argmax(-1)
        is_out = torch.rand_like(likeness) < _SUBDOMAIN_DROPOUT
        return likeness.masked_fill(is_out & ~is_out.all(-1, keepdim=True), -torch.inf).argmax(-1)
