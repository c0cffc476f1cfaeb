"""Boxes as tensors of corners, in shares of the input. Leading axes broadcast."""

import torch
from torch import Tensor

_LEAST_SIDE = 2e-3
"""Keeps padding from dividing by zero, in half precision too."""
BOX_FEATURES, PAIR_FEATURES = 9, 28


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_LEAST_SIDE)


def around(middles: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([middles - sizes / 2, middles + sizes / 2], -1)


def _product(pairs: Tensor) -> Tensor:
    return pairs[..., 0] * pairs[..., 1]


def areas(boxes: Tensor) -> Tensor:
    return _product(sides(boxes))


def union(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])], -1)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    return _product(
        (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).relu()
    )


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union."""
    shared = _shared_area(first, second)
    return shared / (areas(first) + areas(second) - shared)


def generalised_overlap(first: Tensor, second: Tensor) -> Tensor:
    shared = _shared_area(first, second)
    covered = areas(first) + areas(second) - shared
    return shared / covered - 1 + covered / areas(union(first, second))


def grid(values: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, objects, ...] as the subjects and the objects of [batch, subject, object, ...]."""
    return values.unsqueeze(2), values.unsqueeze(1)


def take(values: Tensor, positions: Tensor) -> Tensor:
    """Rows of [batch, rows, width] at [batch, ...]. It exports as one Gather."""
    batch, rows = values.shape[:2]
    starts = torch.arange(0, batch * rows, rows, device=values.device)
    flat = positions + starts.view(-1, *[1] * (positions.ndim - 1)) if batch > 1 else positions
    return torch.nn.functional.embedding(flat, values.flatten(0, 1))


def _spread(shares: Tensor) -> Tensor:
    """To the range of the other features, since INT8 gives them all one scale."""
    return 6 * shares - 3


def box_features(boxes: Tensor) -> Tensor:
    return _spread(torch.cat([sides(boxes), centres(boxes), boxes, areas(boxes).unsqueeze(-1)], -1))


def _deltas(first: Tensor, second: Tensor) -> Tensor:
    shift = centres(second) - centres(first)
    growth = (sides(second) / sides(first)).log()
    return torch.cat([(shift / sides(first)).asinh(), growth, (-shift / sides(second)).asinh()], -1)


def pair_features(subjects: Tensor, objects: Tensor) -> Tensor:
    """RelDN's spatial features. Offsets go through asinh: a small box can be fifty widths from another."""
    subjects, objects = torch.broadcast_tensors(subjects, objects)  # type: ignore[no-untyped-call]
    both = union(subjects, objects)
    places = torch.cat([subjects, areas(subjects).unsqueeze(-1), objects, areas(objects).unsqueeze(-1)], -1)
    deltas = _deltas(subjects, objects), _deltas(subjects, both), _deltas(both, objects)
    return torch.cat([*deltas, _spread(places)], -1)
