import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from edgekit.models.control.agent import Agent, Batch, worst_value
from edgekit.models.control.recipe import PRESETS

STATE, ACTION, ROWS = 3, 2, 12
SMALL = replace(PRESETS["edge"], width=8)


def agent_with(epsilon):
    return Agent(STATE, ACTION, replace(SMALL, epsilon=epsilon), torch.device("cpu")).double()


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def batch_of(seed):
    states, actions, rewards, following, ends = normal(seed, ROWS, 2 * STATE + ACTION + 2).split(
        [STATE, ACTION, 1, STATE, 1], 1
    )
    return Batch(states, actions.tanh(), rewards[:, 0], following, (ends[:, 0] < 0.5).double())


def perceptron(weights, biases):
    layers = [nn.Linear(*weight.shape[::-1]) for weight in weights]
    for layer, weight, bias in zip(layers, weights, biases, strict=True):
        layer.weight, layer.bias = nn.Parameter(weight.detach().clone()), nn.Parameter(bias.detach().clone())
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def separate(critics):
    return nn.ModuleList(
        perceptron([w[twin].T for w in critics.weights], [b[twin, 0] for b in critics.biases])
        for twin in (0, 1)
    )


class TextbookSac:
    """Separate critics, three optimisers and torch's own distributions. It starts from an agent's weights."""

    def __init__(self, agent):
        weights = list(agent.actor.parameters())
        self.actor, self.critics = perceptron(weights[::2], weights[1::2]), separate(agent.critics)
        self.targets = copy.deepcopy(self.critics)
        self.log_alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
        groups = self.critics.parameters(), self.actor.parameters(), [self.log_alpha]
        self.optimisers = [torch.optim.Adam(group, SMALL.learning_rate) for group in groups]

    def value(self, critics, states, noise):
        mean, log_std = self.actor(states).chunk(2, 1)
        actions = torch.tanh(mean + log_std.exp() * noise)
        log_pi = (
            TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(actions).sum(1)
        )
        return torch.minimum(*(q(torch.cat([states, actions], 1))[:, 0] for q in critics)), log_pi

    def slope(self, critics, states, noise):
        """By central differences, with the action following the state."""
        nudges = 1e-6 * torch.eye(STATE, dtype=torch.float64)
        sides = [[self.value(critics, states + sign * n, noise)[0] for sign in (1, -1)] for n in nudges]
        return sum((ahead - behind).abs() / 2e-6 for ahead, behind in sides)

    def update(self, batch, noise, epsilon):
        alpha = self.log_alpha.exp().item()
        with torch.no_grad():
            value, log_pi = self.value(self.targets, batch.following, noise[0])
            value -= alpha * log_pi + epsilon * self.slope(self.targets, batch.following, noise[0])
            y = batch.rewards + SMALL.discount * batch.goes_on * value
        pairs = torch.cat([batch.states, batch.actions], 1)
        self.step(0, sum(nn.functional.mse_loss(q(pairs)[:, 0], y) for q in self.critics))
        for target, weight in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.data = (1 - SMALL.target_rate) * target.data + SMALL.target_rate * weight.data
        value, log_pi = self.value(self.critics, batch.states, noise[1])
        penalty = epsilon * self.slope(self.critics, batch.states, noise[1])
        self.step(1, (alpha * log_pi - value + penalty).mean())
        self.step(2, self.log_alpha * (-log_pi.detach().mean() + ACTION))

    def step(self, index, loss):
        self.optimisers[index].zero_grad()
        loss.backward()
        self.optimisers[index].step()


@pytest.mark.parametrize(("epsilon", "tolerance"), [(0, 1e-10), (0.3, 1e-7)])
def test_updates_equal_textbook_sac_with_a_penalty_from_finite_differences(epsilon, tolerance):
    agent = agent_with(epsilon)
    textbook = TextbookSac(agent)
    for step in range(20):
        batch, noise = batch_of(step), normal(100 + step, 2, ROWS, ACTION)
        agent.update(batch, noise)
        textbook.update(batch, noise, epsilon)
    ours = nn.ModuleList([agent.actor, separate(agent.critics), separate(agent.targets)])
    theirs = nn.ModuleList([textbook.actor, textbook.critics, textbook.targets])
    torch.testing.assert_close(
        [agent.log_temperature, *ours.parameters()],
        [textbook.log_alpha, *theirs.parameters()],
        atol=tolerance,
        rtol=0,
    )


@pytest.mark.parametrize("is_trained", [False, True])
def test_the_penalty_matches_finite_differences(is_trained):
    agent, states, noise = agent_with(0), normal(0, ROWS, STATE), normal(1, ROWS, ACTION)
    textbook = TextbookSac(agent)
    with torch.set_grad_enabled(is_trained):
        plain, worst = (worst_value(agent.actor, agent.critics, states, noise, e)[0] for e in (0, 0.5))
    expected = 0.5 * textbook.slope(textbook.critics, states, noise)
    torch.testing.assert_close(plain - worst, expected, atol=1e-9, rtol=0)
    assert expected.min() > 1e-3
    assert worst.requires_grad == is_trained


def test_in_a_small_box_the_worst_value_is_that_of_the_worst_corner():
    agent, states, noise = agent_with(0), normal(0, ROWS, STATE), normal(1, ROWS, ACTION)
    textbook, radius = TextbookSac(agent), 1e-5
    corners = radius * torch.tensor(list(product((-1, 1), repeat=STATE)), dtype=torch.float64)
    values = torch.stack([textbook.value(textbook.critics, states + c, noise)[0] for c in corners])
    worst = worst_value(agent.actor, agent.critics, states, noise, radius)[0]
    torch.testing.assert_close(worst, values.amin(0), atol=1e-10, rtol=0)


def test_a_saturated_action_keeps_a_finite_density():
    actions, log_density = (
        agent_with(0).float().actor.sample(torch.ones(2, STATE), torch.tensor([[99.0], [-99]]))
    )
    assert actions.abs().min() == 1
    assert log_density.isfinite().all()


def test_the_reference_preset_has_the_published_sizes_and_takes_a_step():
    recipe = PRESETS["reference"]
    agent = Agent(STATE, ACTION, recipe, torch.device("cpu")).double()
    before = copy.deepcopy(agent.state_dict())
    agent.update(batch_of(0), normal(1, 2, ROWS, ACTION))
    assert not any(torch.equal(before[name], weight) for name, weight in agent.state_dict().items())
    assert (agent.actor.second.weight.shape, recipe.batch, recipe.epsilon) == ((256, 256), 256, 0.005)
