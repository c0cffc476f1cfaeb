"""Solving the layers in running order, each on the inputs that the layers before it now give."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from threadpoolctl import ThreadpoolController

from edgekit.arrays import Array
from edgekit.calibration.cohort import Cohort
from edgekit.calibration.moments import Moments, gather_moments
from edgekit.calibration.patches import input_rows, output_rows, position_count
from edgekit.calibration.running import Values
from edgekit.data import Dataset
from edgekit.errors import DataError
from edgekit.export.assembly import Draft
from edgekit.export.solver import QUICK, THOROUGH, Effort, Form, LayerSolver, Rows, Weights, best_caution
from edgekit.export.units import Unit, find_units
from edgekit.graph.nodes import name_of, names_of

_INDEPENDENT_VIEWS = 8
_LEAST_DEPTHWISE_ROWS = 2048
_KEPT_ROWS = 4096
_FILES_PER_UNSEEN = 5
_MOST_ENERGY_LOST = 3.0
"""A sample whose input has shrunk by more than this factor went far past some layer's INT8 range."""
_MOST_LEFT_OUT = 0.1
_LEAST_WEIGHTS_FOR_THREADS = 1 << 16

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Depth:
    """How much data and work a layer gets."""

    least_samples: int
    least_rows: int
    most_rows: int
    rows_per_column: int
    effort: Effort


ROUGH = Depth(least_samples=64, least_rows=4096, most_rows=16384, rows_per_column=10, effort=QUICK)
FULL = Depth(least_samples=256, least_rows=16384, most_rows=49152, rows_per_column=32, effort=THOROUGH)


def sweep(
    source: ir.Model,
    data: Dataset,
    forms: Mapping[str, Collection[Form]],
    positions: Mapping[str, int],
    depth: Depth,
    draft: Draft | None = None,
    chosen: Mapping[str, Form] | None = None,
) -> Iterator[tuple[str, dict[Form, Weights]]]:
    """Yields each layer's weights in each of its `forms`. `positions` is its output positions in one sample.

    With a draft, each layer's `chosen` form is installed there before the next is solved, and the source and
    the draft advance together. Without one, each layer is solved as if the others were untouched.
    """
    cohort = Cohort([source] if draft is None else [source, draft.model], data)
    files = {file: number for number, file in enumerate(dict.fromkeys(data.sources))}
    is_unseen = [files[file] % _FILES_PER_UNSEEN == _FILES_PER_UNSEEN - 1 for file in data.sources]
    blas = ThreadpoolController().select(user_api="blas")
    for name, unit in find_units(source.graph).items():
        if name not in forms:
            continue
        drafted = None if draft is None else draft.units[name]
        wanted = forms[name] if chosen is None else [chosen[name]]
        is_pruned = any(form.sparsity != "dense" for form in wanted)
        # BLAS's threads spin, so on a busy machine each small product would wait for a turn on a core.
        with blas.limit(limits=1 if unit.layer.weight.size < _LEAST_WEIGHTS_FOR_THREADS else None):
            moments, unseen, kept = _observe(cohort, unit, drafted, positions[name], depth, is_unseen)
            caution = 1.0
            if unseen is not None:
                caution = best_caution(unit.layer.matrix, moments, unseen, is_pruned)
                moments += unseen
            _log.debug("%s: %d rows, discounted by %g", name, moments.rows, caution)
            # Crops of one picture repeat one another, so they add fewer rows than they seem to.
            rows = min(moments.rows / caution, _INDEPENDENT_VIEWS * len(files) * positions[name])
            moments = replace(moments, rows=math.ceil(rows))
            solver = LayerSolver(unit.layer.matrix, unit.layer.sparsity, moments, depth.effort, kept)
            solved = solver.solve_all(forms[name])
        del moments, unseen, kept, solver  # Hundreds of megabytes for a wide layer.
        if draft is not None and chosen is not None:
            draft.install(name, solved[chosen[name]])
        yield name, solved


def _observe(
    cohort: Cohort, unit: Unit, drafted: Unit | None, positions: int, depth: Depth, is_unseen: Sequence[bool]
) -> tuple[Moments, Moments | None, Rows | None]:
    """What the layer reads, and what it would have to write for the source's result to come out.

    Gives the moments of most samples, those of the unseen ones, and a few rows if the layer is rectified.
    """
    layer, reader = unit.layer, drafted or unit
    columns = layer.weight.size // layer.out_channels
    # A depthwise layer fits a few weights for each channel, and its rows are the costliest to gather.
    least_rows = _LEAST_DEPTHWISE_ROWS if 1 < layer.groups == layer.in_channels else depth.least_rows
    rows = min(max(depth.rows_per_column * columns, least_rows), depth.most_rows)
    # Neighbouring positions say much the same, so a wide layer needs many samples however large they are.
    wanted_samples = max(depth.least_samples, columns // 2, math.ceil(rows / positions))

    result, source = name_of(unit.result), name_of(reader.source)
    skips = names_of([] if reader.skip is None else [reader.skip])
    original = name_of(unit.source)
    taps = [[result, source, *skips]] if drafted is None else [[result, original], [source, *skips]]
    samples = cohort.size_for(wanted_samples)
    kept: dict[int, list[Array]] = {}
    clipped: set[int] = set()
    keeps_rows = unit.is_rectified

    def observe(sample: int, values: list[Values]) -> tuple[Array, Array] | None:
        wanted, given = values[0][result], values[-1]
        if not wanted.size:  # Such as the head of a detector that found nothing.
            return None
        if _energy(values[0][original]) > _MOST_ENERGY_LOST * _energy(given[source]):
            clipped.add(sample)
        count, random = position_count(layer, wanted), np.random.default_rng(sample)
        picks = np.sort(random.permutation(count)[: math.ceil(rows / samples)])
        outputs = output_rows(layer, wanted, picks)
        added = np.zeros_like(outputs)
        for skip in skips:
            added = output_rows(layer, np.broadcast_to(given[skip], wanted.shape), picks)
        found = input_rows(layer, given[source], picks), outputs - added, added
        if keeps_rows:
            few = random.permutation(len(picks))[: math.ceil(_KEPT_ROWS / samples)]
            kept[sample] = [array[few] for array in found]
        return found[:2]

    aside: list[tuple[Array, Array]] = []

    def seen() -> Iterator[tuple[Array, Array]]:
        # No weights can undo such clipping, and one of those samples can outweigh all the rest.
        left_out: dict[int, tuple[Array, Array]] = {}
        for sample, found in enumerate(cohort.advance(taps, samples, observe)):
            if found is None:
                continue
            if sample in clipped:
                left_out[sample] = found
            elif is_unseen[sample] and layer.groups == 1:
                aside.append(found)
            else:
                yield found
        if len(left_out) > _MOST_LEFT_OUT * samples:
            clipped.clear()
            yield from left_out.values()
        elif left_out:
            _log.info("%s: %d of %d samples are left out", unit.name, len(left_out), samples)

    with np.errstate(over="ignore", invalid="ignore"):
        moments = gather_moments(seen())
        unseen = gather_moments(aside) if aside else None
    if not all(
        np.isfinite(m.covariance).all() and np.isfinite(m.cross).all() for m in (moments, unseen) if m
    ):
        raise DataError(
            f"the calibration data gives NaN or huge values at layer '{unit.name}'; "
            "check its preprocessing and the model's weights"
        )
    columns_kept = zip(*(kept[sample] for sample in sorted(kept.keys() - clipped)), strict=True)
    return moments, unseen, Rows(*map(np.concatenate, columns_kept)) if kept else None


def _energy(values: Array) -> float:
    return float(np.vdot(values, values))
