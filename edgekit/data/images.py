"""Reading image files as upright 8-bit RGB."""

import os
import struct
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from edgekit.errors import DataError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order. Hidden files and folders are left out."""
    images: list[Path] = []
    ancestors = {folder: {folder.resolve()}}
    for parent, children, files in os.walk(folder, followlinks=True):
        above = ancestors.pop(Path(parent))
        targets = {child: Path(parent, child).resolve() for child in children if not child.startswith(".")}
        # A link to a folder above itself would never end.
        children[:] = [child for child, target in targets.items() if target not in above]
        ancestors |= {Path(parent, child): above | {targets[child]} for child in children}
        images += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(filter(is_image_name, images))


def read_image(path: str | PathLike[str]) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.load()
            return as_rgb(_upright(image))
    except (OSError, ValueError, SyntaxError, DataError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the image {path} ({cause}); remove or replace it") from error


def as_rgb(image: Image.Image) -> Image.Image:
    """Transparency is dropped, as it is by the loaders that models are trained with."""
    if image.mode == "F":
        raise DataError("a floating-point image has no known range, so it must be given as an array")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, not scale it.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")  # Going straight to RGB warns about a palette's transparency.
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the tags back, and fails on any that a camera mistyped."""
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # The tags are damaged, and the pixels are not.
        return image
    return image if turn is None else image.transpose(turn)
