"""A user's training data: well-lit, registered pairs in DIR/rgb and DIR/nir."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.arrays import Array
from edgekit.data.images import find_images, read_image
from edgekit.errors import DataError
from edgekit.models.fusion.protocol import LINEAR
from edgekit.models.held_out import hold_out_evenly

_LAYOUT = "put colour pictures in rgb/ and NIR pictures of the same names in nir/"
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 16
_LEAST_GREEN_MEAN = 1e-3


@dataclass(frozen=True)
class Pair:
    name: str
    colour: Array
    """Uint8 BGR."""
    nir: Array
    green_mean: float
    """In linear light."""


def read_pairs(folder: Path, least_side: int = 1) -> list[Pair]:
    """From `folder`, or from its train/ if that is where they are."""
    if not (folder / "rgb").is_dir() and (folder / "train" / "rgb").is_dir():
        folder = folder / "train"
    colour, nir = _by_name(folder / "rgb"), _by_name(folder / "nir")
    if lonely := sorted(colour.keys() ^ nir.keys()):
        raise DataError(f"{(colour | nir)[lonely[0]]} has no partner ({len(lonely)} in all); {_LAYOUT}")
    return [_read_pair(name, colour[name], nir[name], least_side) for name in colour]


def _by_name(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in find_images(folder):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if found.setdefault(name, path) != path:
            raise DataError(f"{found[name]} and {path} have the same name; remove one")
    if not found:
        raise DataError(f"there are no pictures in {folder}; {_LAYOUT}")
    return found


def _read_pair(name: str, colour_path: Path, nir_path: Path, least_side: int) -> Pair:
    colour, nir = read_image(colour_path), read_image(nir_path)
    size = f"{colour_path} is {colour.width}x{colour.height}"
    if colour.size != nir.size:
        raise DataError(
            f"{size} and {nir_path} is {nir.width}x{nir.height}; register NIR to the colour picture"
        )
    if min(colour.size) < least_side:
        raise DataError(f"{size}, and training needs {least_side} pixels a side; remove it")
    bgr = np.ascontiguousarray(np.asarray(colour)[..., ::-1])
    green_mean = max(float(LINEAR[bgr[..., 1]].mean()), _LEAST_GREEN_MEAN)
    return Pair(name, bgr, np.asarray(nir.convert("L")), green_mean)


def hold_out(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The pairs to train on, and a tenth, evenly spread, by which to choose the weights."""
    if len(pairs) < 2:
        raise DataError(
            "training needs at least two pairs, as one is held out to choose the weights; add more"
        )
    return hold_out_evenly(pairs, _HELD_OUT_SHARE, _MOST_HELD_OUT)


def fingerprint(pairs: Sequence[Pair]) -> str:
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(pair.colour.data)
        digest.update(pair.nir.data)
    return digest.hexdigest()[:12]
