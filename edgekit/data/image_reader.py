"""Samples from image files, with labels from their folders."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data.images import IMAGE_SUFFIXES, find_images, read_image
from edgekit.data.preprocessing import preprocess
from edgekit.data.steps import batch_size, image_input
from edgekit.errors import DataError

LEAST_CROP_AREA = 0.15


class ImageReader:
    """Reads one image file, or all that are under a folder."""

    has_views = True
    is_ordered = False

    def __init__(
        self,
        path: Path,
        inputs: Sequence[TensorSpec],
        preprocessing: Preprocessing | None,
        class_names: Sequence[str],
    ) -> None:
        files = find_images(path) if path.is_dir() else [path]
        if not files:
            raise DataError(f"{path} holds no images; looked at every depth for {', '.join(IMAGE_SUFFIXES)}")
        self._spec, self._steps = image_input(inputs, preprocessing)
        self.name = str(path)
        self.copies = batch_size(self._spec)
        self.sources: Sequence[str] = [str(file) for file in files]
        self.labels: Sequence[int] | None = None
        self._sorted_class_count: int | None = None

        routes = [file.relative_to(path).parts for file in files]
        if all(len(route) > 1 for route in routes):
            classes = self._number_classes(sorted({route[0] for route in routes}), class_names)
            self.labels = [classes[route[0]] for route in routes]

    def _number_classes(self, folders: list[str], class_names: Sequence[str]) -> dict[str, int]:
        if all(folder.isdecimal() for folder in folders):
            return {folder: int(folder) for folder in folders}
        if set(folders) <= set(class_names):
            return {folder: class_names.index(folder) for folder in folders}
        self._sorted_class_count = len(folders)
        return {folder: number for number, folder in enumerate(folders)}

    def read(self, index: int, view: int) -> dict[str, Array]:
        image = read_image(self.sources[index])
        if view:
            image = _random_crop(image, np.random.default_rng([index, view]))
        try:
            batch = preprocess(image, self._steps, dtype=self._spec.dtype)
        except DataError as error:
            raise DataError(f"{self.sources[index]}: {error}") from error
        return {self._spec.name: batch.repeat(self.copies, axis=0)}

    def check_labels(self, class_count: int) -> None:
        if self.labels is None:
            raise DataError(
                f"{self.name} has no labels; put every image in a folder named by its class index"
            )
        if self._sorted_class_count not in (None, class_count):
            raise DataError(
                f"{self.name} has {self._sorted_class_count} named class folders and the model has "
                f"{class_count} classes, so their order does not give the labels; "
                "name each folder by its class index"
            )


def _random_crop(image: Image.Image, random: np.random.Generator) -> Image.Image:
    zoom = math.sqrt(random.uniform(LEAST_CROP_AREA, 1))
    width, height = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    left, top = int(random.integers(image.width - width + 1)), int(random.integers(image.height - height + 1))
    crop = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(crop) if random.random() < 0.5 else crop
