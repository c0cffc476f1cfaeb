"""Classification accuracy in percent, with 95% intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate, TensorSpec
from edgekit.data import Sample
from edgekit.errors import ModelError
from edgekit.runtime import Engine

Z_95 = 1.959964


@dataclass(frozen=True)
class Scores:
    samples: int
    top1: Estimate
    top5: Estimate


def class_count(engine: Engine) -> int:
    """Raises unless the model's first output has one score for each class."""
    output = engine.outputs[0]
    if not (count := _score_count(output)):
        raise ModelError(f"accuracy needs a first output of shape [batch, classes], and this is {output}")
    return count


def is_classifier(engine: Engine) -> bool:
    """By the manifest's word. The shape alone is also that of a policy's actions, or of an embedding."""
    manifest = engine.manifest
    is_said_to_be = manifest.class_names or (manifest.accuracy and manifest.accuracy.metric == "top-1")
    takes_pictures = manifest.preprocessing and len(manifest.outputs) == 1
    return bool((is_said_to_be or takes_pictures) and _score_count(engine.outputs[0]))


def _score_count(output: TensorSpec) -> int | None:
    sizes = [size for size in (output.shape or ())[1:] if size != 1]
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None


def class_scores(outputs: dict[str, Array]) -> Array:
    """Those of the first sample in a call."""
    scores: Array = next(iter(outputs.values()))[0].ravel()
    return scores


def best_classes(outputs: dict[str, Array], count: int) -> list[tuple[int, float]]:
    """Indices with their scores, the best first."""
    scores = class_scores(outputs).astype(np.float64)
    return [(int(index), float(scores[index])) for index in np.argsort(-scores, kind="stable")[:count]]


def evaluate(engine: Engine, samples: Iterable[Sample], labels: Array) -> Scores:
    """`labels` are those that `Dataset.labels` has checked."""
    ranks = np.concatenate(
        [
            label_ranks(class_scores(engine.run(sample.inputs))[None], label[None])
            for sample, label in zip(samples, labels, strict=True)
        ]
    )
    return Scores(len(ranks), top1=accuracy(ranks < 1), top5=accuracy(ranks < 5))


def label_ranks(scores: Array, labels: Array) -> Array:
    """For `[samples, classes]` scores, how many classes come before the true one.

    A tie goes to the lower index, as in argmax, and NaN counts against the model.
    """
    truth = labels[:, None]
    own = np.take_along_axis(scores, truth, axis=1)
    is_behind = (scores < own) | ((scores == own) & (np.arange(scores.shape[1]) >= truth))
    return np.where(np.isnan(own[:, 0]), np.inf, (~is_behind).sum(axis=1))


def top_k_hits(scores: Array, labels: Array, k: int = 1) -> Array:
    return label_ranks(scores, labels) < k


def accuracy(hits: Array) -> Estimate:
    """With Wilson's interval, which stays right for few samples and near 0 or 100."""
    count, share = len(hits), float(np.mean(hits))
    weight = Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(value=100 * share, low=100 * max(centre - reach, 0), high=100 * min(centre + reach, 1))


def paired_drop(before: Array, after: Array) -> Estimate:
    """Points lost between two models' hits on the same samples.

    Only samples on which they differ add noise, so this is far tighter than two separate intervals. One
    imagined sample of each kind (Bonett and Price's adjustment) keeps it from closing when none differ.
    """
    count, lost, gained = len(before), int(np.sum(before & ~after)), int(np.sum(after & ~before))
    loss, gain = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    reach = Z_95 * math.sqrt((loss + gain - (loss - gain) ** 2) / (count + 2))
    low, high = max(loss - gain - reach, -1), min(loss - gain + reach, 1)
    return Estimate(value=100 * (lost - gained) / count, low=100 * low, high=100 * high)
