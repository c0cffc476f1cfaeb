"""What every model's head takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgekit.models.scenes.geometry import grid
from edgekit.models.scenes.pyramid import Pyramid

IGNORED = -1
"""The label of what no loss should count."""


@dataclass(frozen=True)
class Objects:
    """The slots of a batch, filled by the detector or by the caller."""

    pyramid: Pyramid | None
    boxes: Tensor
    scores: Tensor
    """0 for padding."""
    chances: Tensor
    """Of each class: the detector's, or one-hot where the label `is_known`."""
    is_known: Tensor

    @property
    def is_there(self) -> Tensor:
        return self.scores > 0

    @property
    def is_pair(self) -> Tensor:
        slots = torch.arange(self.scores.shape[1], device=self.scores.device)
        return torch.logical_and(*grid(self.is_there)) & (slots.unsqueeze(1) != slots)


class Truth(NamedTuple):
    boxes: Tensor
    labels: Tensor
    """IGNORED for padding."""
    predicates: Tensor
    """[batch, subject, object]. 0 is none, and any other number is one more than the predicate's index."""
    matches: Tensor
    """[batch, slots]: the true object in each slot, or IGNORED."""


class Head(nn.Module, ABC):
    @abstractmethod
    def forward(self, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes, class scores and the logs of predicate scores, as `tasks.scenes.decoding` reads them.

        On a new engine's check inputs the scores themselves are all near 0, and one would decide the check.
        """

    @abstractmethod
    def loss(self, objects: Objects, truth: Truth) -> Tensor: ...
