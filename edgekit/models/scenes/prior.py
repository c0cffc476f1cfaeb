"""How often each predicate joins each pair of classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.models.scenes.geometry import grid
from edgekit.tasks.scenes.annotations import Scene, Vocabulary

EPSILON = 1e-3


def count_triplets(scenes: Sequence[Scene], vocabulary: Vocabulary) -> Tensor:
    """[subject class, object class, 1 + predicates]. The first column counts the unrelated pairs."""
    classes = len(vocabulary.objects)
    counts = np.zeros((classes, classes, 1 + len(vocabulary.predicates)), np.float32)
    for scene in scenes:
        subjects, predicates, targets = scene.relations.T
        np.add.at(counts, (scene.labels[subjects], scene.labels[targets], predicates + 1), 1)
        is_unrelated = ~np.eye(len(scene.labels), dtype=bool)
        is_unrelated[subjects, targets] = False
        first, second = scene.labels[np.argwhere(is_unrelated).T]
        np.add.at(counts, (first, second, 0), 1)
    return torch.from_numpy(counts)


def frequency_prior(counts: Tensor) -> Tensor:
    counts = torch.cat([counts[..., :1] + 1, counts[..., 1:]], -1)
    return (counts / counts.sum(-1, keepdim=True) + EPSILON).log()


class PairTable(nn.Module):
    """A row for each pair of classes."""

    def __init__(self, table: Tensor, trainable: bool = False) -> None:
        super().__init__()
        self.classes, self.rows = len(table), nn.Parameter(table.flatten(0, 1), trainable)

    def forward(self, labels: Tensor) -> Tensor:
        """From [batch, objects] to [batch, subject, object, row]."""
        subjects, targets = grid(labels)
        return nn.functional.embedding(subjects * self.classes + targets, self.rows)
