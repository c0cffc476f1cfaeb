"""From a fusion graph to an INT8 bundle, calibrated on simulated frames."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.running import Values
from edgekit.data import Dataset
from edgekit.export import ExportReport, export_model
from edgekit.models.fusion.pairs import Pair
from edgekit.models.fusion.protocol import psnr
from edgekit.models.fusion.simulation import draw_sample

MOST_DROP = 0.3
"""In decibels."""

_SIDE = 192
_SAMPLES_PER_PAIR = 4
_MOST_SAMPLES = 96
_BEST_COUNTED = 36
"""In decibels. Beyond this an error of one code, which nobody sees, would count as a large loss."""


def export_bundle(
    graph: Path, output: Path, pairs: Sequence[Pair], held_out: Sequence[Pair], progress: bool = False
) -> ExportReport:
    """Layers that training made 2:4 stay so, and the others stay dense."""
    side = min(_SIDE, *(min(pair.nir.shape) for pair in (*pairs, *held_out)))
    (calib, _), (val, truths) = _frames(pairs, side), _frames(held_out, side)
    truth_of = {colour.tobytes(): truth for colour, truth in zip(val["colour"], truths, strict=True)}

    def decibels(outputs: Sequence[Values], samples: Dataset) -> float:
        scores = [
            psnr(result["fused"], truth_of[sample.inputs["colour"].tobytes()])
            for result, sample in zip(outputs, samples, strict=True)
        ]
        return float(np.minimum(scores, _BEST_COUNTED).mean())

    return export_model(
        graph,
        output,
        calib=calib,
        val=val,
        target="cpu",
        metric=decibels,
        max_drop=MOST_DROP,
        progress=progress,
    )


def _frames(pairs: Sequence[Pair], side: int) -> tuple[dict[str, Array], Array]:
    """The graph's inputs, and the right answers."""
    random = np.random.default_rng(len(pairs))
    count = min(_SAMPLES_PER_PAIR * max(len(pairs), 4), _MOST_SAMPLES)
    colour, nir, truth = map(
        np.stack, zip(*(draw_sample(pairs, side, random) for _ in range(count)), strict=True)
    )
    gain = np.maximum(colour.max((1, 2, 3), keepdims=True), 1)
    colour, nir, truth = (np.rint(255 * part).astype(np.uint8) for part in (colour / gain, nir, truth))
    return {"colour": colour, "nir": nir, "gain": gain}, truth
