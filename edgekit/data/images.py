"""Reading image files as upright 8-bit RGB."""

import os
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edgekit.errors import DataError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order. Hidden files and folders are left out."""
    images: list[Path] = []
    ancestors = {str(folder): {folder.resolve()}}
    for parent, children, files in os.walk(folder, followlinks=True):
        above = ancestors.pop(parent)
        targets = {child: Path(parent, child).resolve() for child in children if not child.startswith(".")}
        # A link to a folder above itself would never end.
        children[:] = [child for child, target in targets.items() if target not in above]
        ancestors |= {f"{parent}{os.sep}{child}": above | {targets[child]} for child in children}
        images += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(filter(is_image_name, images))


def read_image(path: str | PathLike[str]) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return as_rgb(image)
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
