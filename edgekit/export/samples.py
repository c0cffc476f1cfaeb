"""Dividing the user's data between the solver and the judge."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.data import Dataset, open_dataset, synthetic_inputs
from edgekit.errors import DataError
from edgekit.export.sources import Source

LEAST_FOR_TOP1 = 50
"""With fewer files, the interval of a top-1 figure is several times the usual budget."""

_HELD_OUT_SHARE = 0.25
_MOST_HELD_OUT = 1000
_LEAST_JUDGED_VIEWS = 16
_SYNTHETIC_SAMPLES = 16

_SOLVER_MACS = 4e12
"""Bounds the solver's samples by the work of running them once."""
_SOLVER_SAMPLES = (256, 4096)
_MOST_WITH_CROPS = 1024
_VIEWS_PER_PICTURE = 24
_REMEMBERED_BYTES = 160 << 20


@dataclass(frozen=True)
class Samples:
    fitted: Dataset
    held_out: Dataset
    """No file is on both sides."""
    trainable: Dataset
    """All that is not held out, of which `fitted` may be only a part."""


def divide(calib: Dataset, val: Dataset | None, macs: int) -> Samples:
    if val is None:
        if len(calib) < 2:
            raise DataError(
                f"{calib.reader.name} holds one sample, and accuracy is judged on samples that the solver "
                "did not see; give more, or give --val"
            )
        held = max(
            round(_HELD_OUT_SHARE * len(calib)), LEAST_FOR_TOP1 * (len(calib) >= 2 * LEAST_FOR_TOP1), 1
        )
        calib, val = calib.split(min(held, _MOST_HELD_OUT))
    else:
        calib = _without_files_of(calib, val)
    most = int(np.clip(_SOLVER_MACS / max(macs, 1), *_SOLVER_SAMPLES))
    fitted = calib.shuffled().select(range(min(len(calib), most)))
    fitted = fitted.with_crops(min(most, _MOST_WITH_CROPS, _VIEWS_PER_PICTURE * len(fitted)))
    held_out = (val if val.reader.is_ordered else val.shuffled()).with_crops(_LEAST_JUDGED_VIEWS)
    return Samples(
        fitted.remembered(_REMEMBERED_BYTES), held_out.remembered(_REMEMBERED_BYTES), calib.shuffled()
    )


def _without_files_of(calib: Dataset, val: Dataset) -> Dataset:
    def identity(dataset: Dataset, position: int) -> object:
        if dataset.reader.has_views:
            return Path(sources[dataset is val][position]).resolve()
        return hash(tuple(array.tobytes() for array in dataset[position].inputs.values()))

    sources = calib.sources, val.sources
    judged = {identity(val, position) for position in range(len(val))}
    kept = calib.select(position for position in range(len(calib)) if identity(calib, position) not in judged)
    if not len(kept):
        raise DataError(
            "every calibration sample is also in --val, which must hold samples that the solver did not see; "
            "give other samples, or leave --val out so that some are held back"
        )
    return kept


def synthetic_samples(source: Source) -> Dataset:
    """To judge a change of float type when there is no data."""
    calls = [
        synthetic_inputs(source.inputs, source.preprocessing, seed) for seed in range(_SYNTHETIC_SAMPLES)
    ]
    return open_dataset({name: np.stack([call[name] for call in calls]) for name in calls[0]}, source.inputs)
