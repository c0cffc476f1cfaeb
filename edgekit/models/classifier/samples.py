"""Labelled pictures or arrays: listed, brought to the model's size once, and then drawn in batches."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgekit.arrays import Array, Shape
from edgekit.bundle import Preprocessing
from edgekit.calibration.running import in_parallel
from edgekit.data import preprocess
from edgekit.data.array_files import map_arrays
from edgekit.data.array_reader import LABEL_KEYS, holds_pictures
from edgekit.data.images import find_images
from edgekit.errors import DataError
from edgekit.progress import ProgressDisplay

_MOST_CLASSES = 100_000
_SHIFT_SHARE = 1 / 8
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 1000


@dataclass(frozen=True)
class Listing:
    """What the data holds, before any picture is decoded."""

    items: Sequence[Path | Array]
    labels: Array
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, paths: Sequence[Path], class_names: Sequence[str] = ()) -> "Listing":
        """`class_names` are those of the training data, when this is other data."""
        items: list[Path | Array] = []
        classes: list[str] = []
        for path in paths:
            found, named = _pictures_in(path) if path.is_dir() else _rows_in(path)
            items += found
            classes += named
        if len({_kind(item) for item in items}) > 1:
            raise DataError("the data mixes pictures with preprocessed arrays, or arrays of several shapes")
        if not class_names and all(name.isdecimal() for name in classes):
            labels = np.array([min(int(name), _MOST_CLASSES) for name in classes])
            if labels.max() == _MOST_CLASSES:
                raise DataError(f"a class has a number of {_MOST_CLASSES} or more; number them from 0")
            return cls(items, labels, ())
        numbers = {name: number for number, name in enumerate(class_names or sorted(set(classes)))}
        if unknown := sorted(set(classes) - numbers.keys()):
            raise DataError(f"the training data has no class {unknown[0]!r}; name the folders alike")
        return cls(items, np.array([numbers[name] for name in classes]), tuple(numbers))

    @property
    def input_shape(self) -> Shape | None:
        """That of one sample, if they are arrays that the model takes as they are."""
        return _kind(self.items[0])

    @property
    def picture_size(self) -> Shape | None:
        """If the pictures came as arrays."""
        first = self.items[0]
        return None if isinstance(first, Path) else first.shape[:2]


@dataclass(frozen=True)
class Samples:
    values: Array
    """uint8 pictures with their channels last, if there are `steps`. Otherwise the model's inputs."""
    labels: Array
    steps: Preprocessing | None
    rows: Array
    """Those of `values` and `labels` that belong to this set."""

    @classmethod
    def read(cls, listing: Listing, steps: Preprocessing | None, progress: ProgressDisplay) -> "Samples":
        """They are kept in a temporary file, so that their number is not bound by memory."""
        raw = steps and steps.model_copy(update={"scale": 1, "mean": (0,), "std": (1,), "layout": "nhwc"})

        def read(index: int) -> Array:
            item = listing.items[index]
            if raw is not None:
                return np.asarray(preprocess(item, raw, order="rgb", dtype="uint8")[0])
            values = np.asarray(item, np.float32)
            if not np.isfinite(values).all():
                raise DataError(f"sample {index} holds values that are NaN or infinite; remove it")
            return values

        first, count = read(0), len(listing.items)
        samples = progress.track("Reading the data", in_parallel(read, range(count)), count)
        try:
            with tempfile.TemporaryFile() as file:
                file.writelines(sample.tobytes() for sample in samples)
                file.flush()
                values = np.memmap(file, first.dtype, "r", shape=(count, *first.shape))
        except OSError as error:
            raise DataError(f"cannot keep the data ({error}); set $TMPDIR to a larger disk") from error
        return cls(np.asarray(values), listing.labels, steps, np.arange(count))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.values.data)
        digest.update(self.labels[self.rows].tobytes() + self.rows.tobytes() + repr(self.steps).encode())
        return digest.hexdigest()[:16]

    def shuffled(self) -> "Samples":
        return replace(self, rows=np.random.default_rng(0).permutation(self.rows))

    def hold_out(self) -> tuple["Samples", "Samples"]:
        """The rest, and a tenth. It is the same tenth for any seed."""
        order = self.shuffled().rows
        count = int(np.clip(_HELD_OUT_SHARE * len(order), 1, _MOST_HELD_OUT))
        return replace(self, rows=order[count:]), replace(self, rows=order[:count])

    def part(self, start: int, count: int) -> tuple[Tensor, Tensor]:
        """Inputs, as a deployed model would get them, and labels."""
        rows = self.rows[start : start + count]
        return self.as_input(torch.from_numpy(self.values[rows])), torch.from_numpy(self.labels[rows])

    def draw(self, count: int, flip: bool, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Values for `as_input`, and labels. Each picture is shifted, and perhaps mirrored."""
        rows = random.choice(self.rows, count, replace=count > len(self))
        values = self.values[rows]
        if self.steps is not None:
            height, width = values.shape[1:3]
            down, across = int(_SHIFT_SHARE * height), int(_SHIFT_SHARE * width)
            padded = np.pad(values, [(0, 0), (down, down), (across, across), (0, 0)], "reflect")
            moves = random.integers([2 * down + 1, 2 * across + 1, 1 + flip], size=(count, 3)).tolist()
            for index, (top, left, is_mirrored) in enumerate(moves):
                crop = padded[index, top : top + height, left : left + width]
                values[index] = crop[:, ::-1] if is_mirrored else crop
        return torch.from_numpy(values), torch.from_numpy(self.labels[rows])

    def as_input(self, values: Tensor) -> Tensor:
        """On the device of `values`, to which pictures travel as bytes."""
        if self.steps is None:
            return values
        mean, std = (torch.tensor(each, device=values.device) for each in (self.steps.mean, self.steps.std))
        return torch.addcmul(-mean / std, values.float(), self.steps.scale / std).permute(0, 3, 1, 2)


def _kind(item: Path | Array) -> Shape | None:
    return None if isinstance(item, Path) or item.dtype == np.uint8 else item.shape


def _pictures_in(folder: Path) -> tuple[list[Path], list[str]]:
    files = find_images(folder)
    if not files:
        raise DataError(f"{folder} holds no pictures; give a folder for each class, or name an .npz file")
    if loose := [file for file in files if file.parent == folder]:
        raise DataError(
            f"{loose[0]} has no class; put each picture in a folder that is named after its class"
        )
    return files, [file.relative_to(folder).parts[0] for file in files]


def _rows_in(path: Path) -> tuple[list[Array], list[str]]:
    if not path.is_file() or path.suffix.lower() != ".npz":
        raise DataError(f"{path} is not a folder of pictures or an .npz file; check the path")
    arrays = map_arrays(path)
    labels = next((arrays.pop(key) for key in LABEL_KEYS if key in arrays), None)
    if labels is None or len(arrays) != 1 or labels.dtype.kind not in "iu" or (labels < 0).any():
        raise DataError(f"{path} must hold one array of samples, and class numbers from 0 up in 'labels'")
    (values,) = map(np.asarray, arrays.values())
    if not labels.size or values.shape[:1] != (labels.size,):
        raise DataError(f"{path} has {labels.size} labels for samples of the shape {list(values.shape)}")
    if not holds_pictures(values) and (values.dtype.kind != "f" or values.ndim < 2):
        raise DataError(
            f"{path} holds {values.dtype} {list(values.shape)}; expected uint8 RGB pictures, "
            "[samples, height, width, 3], or float inputs for the model"
        )
    return list(values), list(map(str, labels.ravel().tolist()))
