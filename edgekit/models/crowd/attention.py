"""Variational attention: a latent code gates the channels, and a learned mixture says where codes belong."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

LATENT = 16
_FIRST_LOG_VARIANCE = -2.0
_MARGIN = 1.0
"""Without one, centres that coincide would cost nothing."""
_SUBDOMAIN_DROPOUT = 0.2


class Code(NamedTuple):
    """The posterior of each picture, and the value that was used. All are [batch, latent]."""

    mean: Tensor
    log_variance: Tensor
    value: Tensor


class VariationalAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.log_variance = nn.Linear(channels, LATENT), nn.Linear(channels, LATENT)
        self.gates = nn.Linear(LATENT, channels)
        nn.init.constant_(self.log_variance.bias, _FIRST_LOG_VARIANCE)
        nn.init.zeros_(self.gates.weight)  # Training starts from the plain network.
        nn.init.zeros_(self.gates.bias)

    def encode(self, features: Tensor) -> Code:
        pooled = functional.adaptive_avg_pool2d(features, 1).flatten(1)
        mean, log_variance = self.mean(pooled).float(), self.log_variance(pooled).float()
        value = mean + (log_variance / 2).exp() * torch.randn_like(mean) if self.training else mean
        return Code(mean, log_variance, value)

    def attention(self, code: Code) -> Tensor:
        return 2 * torch.sigmoid(self.gates(code.value))

    def forward(self, features: Tensor) -> tuple[Tensor, Code]:
        code = self.encode(features)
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
