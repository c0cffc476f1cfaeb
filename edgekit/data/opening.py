"""Choosing the reader for whatever a user gave as data."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data.array_files import ARRAY_SUFFIXES, UNNAMED, map_arrays
from edgekit.data.array_reader import ArrayReader, arrays_for_inputs, holds_pictures
from edgekit.data.dataset import Dataset
from edgekit.data.image_reader import ImageReader
from edgekit.data.images import is_image_name
from edgekit.data.video_reader import VIDEO_SUFFIXES, VideoReader
from edgekit.errors import DataError

Data: TypeAlias = "str | PathLike[str] | Array | Mapping[str, Array]"


def open_dataset(
    data: Data,
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing | None = None,
    class_names: Sequence[str] = (),
) -> Dataset:
    """Opens a folder of images, one image, a video, an .npy or .npz file, or arrays in memory."""
    if not isinstance(data, str | PathLike):
        named = data if isinstance(data, Mapping) else {UNNAMED: data}
        try:
            arrays = {name: np.asarray(array) for name, array in named.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            raise DataError(f"the data is not an array of samples, nor a dict of them: {error}") from error
        return Dataset.of(ArrayReader("the data", arrays, inputs, preprocessing))
    path = Path(data)
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if path.is_dir() or is_image_name(path):
        return Dataset.of(ImageReader(path, inputs, preprocessing, class_names))
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return Dataset.of(ArrayReader(str(path), map_arrays(path), inputs, preprocessing))
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Dataset.of(VideoReader(path, inputs, preprocessing))
    raise DataError(f"{path} is not a folder of images, an image, a video, or an .npy or .npz file")


def open_inputs(
    paths: Sequence[Path], inputs: Sequence[TensorSpec], preprocessing: Preprocessing | None
) -> list[Dataset]:
    """Like `open_dataset` for each path, but arrays that fit the inputs as they are make a single call.

    A model with several inputs also takes one .npy file for each, in its own order.
    """
    if len(paths) == len(inputs) > 1 and all(path.suffix.lower() == ".npy" for path in paths):
        arrays = {spec.name: map_arrays(path)[UNNAMED] for spec, path in zip(inputs, paths, strict=True)}
        return [_call_or_samples(" + ".join(map(str, paths)), arrays, inputs)]
    return [
        _call_or_samples(str(path), map_arrays(path), inputs, preprocessing)
        if path.suffix.lower() in ARRAY_SUFFIXES and path.is_file()
        else open_dataset(path, inputs, preprocessing)
        for path in paths
    ]


def _call_or_samples(
    name: str,
    arrays: Mapping[str, Array],
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing | None = None,
) -> Dataset:
    columns = list(zip(inputs, arrays_for_inputs(name, arrays, inputs), strict=True))
    are_raw = preprocessing and any(
        holds_pictures(array) and spec.dtype != "uint8" for spec, array in columns
    )
    if not are_raw and all(spec.shape is not None and spec.allows(array.shape) for spec, array in columns):
        arrays = {spec.name: array[None] for spec, array in columns}
    return Dataset.of(ArrayReader(name, arrays, inputs, preprocessing))
