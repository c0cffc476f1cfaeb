"""The time of each layer, from a pass of its own: the timers inside a model slow it down."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgekit.bundle import LayerRecord
from edgekit.profiling import clock
from edgekit.profiling.energy_model import PICOJOULES_PER_MAC
from edgekit.profiling.records import LayerTime
from edgekit.profiling.subjects import Subject
from edgekit.profiling.timer import CallLog
from edgekit.runtime.session import Placement

_MOST_RUNS_IN_A_TURN = 100

# What edgekit's kernels, ONNX Runtime's and TensorRT's tactics say of themselves in their names.
_SPARSE_KERNEL = re.compile(r"2:4|sparse|sptensor", re.IGNORECASE)
_PRECISIONS = {"int8": r"int8|i8", "fp16": r"fp16|f16|_h\d+", "fp32": r"float|fp32|f32"}


class LayerLog:
    """Runs with layer timers alternate with whole calls, so that the two can be compared."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._steps: list[Placement] = []
        self._runs: list[list[float]] = []
        self._whole = CallLog()

    def take_turn(self, seconds: float) -> None:
        engine, inputs, call = self._subject.engine, self._subject.inputs, self._subject.call()
        call()  # Refills the caches after another model's turn.
        deadline = clock.now() + seconds
        for _ in range(_MOST_RUNS_IN_A_TURN):
            start = clock.now()
            timings = engine.time_layers(inputs)
            self._whole.take_turn(call, min(clock.now() - start, seconds) / 2)
            steps = [step for step, _ in timings]
            if steps != self._steps:  # Control flow, or a backend's own tuning, has changed the kernels.
                self._steps, self._runs = steps, []
            self._runs.append([step_s for _, step_s in timings])
            if clock.now() >= deadline:
                return

    @property
    def call_ms(self) -> float:
        return self._whole.latency().p50_ms

    def layers(self) -> tuple[LayerTime, ...]:
        stored = {layer.name: layer for layer in self._subject.manifest.layers}
        steps = self._steps
        if not any(step.macs for step in steps):  # TensorRT takes them from a bundle's manifest only.
            macs = {name: layer.macs for name, layer in stored.items()}
            steps = [replace(step, macs=sum(macs.pop(node, 0) for node in step.nodes)) for step in steps]
        medians_ms = 1e3 * np.median(self._runs, axis=0)
        return tuple(_layer_time(step, ms, stored) for step, ms in zip(steps, medians_ms, strict=True))


def arithmetic_mj(layers: Sequence[LayerTime]) -> float | None:
    """An estimate that leaves out memory traffic and static power, which usually cost far more."""
    picojoules = sum(
        layer.macs * PICOJOULES_PER_MAC[layer.precision] / (2 if layer.ran_sparse else 1)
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
