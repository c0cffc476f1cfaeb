"""The INT8 scale of each activation, and the spread of its channels."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.running import Slice, in_parallel
from edgekit.data import Dataset
from edgekit.errors import DataError
from edgekit.graph.nodes import names_of

Summary = TypeVar("Summary")

INT8_MAX = 127

# A float's leading bits are a logarithmic bin, 16 to the octave, so one pass needs no range in advance.
_DROPPED_BITS = 19
_BINS = 1 << (31 - _DROPPED_BITS)
_FINITE_BINS = int(np.float32(np.inf).view(np.int32)) >> _DROPPED_BITS
_EDGES = (np.arange(_FINITE_BINS, dtype=np.int32) << _DROPPED_BITS).view(np.float32).astype(np.float64)
_CANDIDATES = 128  # Eight octaves below the greatest value.
_LEAST_SCALE = 1e-12


def magnitude_histogram(values: Array) -> Array:
    bins = (np.ravel(values).view(np.int32) >> _DROPPED_BITS) & (_BINS - 1)
    return np.bincount(bins, minlength=_BINS)


def best_scale(histogram: Array) -> float:
    """The scale with the least squared error, of rounding and clipping together."""
    occupied = np.flatnonzero(histogram[1 : _FINITE_BINS - 1]) + 1
    if not occupied.size:
        return 1.0
    magnitudes = (_EDGES[occupied] + _EDGES[occupied + 1]) / 2
    limits = _EDGES[max(occupied[-1] + 2 - _CANDIDATES, 1) : occupied[-1] + 2]
    errors = squared_errors(magnitudes, limits, INT8_MAX)
    return max(float(limits[np.argmin(errors @ histogram[occupied])] / INT8_MAX), _LEAST_SCALE)


def squared_errors(magnitudes: Array, limits: Array, top_code: int) -> Array:
    """[limits, magnitudes]: of rounding and clipping together, when `top_code` stands for the limit."""
    limits = limits[:, None]
    step = limits / top_code
    rounding = np.where(magnitudes < step / 2, magnitudes**2, step**2 / 12)
    return np.where(magnitudes > limits, (magnitudes - limits) ** 2 + rounding, rounding)


def sample_histograms(model: ir.Model, names: Collection[str], data: Dataset) -> Iterator[dict[str, Array]]:
    """For each sample, the `magnitude_histogram` of each named float32 value."""
    return sample_summaries(model, names, data, lambda _, values: magnitude_histogram(values))


def scales_from(histograms: Iterable[Mapping[str, Array]], tokens: Collection[str] = ()) -> dict[str, float]:
    """Values that hold `tokens` keep a usual sample's greatest magnitude.

    There the rare large values belong to the few tokens that all others attend to, and clipping them does
    far more harm than their squared error says.
    """
    totals: dict[str, Array] = {}
    top_bins: dict[str, list[int]] = {name: [] for name in tokens}
    for sample in histograms:
        for name, histogram in sample.items():
            totals[name] = totals.get(name, 0) + histogram
            if name in top_bins:
                top_bins[name].append(np.flatnonzero(histogram[: _FINITE_BINS - 1]).max(initial=0))
    scales = {name: best_scale(total) for name, total in totals.items()}
    for name, bins in top_bins.items():
        scales[name] = max(scales[name], float(_EDGES[int(np.median(bins)) + 1]) / INT8_MAX)
    return scales


def channel_extremes(model: ir.Model, axes: Mapping[str, int], data: Dataset) -> dict[str, Array]:
    """For each value, named with its axis of channels, [samples, 2, channels]: the least and the greatest."""

    def extremes_of(name: str, values: Array) -> Array:
        others = _other_axes(values, axes[name])
        return np.stack([values.min(axis=others), values.max(axis=others)])

    return _stacked(model, axes, data, extremes_of)


def channel_fullness(peaks: Array) -> Array:
    """The share of the tensor's range that each channel may need, from [samples, channels] peaks.

    A channel that is steady from sample to sample has shown its range. One that fires rarely, as those that
    stand for a class do, may yet be the loudest.
    """
    greatest, usual = peaks.max(axis=0).astype(np.float64), np.median(peaks, axis=0)
    needed = np.divide(greatest**2, usual * greatest.max(), out=np.ones_like(greatest), where=usual > 0)
    return np.asarray(np.minimum(needed, 1))


def channel_moments(model: ir.Model, axes: Mapping[str, int], data: Dataset) -> dict[str, Array]:
    """For each value, named with its axis of channels, [2, channels]: the mean and the variance."""

    def moments_of(name: str, values: Array) -> Array:
        others = _other_axes(values, axes[name])
        return np.stack([values.mean(axis=others), values.var(axis=others)])

    return {
        name: np.stack([moments[:, 0].mean(axis=0), moments[:, 0].var(axis=0) + moments[:, 1].mean(axis=0)])
        for name, moments in _stacked(model, axes, data, moments_of).items()
    }


def _other_axes(values: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(values.ndim) if other != axis % values.ndim)


def _stacked(
    model: ir.Model, names: Collection[str], data: Dataset, summarise: Callable[[str, Array], Array]
) -> dict[str, Array]:
    samples = list(sample_summaries(model, list(names), data, summarise)) if names else []
    return {name: np.stack([sample[name] for sample in samples if name in sample]) for name in names}


def sample_summaries(
    model: ir.Model, names: Collection[str], data: Dataset, summarise: Callable[[str, Array], Summary]
) -> Iterator[dict[str, Summary]]:
    """For each sample, what `summarise` makes of each named value that is not empty."""
    run = Slice(model, names_of(model.graph.inputs), names)

    def measure(position: int) -> dict[str, Summary]:
        sample = data[position]
        values = run(sample.inputs)
        for name, array in values.items():
            if not np.isfinite(array).all():
                raise DataError(
                    f"{sample.source} makes the model's value '{name}' NaN or infinite; "
                    "check the sample's preprocessing and the model's weights"
                )
        return {name: summarise(name, array) for name, array in values.items() if array.size}

    always_empty = set(names)
    for summaries in in_parallel(measure, range(len(data))):
        always_empty -= summaries.keys()
        yield summaries
    if always_empty:
        raise DataError(
            f"the model's value '{min(always_empty)}' is empty for all of {len(data)} samples; "
            "give calibration data in which the model finds something"
        )
