"""The actor and the twin critics. They work on standardised states, and on actions from -1 to 1."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_LOG_SPREADS = (-20, 2)


class Actor(nn.Module):
    def __init__(self, state_size: int, action_size: int, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(state_size, width)
        self.second = nn.Linear(width, width)
        self.head = nn.Linear(width, 2 * action_size)

    def forward(self, states: Tensor) -> tuple[Tensor, ...]:
        """The Gaussian's centre and log spread, before the tanh."""
        return torch.chunk(self.head(self.second(self.first(states).relu_()).relu_()), 2, dim=-1)

    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions for standard normal `noise`, and their log densities."""
        centre, log_spread = self(states)
        log_spread = log_spread.clamp(*_LOG_SPREADS)
        raw = torch.addcmul(centre, log_spread.exp(), noise)
        # ln(1 - tanh²x) = ln 4 - 2x - 2 softplus(-2x), which stays exact where the tanh saturates.
        constant = -0.5 * noise.square() - (0.5 * math.log(2 * math.pi) + math.log(4))
        squeeze = 2 * (raw - functional.logsigmoid(2 * raw))
        return raw.tanh(), (constant - log_spread + squeeze).sum(-1)


class Critics(nn.Module):
    """Two networks with stacked weights, since at these sizes each call costs more than its arithmetic."""

    def __init__(self, state_size: int, action_size: int, width: int) -> None:
        super().__init__()
        sizes = list(pairwise((state_size + action_size, width, width, 1)))
        self.weights = nn.ParameterList(_uniform(fan_in, fan_in, fan_out) for fan_in, fan_out in sizes)
        self.biases = nn.ParameterList(_uniform(fan_in, 1, fan_out) for fan_in, fan_out in sizes)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """[2, batch]."""
        values = torch.cat([states, actions], dim=1).expand(2, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, values.relu_() if depth else values, weight)
        return values.squeeze(-1)


def _uniform(fan_in: int, *shape: int) -> nn.Parameter:
    """As `nn.Linear` starts."""
    return nn.Parameter(torch.empty(2, *shape).uniform_(-1, 1) / math.sqrt(fan_in))
