"""The actor in the environment's own units, which is what gets deployed."""

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.models.control.networks import Actor

_LEAST_SPREAD = 1e-3


class Controller(nn.Module):
    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, actor: Actor, low: Array, high: Array) -> None:
        super().__init__()
        self.actor = actor
        self.register_buffer("mean", torch.zeros(actor.first.in_features))
        self.register_buffer("spread", torch.ones(actor.first.in_features))
        self.register_buffer("low", torch.tensor(low))
        self.register_buffer("high", torch.tensor(high))
        self.to(actor.first.weight.device)

    def standardise_by(self, observations: Array) -> None:
        """A coordinate that has hardly moved keeps its own scale."""
        spread = observations.std(0, dtype=np.float64)
        self.mean.copy_(torch.from_numpy(observations.mean(0, dtype=np.float64)))
        self.spread.copy_(torch.from_numpy(np.where(spread < _LEAST_SPREAD, 1, spread)))

    def states(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) / self.spread

    def unit_actions(self, actions: Tensor) -> Tensor:
        return 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-30) - 1

    def forward(self, observations: Tensor, noise: Tensor | None = None) -> Tensor:
        """Without noise, the likeliest action before the tanh."""
        states = self.states(observations)
        unit = self.actor(states)[0].tanh() if noise is None else self.actor.sample(states, noise)[0]
        return torch.lerp(self.low, self.high, (unit + 1) / 2)

    def act(self, observation: Array, noise: Array | None = None) -> Array:
        device = self.mean.device
        with torch.inference_mode():
            drawn = None if noise is None else torch.from_numpy(noise).to(device)
            return self.forward(torch.from_numpy(observation).to(device), drawn).cpu().numpy()
