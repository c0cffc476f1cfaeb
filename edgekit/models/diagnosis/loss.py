"""The loss of the diagnosis and of the questions."""

import torch
from torch import Tensor
from torch.nn import functional

from edgekit.models.diagnosis.network import UNSEEN, Diaformer
from edgekit.models.diagnosis.sequences import Batch

_QUESTION_WEIGHT = 1 / 3


def batch_loss(network: Diaformer, *tensors: Tensor) -> Tensor:
    batch = Batch(*tensors)
    diseases, questions = network(batch.codes, batch.mask, batch.diagnosing, batch.asking)
    asking = synchronous_loss(questions, batch.targets) @ batch.weights / len(batch.diseases)
    return functional.cross_entropy(diseases, batch.diseases) + _QUESTION_WEIGHT * asking


def synchronous_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """For each row, the mean cross-entropy of its targets, each against the classes that are not targets."""
    rows, columns = targets.nonzero(as_tuple=True)
    rivals = torch.add(logits, targets, alpha=UNSEEN).logsumexp(-1)
    losses = functional.softplus(rivals[rows] - logits[rows, columns])
    return torch.zeros_like(rivals).index_add(0, rows, losses) / targets.sum(-1)
