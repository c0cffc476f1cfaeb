"""Choosing the training data that will choose the weights."""

from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def hold_out_evenly(items: Sequence[_Item], share: float, most: int) -> tuple[list[_Item], list[_Item]]:
    """The rest, and an evenly spread share that has from one to `most` items."""
    count = min(max(round(share * len(items)), 1), most)
    held = [(2 * index + 1) * len(items) // (2 * count) for index in range(count)]
    return [item for index, item in enumerate(items) if index not in held], [items[index] for index in held]
