"""Labelled pictures at the network's scale, and the crops and density maps that it trains on."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy.special import ndtr

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing
from edgekit.data import preprocess, read_image
from edgekit.data.preprocessing import placement
from edgekit.errors import DataError
from edgekit.models.held_out import hold_out_evenly
from edgekit.tasks.crowd.labels import Scene

SIGMA = 4.0
"""Of a head's Gaussian, in the input's pixels."""

_HELD_OUT_SHARE = 0.15
_MOST_HELD_OUT = 50
_JITTER = 0.2
_SEEN_OF_BARS = 24
"""Pixels of a letterbox's bar that a crop may hold, so that the network learns the picture's edge."""
_STRAY_SHARE = 0.05
"""The public sets have a few heads just outside the picture. Many mean labels for another size."""


@dataclass(frozen=True, eq=False)
class Example:
    scene: Scene
    image: Image.Image
    """As large as it is inside the letterbox."""
    heads: Array


def read_example(scene: Scene, steps: Preprocessing) -> Example:
    assert scene.heads is not None
    image = read_image(scene.path)
    shares = scene.heads / image.size
    strays = np.sum((np.abs(shares - 0.5) > 0.5 + _STRAY_SHARE).any(1))
    if strays > _STRAY_SHARE * len(shares):
        raise DataError(
            f"{strays} of {len(shares)} heads lie outside {scene.path}, which is {image.width} wide and "
            f"{image.height} high; give each as [x, y] in that picture's pixels"
        )
    size, _ = placement(image.size, steps)
    return Example(scene, image.resize(size, Image.Resampling.BILINEAR), shares.clip(0, 1) * size)


def hold_out(scenes: Sequence[Scene]) -> tuple[list[Scene], list[Scene]]:
    """The scenes to train on, and an evenly spread part of each domain by which to choose the weights."""
    held: list[Scene] = []
    for domain in dict.fromkeys(scene.domain for scene in scenes):
        own = [scene for scene in scenes if scene.domain == domain]
        if len(own) < 2:
            raise DataError(
                f"the domain {domain!r} has one picture, and one is held out to choose the weights; add more"
            )
        held += hold_out_evenly(own, _HELD_OUT_SHARE, _MOST_HELD_OUT)[1]
    return [scene for scene in scenes if scene not in held], held


def fingerprint(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.scene.domain.encode() + example.image.tobytes() + example.heads.tobytes())
    return digest.hexdigest()[:12]


def draw_crop(
    example: Example, side: int, stride: int, steps: Preprocessing, random: np.random.Generator
) -> tuple[Array, Array]:
    """A mirrored and recoloured square as the network's input, and its density map."""
    size = np.array(example.image.size)
    # Crops that would overhang are pushed back in, so the borders are seen about as often as the middle.
    bars = np.minimum(((steps.width, steps.height) - size) // 2, _SEEN_OF_BARS)
    corner = random.integers(-side // 2, size - side // 2).clip(-bars, np.maximum(size + bars - side, 0))
    left, top = corner.tolist()
    crop = example.image.crop((*np.maximum(corner, 0).tolist(), *np.minimum(corner + side, size).tolist()))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        crop = enhancer(crop).enhance(random.uniform(1 - _JITTER, 1 + _JITTER))
    square = Image.new("RGB", (side, side), (steps.letterbox_fill,) * 3)
    square.paste(crop, (max(-left, 0), max(-top, 0)))
    edges = np.arange(0, side + 1, stride)
    density = density_map(example.heads, size, left + edges, top + edges)
    if random.random() < 0.5:
        square, density = ImageOps.mirror(square), density[:, ::-1]
    return preprocess(square, steps.model_copy(update={"height": side, "width": side}))[0], density[None]


def density_map(heads: Array, size: Array, across: Array, down: Array) -> Array:
    """People in the cells between these edges. Each head has a mass of one inside a picture of `size`."""
    reach = 4 * SIGMA
    lowest, highest = (across[0] - reach, down[0] - reach), (across[-1] + reach, down[-1] + reach)
    near = heads[((heads > lowest) & (heads < highest)).all(1)]

    def shares(places: Array, edges: Array, length: int) -> Array:
        below = ndtr((edges.clip(0, length) - places[:, None]) / SIGMA)
        inside = ndtr((length - places) / SIGMA) - ndtr(-places / SIGMA)
        return np.asarray(np.diff(below) / inside[:, None], np.float32)

    return shares(near[:, 1], down, size[1]).T @ shares(near[:, 0], across, size[0])
