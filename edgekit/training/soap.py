"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight's gradient covariances.

A step costs more than Adam's, but weights whose inputs are strongly correlated, as pixels are, need fewer.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOST_JOINED_SIDE = 200
_MOST_SIDE = 1024
_STEPS_PER_COVARIANCE = 4
_STEPS_PER_BASIS = 40


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "betas": (0.95, 0.99), "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    direction = _direction(_folded(weight.grad), self.state[weight], *group["betas"])
                    if weight.ndim > 1:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(direction.view(weight.shape), alpha=group["lr"])


def _folded(gradient: Tensor) -> Tensor:
    """A small convolution is a matrix. A large one keeps its taps as a third axis, which is cheaper."""
    if gradient.ndim < 3:
        return gradient
    return gradient.flatten(1 if gradient[0].numel() <= _MOST_JOINED_SIDE else 2).contiguous()


def _direction(gradient: Tensor, state: dict[str, Any], beta1: float, beta2: float) -> Tensor:
    if not state:
        sides = [side if gradient.ndim > 1 and side <= _MOST_SIDE else 0 for side in gradient.shape]
        state["count"] = 0
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        state["covariances"] = [gradient.new_zeros(side, side) for side in sides]
        state["bases"] = [torch.eye(side).to(gradient) for side in sides]
    state["count"] += 1
    count: int = state["count"]
    rotated = _rotate(gradient, state["bases"])
    state["mean"].lerp_(rotated, 1 - beta1)
    state["square"].lerp_(rotated.square(), 1 - beta2)
    direction: Tensor = state["mean"] / state["square"].sqrt().add_(1e-12)
    direction = _rotate(direction, [basis.T for basis in state["bases"]])
    if gradient.ndim > 1:
        is_early = count < _STEPS_PER_BASIS
        if is_early or count % _STEPS_PER_COVARIANCE == 0:
            for axis, covariance in enumerate(state["covariances"]):
                if len(covariance):
                    rows = gradient.movedim(axis, 0).flatten(1)
                    covariance.addmm_(rows, rows.T, beta=beta2, alpha=1 - beta2)
        if count % (_STEPS_PER_BASIS // 8 if is_early else _STEPS_PER_BASIS) == 0:
            _renew_bases(state)
    return direction.mul_(math.sqrt(1 - beta2**count) / (1 - beta1**count))


def _renew_bases(state: dict[str, Any]) -> None:
    """Both moments are carried over to the new bases."""
    bases = [torch.linalg.eigh(matrix.double()).eigenvectors.to(matrix) for matrix in state["covariances"]]
    turns = [old.T @ new for old, new in zip(state["bases"], bases, strict=True)]
    state["mean"] = _rotate(state["mean"], turns)
    state["square"] = _rotate(state["square"], [turn.square() for turn in turns])
    state["bases"] = bases


def _rotate(tensor: Tensor, bases: Sequence[Tensor]) -> Tensor:
    """Each round takes the first axis and leaves it last. An empty basis leaves its axis as it is."""
    if tensor.ndim < 2:
        return tensor
    shape = tensor.shape
    for side, basis in zip(shape, bases, strict=True):
        columns = tensor.reshape(side, -1).T
        tensor = columns @ basis if len(basis) else columns
    return tensor.reshape(shape)
