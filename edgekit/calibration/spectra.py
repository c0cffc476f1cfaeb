"""How the magnitudes of a value are spread, channel by channel."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.ranges import sample_summaries
from edgekit.data import Dataset

BINS_PER_OCTAVE = 8
_DROPPED_BITS = 20
_BINS = 64 * BINS_PER_OCTAVE
_FIRST_BIN = int(np.float32(2.0**-32).view(np.int32)) >> _DROPPED_BITS
_MOST_POSITIONS = 512

EDGES = ((np.arange(_BINS + 1, dtype=np.int32) + _FIRST_BIN) << _DROPPED_BITS).view(np.float32).astype(float)


@dataclass(frozen=True)
class Spectrum:
    counts: Array
    """[channels, bins]: how often a magnitude lay between two neighbouring `EDGES`. Zeros are left out."""
    peaks: Array
    """[samples, channels]: the greatest magnitudes."""
    is_signed: bool
    rank: int


@dataclass(frozen=True)
class Glimpse:
    """Of one sample."""

    cells: Array
    """Indices into the flattened counts."""
    weight: float
    peaks: Array
    is_signed: bool
    rank: int


def bins_of(values: Array) -> Array:
    bits = np.abs(values, dtype=np.float32).view(np.int32)
    return np.asarray(((bits >> _DROPPED_BITS) - _FIRST_BIN).clip(0, _BINS - 1))


def glimpses(model: ir.Model, axes: Mapping[str, int | None], data: Dataset) -> Iterator[dict[str, Glimpse]]:
    """Each value is named with its axis of channels, or with None to count as one channel."""

    def glimpse(name: str, values: Array) -> Glimpse:
        axis = axes[name]
        rows = values.reshape(1, -1) if axis is None else np.moveaxis(values, axis, 0)
        rows = rows.reshape(len(rows), -1)
        least, greatest = rows.min(axis=1), rows.max(axis=1)
        positions = rows.shape[1]
        if positions > _MOST_POSITIONS and axis is not None:
            random = np.random.default_rng(int(bins_of(greatest).sum()))
            rows = rows[:, np.sort(random.permutation(positions)[:_MOST_POSITIONS])]
        cells = bins_of(rows) + _BINS * np.arange(len(rows), dtype=np.int32)[:, None]
        peaks, is_signed = np.maximum(greatest, -least), bool(least.min() < 0)
        return Glimpse(cells[rows != 0], positions / rows.shape[1], peaks, is_signed, values.ndim)

    return sample_summaries(model, list(axes), data, glimpse)


def spectra_from(samples: Iterable[Mapping[str, Glimpse]]) -> dict[str, Spectrum]:
    counts: dict[str, Array] = {}
    peaks: dict[str, list[Array]] = {}
    signed, ranks = set(), {}
    for sample in samples:
        for name, seen in sample.items():
            if name not in counts:
                counts[name], peaks[name] = np.zeros((len(seen.peaks), _BINS), np.float32), []
            np.add.at(counts[name].ravel(), seen.cells, np.float32(seen.weight))
            peaks[name].append(seen.peaks)
            ranks[name] = seen.rank
            if seen.is_signed:
                signed.add(name)
    return {
        name: Spectrum(counts[name], np.stack(peaks[name]), name in signed, ranks[name]) for name in counts
    }
