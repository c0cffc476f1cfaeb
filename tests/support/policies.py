"""Policies that need no training."""

import numpy as np
import onnx_ir as ir
import torch

from edgekit.models.control.controller import Controller
from edgekit.models.control.graph import policy_graph
from edgekit.models.control.networks import Actor
from edgekit.tasks.control.policy import Settings


def random_controller(observations, low, high, width=32):
    torch.manual_seed(0)
    controller = Controller(Actor(observations, len(low), width), np.float32(low), np.float32(high))
    controller.standardise_by(np.random.default_rng(0).normal(1, 3, (8, observations)))
    return controller


def linear_controller(gains, low, high, mean=0.0):
    """tanh(gains · (observation - mean)), carried through the ReLUs as a positive and a negative part."""
    controller = Controller(Actor(len(gains), 1, 8), np.float32([low]), np.float32([high]))
    actor = controller.actor.requires_grad_(False)
    for weight in actor.parameters():
        weight.zero_()
    actor.first.weight[:2] = torch.tensor([gains]) * torch.tensor([[1], [-1]])
    actor.second.weight[:2, :2] = torch.eye(2)
    actor.head.weight[0, :2] = torch.tensor([1, -1])
    controller.mean[:] = torch.tensor(mean)
    return controller


def balancer():
    return linear_controller([0.1, 2.0, 0.15, 0.3], -3, 3)


def graph_of(controller):
    return ir.serde.serialize_model(policy_graph(controller, Settings(environment="Any-v0", epsilon=0)))
