"""The SC-SAC update."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgekit.models.control.networks import Actor, Critics
from edgekit.models.control.recipe import Recipe
from edgekit.training.seeding import seeded


class Batch(NamedTuple):
    states: Tensor
    actions: Tensor
    rewards: Tensor
    following: Tensor
    goes_on: Tensor
    """0 where the task ended, and otherwise 1."""


def worst_value(
    actor: Actor, critics: Critics, states: Tensor, noise: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The least of U(s) = min Q(s, a(s)) within `epsilon` of each state, and the log density of a(s).

    To first order that is U - epsilon |dU/ds|, in the L1 norm. The derivative is the total one, through the
    action too, so it is needed even under `no_grad`. Otherwise it can itself be differentiated.
    """
    is_trained = torch.is_grad_enabled()
    with torch.set_grad_enabled(is_trained or epsilon > 0):
        states = states.detach().requires_grad_(epsilon > 0)
        actions, log_density = actor.sample(states, noise)
        value = critics(states, actions).min(dim=0).values
        if not epsilon:
            return value, log_density
        (slope,) = torch.autograd.grad(value.sum(), states, create_graph=is_trained)
    return value - epsilon * slope.abs().sum(-1), log_density


class Agent(nn.Module):
    def __init__(self, state_size: int, action_size: int, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        with seeded(recipe.seed):
            self.actor = Actor(state_size, action_size, recipe.width)
            self.critics = Critics(state_size, action_size, recipe.width)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.to(device)
        self._recipe, self._wanted_entropy = recipe, -action_size
        self._critic_weights = list(self.critics.parameters())
        self._target_weights = list(self.targets.parameters())
        self.optimisers = [
            torch.optim.Adam(weights, recipe.learning_rate, fused=True)
            for weights in (self._critic_weights, [*self.actor.parameters(), self.log_temperature])
        ]

    def update(self, batch: Batch, noise: Tensor) -> None:
        """`noise` is [2, batch, action]: for the following states, and for the present ones."""
        for_critics, for_actor = self.optimisers
        _descend(for_critics, self.critic_loss(batch, noise[0]))
        with torch.no_grad():
            for target, weight in zip(self._target_weights, self._critic_weights, strict=True):
                target.lerp_(weight, self._recipe.target_rate)
        _descend(for_actor, self.actor_loss(batch.states, noise[1]))

    def critic_loss(self, batch: Batch, noise: Tensor) -> Tensor:
        with torch.no_grad():
            value, log_density = worst_value(
                self.actor, self.targets, batch.following, noise, self._recipe.epsilon
            )
            soft_value = value - self.log_temperature.exp() * log_density
            wanted = torch.addcmul(batch.rewards, batch.goes_on, soft_value, value=self._recipe.discount)
        return torch.square(self.critics(batch.states, batch.actions) - wanted).mean(1).sum()

    def actor_loss(self, states: Tensor, noise: Tensor) -> Tensor:
        """With the temperature's loss added. Neither reaches the other's weights."""
        value, log_density = worst_value(self.actor, self.critics, states, noise, self._recipe.epsilon)
        entropy = -log_density.mean()
        for_temperature = self.log_temperature * (entropy.detach() - self._wanted_entropy)
        return for_temperature - self.log_temperature.detach().exp() * entropy - value.mean()


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """Works out no gradient but those of the optimiser's own weights."""
    weights = optimiser.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.grad = gradient.contiguous()  # The fused step assumes the weight's own layout.
    optimiser.step()
