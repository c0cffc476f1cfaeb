"""A bundle's check inputs, their expected outputs, and how far a right engine may stray from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.bundle import CheckCase, Preprocessing, TensorSpec, compare_runs
from edgekit.bundle.manifest import Spiking
from edgekit.bundle.plain import bundle_of
from edgekit.calibration.running import Slice
from edgekit.data import synthetic_inputs
from edgekit.export.centring import removed_middle
from edgekit.graph.layers import Layer, weight_layers
from edgekit.graph.nodes import constant, is_op, names_of, operand
from edgekit.runtime.reference import reference_engine

_LEAST_CASES = 4
_MOST_CASES = 32
_WANTED_VALUES = 256
"""An output of a few numbers needs many cases for a steady error figure."""
_MOST_BYTES = 32 << 20

_LEAST_TOLERANCE = 0.02
"""Covers backends that run float32 as TF32 or float16."""
_HEADROOM = 1.5
_SCALE_NUDGES = (0.99, 1.01)
_WEIGHT_NOISE = 2.0**-10


@dataclass(frozen=True)
class Checks:
    cases: list[CheckCase]
    tolerances: dict[str, float]
    notes: list[str]
    """What the checks cannot catch."""


def make_checks(
    model: ir.Model,
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing | None,
    spiking: Spiking | None = None,
) -> Checks:
    cases = _cases(model, inputs, preprocessing)
    expected = [case.outputs for case in cases]

    def errors(variant: ir.Model) -> dict[str, float]:
        run = Slice(variant, names_of(model.graph.inputs), names_of(model.graph.outputs))
        actual = [run(case.inputs) for case in cases]
        return {name: difference.error for name, difference in compare_runs(expected, actual).items()}

    noise = [errors(_rounded_otherwise(model, nudge, spiking is not None)) for nudge in _SCALE_NUDGES]
    tolerances = {
        name: max(_LEAST_TOLERANCE, *(_HEADROOM * trial[name] for trial in noise)) for name in expected[0]
    }
    if unsteady := [name for name, tolerance in tolerances.items() if not np.isfinite(tolerance)]:
        reason = f"the shape or finiteness of output '{unsteady[0]}' changes with rounding"
        return Checks([], {}, [f"New engines will not be checked: {reason}."])
    notes = [
        f"The check of new engines is weak: it still passes with layer '{layer.name}' zeroed."
        for layer in _trial_layers(weight_layers(model.graph))
        if all(error <= tolerances[name] for name, error in errors(_zeroed(model, layer)).items())
    ]
    return Checks(cases, tolerances, notes)


def _cases(model: ir.Model, inputs: Sequence[TensorSpec], steps: Preprocessing | None) -> list[CheckCase]:
    cases: list[CheckCase] = []
    values = size = 0
    with reference_engine(bundle_of(ir.serde.serialize_model(model))) as engine:
        while len(cases) < _LEAST_CASES or (values < _WANTED_VALUES and len(cases) < _MOST_CASES):
            feed = synthetic_inputs(inputs, steps, seed=len(cases))
            outputs = engine.run(feed)
            cases.append(CheckCase(feed, outputs))
            values += min(array.size for array in outputs.values())
            size += sum(array.nbytes for array in (*feed.values(), *outputs.values()))
            if size > _MOST_BYTES:
                break
    return cases


def _rounded_otherwise(model: ir.Model, nudge: float, is_spiking: bool) -> ir.Model:
    """As right as the model, with every rounding falling anew. Right engines differ by no more than this.

    One code that rounds the other way changes others downstream, until the errors are unrelated. Moving
    the activation scales a little has that effect at once.
    """
    variant, random = model.clone(), np.random.default_rng(int(nudge * 1000))
    quantisers = [node for node in variant.graph if is_op(node, "QuantizeLinear")]
    if is_spiking:  # Neurons count in whole units, so only the inputs' scales can move.
        quantisers = [node for node in quantisers if constant(operand(node, 1)) != 1]
    # Moving a centred value's scale would take its zero off its code, which no right engine does.
    for scale in {operand(node, 1) for node in quantisers if removed_middle(operand(node, 0)) is None}:
        _edit(scale, lambda array: array * nudge)
    for layer in weight_layers(variant.graph):
        if layer.weight.dtype.kind == "f":
            _edit(operand(layer.node, 1), lambda array: array * random.normal(1, _WEIGHT_NOISE, array.shape))
    return variant


def _trial_layers(layers: list[Layer]) -> list[Layer]:
    return list(dict.fromkeys([layers[0], layers[len(layers) // 2], layers[-1]])) if layers else []


def _zeroed(model: ir.Model, layer: Layer) -> ir.Model:
    variant = model.clone()
    weight = operand(variant.graph.node(layer.name), 1)
    while constant(weight) is None and (node := weight.producer()) is not None:
        weight = operand(node, 0)
    _edit(weight, np.zeros_like)
    return variant


def _edit(value: ir.Value, change: Callable[[Array], Array]) -> None:
    array = constant(value)
    if array is not None and value.is_initializer():
        value.const_value = ir.tensor(np.asarray(change(array), array.dtype), name=value.name)
