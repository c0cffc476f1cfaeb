"""Holding out a part of the training scenes."""

import hashlib
from collections.abc import Sequence

import numpy as np

from edgekit.tasks.scenes.annotations import Scene

_BLOCKS = 30
_BLOCKS_PER_HELD_OUT = 6
_MOST_HELD_OUT = 1000


def hold_out(scenes: Sequence[Scene]) -> tuple[list[Scene], list[Scene]]:
    """The rest, and five runs of neighbours that make a sixth. A lone frame's twin would be trained on."""
    blocks = np.array_split(np.arange(len(scenes)), min(_BLOCKS, len(scenes)))
    chosen = blocks[min(_BLOCKS_PER_HELD_OUT // 2, len(blocks) - 1) :: _BLOCKS_PER_HELD_OUT]
    held = {int(index) for block in chosen for index in block[: _MOST_HELD_OUT // len(chosen)]}
    return [scene for at, scene in enumerate(scenes) if at not in held], [scenes[at] for at in sorted(held)]


def digest(*parts: Sequence[Scene]) -> str:
    """Of the labels and the pictures' names, so that a checkpoint is resumed only on the same data."""
    found = hashlib.sha256()
    for part in parts:
        for scene in part:
            found.update(scene.picture.name.encode() if scene.picture else b"")
            found.update(scene.boxes.tobytes() + scene.labels.tobytes() + scene.relations.tobytes())
        found.update(b"|")
    return found.hexdigest()[:16]
