"""Pictures of crowds with a point on each head, from points.json or the public data sets' MAT files."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.data.images import find_images
from edgekit.errors import DataError

Split: TypeAlias = Literal["train", "test"]

POINTS_FILE = "points.json"
_SPLIT = re.compile(r"(train|val|test)(?:_data)?", re.IGNORECASE)
_PICTURES_FOLDER = "images"


@dataclass(frozen=True, eq=False)
class Scene:
    path: Path
    domain: str
    heads: Array | None
    """[count, 2]: x and y in the upright picture's pixels. None if it has no labels."""


def find_scenes(folder: Path, split: Split) -> list[Scene]:
    """From `folder`/DOMAIN/SPLIT/images, where each level may be absent. Other splits are left out."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder; give one that holds pictures of crowds")
    folder, scenes, read_table = folder.absolute(), [], cache(_read_table)
    for path in find_images(folder):
        route = path.relative_to(folder).parts[:-1]
        if all(found[1].lower() == split for found in map(_SPLIT.fullmatch, route) if found):
            # The folder's own name serves if it is, or lies in, a single domain.
            names = filter(_names_a_domain, (*route, *reversed(folder.resolve().parts)))
            tables = (parent / POINTS_FILE for parent in path.parents[:2])
            table = next(filter(Path.is_file, tables), None)
            heads = _listed_heads(path, table, read_table(table)) if table else _mat_heads(path)
            scenes.append(Scene(path, next(names), heads))
    if not scenes:
        raise DataError(
            f"{folder} holds no pictures to {split} on; put them in DOMAIN/{split}/{_PICTURES_FOLDER}, "
            "or name the split's own folder"
        )
    return scenes


def labelled_scenes(folder: Path, split: Split) -> list[Scene]:
    scenes = find_scenes(folder, split)
    if bare := [scene.path for scene in scenes if scene.heads is None]:
        raise DataError(
            f"{bare[0]} has no labels ({len(bare)} in all); list each picture's heads in a {POINTS_FILE} "
            'in or above its folder, as {"NAME.jpg": [[x, y], ...]}'
        )
    return scenes


def _names_a_domain(name: str) -> bool:
    return name != _PICTURES_FOLDER and not _SPLIT.fullmatch(name)


def _read_table(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"cannot read {path} ({error}); it must map file names to lists of points") from error


def _listed_heads(picture: Path, path: Path, table: dict[str, Any]) -> Array:
    if picture.name not in table:
        raise DataError(f"{path} does not list {picture.name}; add it, with [] if it shows nobody")
    entry = table[picture.name]
    return _as_heads(entry.get("points") if isinstance(entry, dict) else entry, f"{picture.name} in {path}")


def _mat_heads(picture: Path) -> Array | None:
    """Where ShanghaiTech, UCF-QNRF and NWPU-Crowd keep them."""
    stem, above = picture.stem, picture.parent.parent
    places = (
        above / "ground-truth" / f"GT_{stem}.mat",
        above / "ground_truth" / f"GT_{stem}.mat",
        picture.with_name(f"{stem}_ann.mat"),
        above / "mats" / f"{stem}.mat",
    )
    path = next(filter(Path.is_file, places), None)
    if path is None:
        return None
    try:
        from scipy.io import loadmat
    except ImportError as error:
        raise DataError(f"reading {path} needs SciPy; install it, or list the heads in JSON") from error
    try:
        fields = loadmat(path)
        points = fields["annPoints"] if "annPoints" in fields else fields["image_info"][0, 0][0, 0][0]
    except Exception as error:  # SciPy meets a damaged file with errors of many types.
        raise DataError(f"{path} has no readable annPoints or image_info; replace it") from error
    return _as_heads(points, str(path))


def _as_heads(points: Any, origin: str) -> Array:
    try:
        heads = np.array(points, np.float32)
        if heads.size and (heads.shape[1:] != (2,) or not np.isfinite(heads).all()):
            raise ValueError("not finite pairs")
    except (ValueError, TypeError) as error:
        raise DataError(f"the heads of {origin} are not a list of [x, y] in pixels; correct them") from error
    return heads.reshape(-1, 2)
