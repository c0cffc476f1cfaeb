"""Solves layers in the forms that are asked for, keeps the solutions, and assembles graphs from them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain

import onnx_ir as ir

from edgekit.calibration.ranges import sample_histograms, scales_from
from edgekit.data import Dataset
from edgekit.export.assembly import Draft, assemble
from edgekit.export.centring import keeping_zero_exact
from edgekit.export.harm import Measure, Probe
from edgekit.export.placement import measured_values
from edgekit.export.solver import Form, Weights
from edgekit.export.sweep import FULL, ROUGH, Depth, sweep
from edgekit.export.units import find_units
from edgekit.graph.attention import after_attention, after_choice
from edgekit.graph.nodes import name_of
from edgekit.progress import ProgressDisplay

_LEAST_RICH_SOURCES = 32
RANGE_SAMPLES = 128
_SURVEY_SAMPLES = 256
_PROBE_SAMPLES = 16
_CHEAP_PROBE_SAMPLES = 64
_CHEAP_MACS = 100_000_000

Recover = Callable[[Mapping[str, Weights], Mapping[str, float]], Mapping[str, Weights]]
"""Improves the layers' weights, given the activations' scales."""


class Compressor:
    def __init__(
        self,
        source: ir.Model,
        data: Dataset,
        macs: Mapping[str, int],
        measure: Measure,
        progress: ProgressDisplay,
    ) -> None:
        self._source = source
        self._data = data
        self._measure = measure
        self._progress = progress
        self.has_rich_data = len(set(data.sources)) >= _LEAST_RICH_SOURCES
        """With few files the error comes from what they do not show, and more work would not lower it."""
        self.units = find_units(source.graph)
        self.source_forms = {name: Form("fp32", unit.layer.sparsity) for name, unit in self.units.items()}
        self._positions = {
            name: max(macs[name] // unit.layer.weight.size, 1) for name, unit in self.units.items()
        }
        self._solutions: dict[tuple[str, Form], Weights] = {}

        # Harm is measured on samples that the survey did not fit, unless there are too few to spare.
        wanted = _CHEAP_PROBE_SAMPLES if sum(macs.values()) < _CHEAP_MACS else _PROBE_SAMPLES
        spared = min(wanted, len(data) // 3)
        self._probe_data = data.select(range(len(data) - spared if spared else 0, len(data)))
        self._survey_data = data.select(
            range(min(len(data) - spared, _SURVEY_SAMPLES * wanted // _PROBE_SAMPLES))
        )

    def survey(self, forms: Mapping[str, Collection[Form]]) -> None:
        """Roughly solves each layer by itself, in those of the forms that have no solution yet."""
        missing = {
            name: unsolved
            for name, wanted in forms.items()
            if (
                unsolved := [
                    f for f in wanted if self._needs_data(name, f) and (name, f) not in self._solutions
                ]
            )
        }
        if missing:
            solved = sweep(self._source, self._survey_data, missing, self._positions, ROUGH)
            for name, weights in self._progress.track("Surveying layers", solved, len(missing)):
                self._solutions |= {(name, form): found for form, found in weights.items()}

    def solve(self, chosen: Mapping[str, Form], spares: Mapping[str, Collection[Form]]) -> None:
        """Solves the whole network in the chosen forms. Spare forms are solved on the same inputs."""
        if not any(self._needs_data(name, form) for name, form in chosen.items()):
            return
        draft = self._draft(chosen)
        forms = {name: {form, *spares.get(name, ())} for name, form in chosen.items()}
        depth = (
            self._rich_depth(chosen)
            if self.has_rich_data
            else replace(ROUGH, least_samples=FULL.least_samples)
        )
        # After attention, fitting a layer to undo earlier errors was found to add more error than it removed.
        # After a choice of rows, the two networks' rows need not even be of the same thing.
        unfit = after_attention(self._source.graph) | after_choice(self._source.graph)
        alone = {name: forms[name] for name in forms if self.units[name].layer.node in unfit}
        absorbing = {name: forms[name] for name in forms if name not in alone}
        solved = chain(
            sweep(self._source, self._data, absorbing, self._positions, depth, draft, chosen),
            sweep(self._source, self._data, alone, self._positions, depth),
        )
        for name, weights in self._progress.track("Solving layers", solved, len(forms)):
            self._solutions |= {(name, form): found for form, found in weights.items()}

    def forget(self) -> None:
        self._solutions.clear()

    def assemble(self, forms: Mapping[str, Form], recovery: Recover | None = None) -> ir.Model:
        """Layers that are not named stay as they are."""
        # A refitted float layer makes up for its neighbours' errors, and is of no use if they have none.
        is_fitted = any(self._needs_data(name, form) for name, form in forms.items())
        weights = {name: self._weights(name, form, is_fitted) for name, form in forms.items()}
        return assemble(
            self._draft(forms), recovery(weights, self._scales_for(forms)) if recovery else weights
        )

    def harm(self, forms: Mapping[str, Form]) -> float:
        return self._probe.harm(self.assemble(forms))

    def pruning_harms(self, forms: Mapping[str, list[Form]]) -> dict[str, list[float]]:
        """The harm of each form of each layer's weights, with all else as it is in the source.

        Only a layer's last form is run. The others harm in proportion to their error at the layer itself.
        """

        def variant(name: str) -> ir.Model:
            draft = Draft(self._source, (), {})
            draft.install(name, self._solutions[name, forms[name][-1]])
            return draft.model

        harms = {}
        for name, harm in self._layer_harms("Ranking layers for pruning", forms, variant).items():
            *milder, last = (self._solutions[name, form].misfit for form in forms[name])
            harms[name] = [*(harm * min(misfit / max(last, 1e-30), 1) for misfit in milder), harm]
        return harms

    def narrowing_harms(self, forms: Mapping[str, Form]) -> dict[str, float]:
        """The harm of each layer's form, the rounding of its inputs included."""
        stage = "Ranking layers for precision"
        return self._layer_harms(stage, forms, lambda name: self.assemble({name: forms[name]}))

    def _layer_harms(
        self, stage: str, names: Collection[str], variant: Callable[[str], ir.Model]
    ) -> dict[str, float]:
        return dict(self._progress.track(stage, self._probe.layer_harms(names, variant), len(names)))

    def _rich_depth(self, forms: Mapping[str, Form]) -> Depth:
        return FULL

    def _draft(self, forms: Mapping[str, Form]) -> Draft:
        int8 = [name for name, form in forms.items() if form.precision == "int8"]
        return Draft(self._source, int8, self._scales_for(forms))

    def _scales_for(self, forms: Mapping[str, Form]) -> Mapping[str, float]:
        return self._scales if any(form.precision == "int8" for form in forms.values()) else {}

    def _needs_data(self, name: str, form: Form) -> bool:
        return form.precision == "int8" or form.sparsity != self.source_forms[name].sparsity

    def _weights(self, name: str, form: Form, is_fitted: bool) -> Weights:
        if self._needs_data(name, form) or (is_fitted and (name, form) in self._solutions):
            return self._solutions[name, form]
        return Weights(form, self.units[name].layer.matrix, self.units[name].bias)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._source, self._probe_data, self._measure)

    @cached_property
    def _scales(self) -> dict[str, float]:
        data = self._data.select(range(min(len(self._data), RANGE_SAMPLES)))
        names = measured_values(self._source.graph, self.units.values())
        histograms = sample_histograms(self._source, names, data)
        tokens = {name_of(unit.source) for unit in self.units.values() if unit.layer.op_type == "MatMul"}
        scales = scales_from(self._progress.track("Measuring ranges", histograms, len(data)), tokens)
        return keeping_zero_exact(self.units.values(), scales)
