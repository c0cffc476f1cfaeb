"""The time of each layer, from a pass of its own: the timers inside a model slow it down."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from edgekit.bundle import LayerRecord
from edgekit.profiling import clock
from edgekit.profiling.records import LayerTime
from edgekit.profiling.subjects import Subject
from edgekit.profiling.timer import CallLog
from edgekit.runtime.session import Placement

_MOST_RUNS = 200

# What edgekit's kernels, ONNX Runtime's and TensorRT's tactics say of themselves in their names.
_SPARSE_KERNEL = re.compile(r"2:4|sparse|sptensor", re.IGNORECASE)
_PRECISIONS = {"int8": r"int8|i8", "fp16": r"fp16|f16|_h\d+", "fp32": r"float|fp32|f32"}

# Horowitz, "Computing's energy problem", ISSCC 2014: a multiply and an add at 45 nm.
_PICOJOULES_PER_MAC = {"int8": 0.23, "fp16": 1.5, "fp32": 4.6}


def time_layers(subject: Subject, seconds: float) -> tuple[tuple[LayerTime, ...], float]:
    """With the milliseconds of a whole call. The two take turns, so that they can be compared."""
    runs: list[list[tuple[Placement, float]]] = []
    whole, deadline = CallLog(), clock.now() + seconds
    while len(runs) < 2 or (clock.now() < deadline and len(runs) < _MOST_RUNS):
        start = clock.now()
        runs.append(subject.engine.time_layers(subject.inputs))
        whole.take_turn(subject.call(), min(clock.now() - start, seconds) / 2)
    medians = np.median([[step_s for _, step_s in run] for run in runs], axis=0)
    by_name = {layer.name: layer for layer in subject.manifest.layers}
    steps = zip(runs[0], medians, strict=True)
    return tuple(
        _layer_time(step, 1e3 * median, by_name) for (step, _), median in steps
    ), whole.latency().p50_ms


def arithmetic_mj(layers: Sequence[LayerTime]) -> float | None:
    """An estimate that leaves out memory traffic and static power, which usually cost far more."""
    picojoules = sum(
        layer.macs * _PICOJOULES_PER_MAC[layer.precision] / (2 if layer.ran_sparse else 1)
        for layer in layers
        if layer.precision
    )
    return picojoules / 1e9 or None


def _layer_time(step: Placement, ms: float, stored: Mapping[str, LayerRecord]) -> LayerTime:
    layers = [stored[node] for node in step.nodes if node in stored]
    # The kernel's word comes first: a backend may run an INT8 layer in float.
    precisions = [name for name, pattern in _PRECISIONS.items() if re.search(pattern, step.kernel)]
    return LayerTime(
        name=next(iter([*(layer.name for layer in layers), *step.nodes]), step.kernel),
        kernel=step.kernel,
        ms=ms,
        macs=step.macs,
        gmacs_per_s=step.macs / ms / 1e6 if step.macs and ms > 0 else None,
        precision=next(iter([*precisions, *(layer.precision for layer in layers)]), None),
        weights_2_4=any(layer.sparsity != "dense" for layer in layers),
        ran_sparse=bool(_SPARSE_KERNEL.search(step.kernel)),
    )
