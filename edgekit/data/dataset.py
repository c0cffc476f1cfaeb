"""A list of samples that are read only when asked for, so memory does not grow with their number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import DataError


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, Array]
    """Ready for one call of the model, batch axis included."""
    source: str
    """The image file or array row. Crops of one picture share it."""
    label: int | None
    copies: int = 1
    """How often the sample is repeated in `inputs`, to fill a batch of a fixed size."""


class Reader(Protocol):
    """Image files, video frames or array rows."""

    name: str
    has_views: bool
    is_ordered: bool
    """Whether the samples follow one another in time."""
    copies: int
    sources: Sequence[str]
    labels: Sequence[int] | None

    def read(self, index: int, view: int) -> dict[str, Array]:
        """View 0 is the sample as the model would meet it. Any other number seeds a random crop."""

    def check_labels(self, class_count: int) -> None:
        """Raises if the labels are missing, or cannot be trusted for a model with that many classes."""


class _Remembering:
    """Keeps the first samples that are read, since decoding a picture can outlast running a small model."""

    def __init__(self, reader: Reader, max_bytes: int) -> None:
        self.name, self.has_views, self.copies = reader.name, reader.has_views, reader.copies
        self.sources, self.labels, self.is_ordered = reader.sources, reader.labels, reader.is_ordered
        self.reader = reader
        self._room = max_bytes
        self._kept: dict[tuple[int, int], dict[str, Array]] = {}

    def read(self, index: int, view: int) -> dict[str, Array]:
        inputs = self._kept.get((index, view))
        if inputs is None:
            inputs = self.reader.read(index, view)
            if self._room > 0:
                self._room -= sum(array.nbytes for array in inputs.values())
                self._kept[index, view] = inputs
        return dict(inputs)

    def check_labels(self, class_count: int) -> None:
        self.reader.check_labels(class_count)


@dataclass(frozen=True)
class Dataset:
    reader: Reader
    entries: tuple[tuple[int, int], ...]
    """For each sample, the reader's index and the view."""

    @classmethod
    def of(cls, reader: Reader) -> "Dataset":
        return cls(reader, tuple((index, 0) for index in range(len(reader.sources))))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> Sample:
        index, view = self.entries[position]
        label = None if self.reader.labels is None else self.reader.labels[index]
        return Sample(self.reader.read(index, view), self.reader.sources[index], label, self.reader.copies)

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    @property
    def sources(self) -> list[str]:
        """For each sample, without reading it."""
        return [self.reader.sources[index] for index, _ in self.entries]

    def labels(self, class_count: int) -> Array:
        """For each sample. Raises if there are none, or they do not suit a model with that many classes."""
        self.reader.check_labels(class_count)
        labels = np.asarray(self.reader.labels)[[index for index, _ in self.entries]]
        outside = np.flatnonzero((labels < 0) | (labels >= class_count))
        if outside.size:
            raise DataError(
                f"{self.sources[outside[0]]} has the label {labels[outside[0]]}, "
                f"but the model's classes are 0 to {class_count - 1}"
            )
        return labels

    def select(self, positions: Iterable[int]) -> "Dataset":
        return replace(self, entries=tuple(self.entries[position] for position in positions))

    def remembered(self, max_bytes: int) -> "Dataset":
        """For data that is read many times. The samples' arrays are then shared, and must not be changed."""
        return replace(self, reader=_Remembering(self.reader, max_bytes))

    def shuffled(self, seed: int = 0) -> "Dataset":
        return self.select(np.random.default_rng(seed).permutation(len(self)))

    def split(self, held_out: int, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """The rest, and the samples of `held_out` random sources. No source is on both sides.

        A recording gives its last samples, since random ones would each have a near twin on the other side.
        """
        indices = np.array([index for index, _ in self.entries])
        sources = np.unique(indices)
        order = sources[::-1] if self.reader.is_ordered else np.random.default_rng(seed).permutation(sources)
        is_held = np.isin(indices, order[:held_out])
        return self.select(np.flatnonzero(~is_held)), self.select(np.flatnonzero(is_held))

    def without_crops(self) -> "Dataset":
        return replace(self, entries=tuple(entry for entry in self.entries if not entry[1]))

    def as_opened(self) -> "Dataset":
        """Without crops, and with the reader that it was made from, which may know more of each sample."""
        reader = self.reader.reader if isinstance(self.reader, _Remembering) else self.reader
        return replace(self.without_crops(), reader=reader)

    def with_crops(self, count: int) -> "Dataset":
        """Adds seeded random crops of the pictures, in turn, up to `count` samples. Arrays gain nothing."""
        if not self.reader.has_views or not self.entries:
            return self
        crops = tuple((self.entries[view % len(self)][0], view) for view in range(len(self), count))
        return replace(self, entries=self.entries + crops)
