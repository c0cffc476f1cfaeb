"""The compressor of a spiking network, whose layers are solved on the spikes that they will get."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import Population
from edgekit.calibration.ranges import sample_histograms, scales_from
from edgekit.data import Dataset
from edgekit.export.assembly import Draft, assemble
from edgekit.export.compressor import RANGE_SAMPLES, Compressor, Recover
from edgekit.export.harm import Measure
from edgekit.export.placement import quantising_pair
from edgekit.export.solver import Form, Weights
from edgekit.export.solver.rounding import row_scales
from edgekit.export.spikes.closed_form import add_neurons, spikes_name
from edgekit.export.spikes.rescaling import in_units
from edgekit.export.spikes.shifting import SHIFT, shift_to_int8
from edgekit.export.spikes.sites import Site
from edgekit.export.spikes.thresholds import Grid
from edgekit.export.sweep import FULL, Depth
from edgekit.graph.layers import Precision
from edgekit.graph.nodes import name_of
from edgekit.graph.slicing import values_by_name
from edgekit.progress import ProgressDisplay

_DENSE = replace(FULL, least_rows=8192, most_rows=16384, rows_per_column=8)
"""With no mask to choose, the error that is left is the spikes' own, and more rows do not lower it."""


class SpikingCompressor(Compressor):
    """A layer spikes if its form has the network's precision, and there is a site before it."""

    def __init__(
        self,
        source: ir.Model,
        data: Dataset,
        macs: Mapping[str, int],
        measure: Measure,
        progress: ProgressDisplay,
        *,
        sites: Sequence[Site],
        grids: Mapping[str, Grid],
        precision: Precision,
    ) -> None:
        rescaled = in_units(source, {name: grid.units for name, grid in grids.items()})
        super().__init__(rescaled, data, macs, measure, progress)
        self._sites, self._grids, self._precision = sites, grids, precision
        self._real_layers = [name for name, unit in self.units.items() if unit.source.name not in grids]

    def assemble(self, forms: Mapping[str, Form], recovery: Recover | None = None) -> ir.Model:
        return shift_to_int8(super().assemble(forms, recovery))

    def uncorrected(self) -> ir.Model:
        """With the source's own weights, rounded to the nearest."""
        weights = {}
        for name, unit in self.units.items():
            form, matrix = Form(self._precision, unit.layer.sparsity), unit.layer.matrix
            scales = row_scales(matrix) if self._precision == "int8" else None
            stored = matrix if scales is None else np.rint(matrix / scales[:, None]).astype(np.int8)
            weights[name] = Weights(form, stored, unit.bias, scales)
        return shift_to_int8(assemble(self._draft({n: w.form for n, w in weights.items()}), weights))

    def populations(self, model: ir.Model) -> tuple[Population, ...]:
        """Those of an assembled model."""
        values, is_int8 = values_by_name(model.graph), self._precision == "int8"
        return tuple(
            Population(
                name=name,
                output=spikes_name(name),
                lowest=-SHIFT if is_int8 and grid.highest >= SHIFT else grid.lowest,
                is_signed=grid.lowest < 0,
            )
            for name, grid in self._grids.items()
            if spikes_name(name) in values
        )

    def _rich_depth(self, forms: Mapping[str, Form]) -> Depth:
        return _DENSE if all(form.sparsity == "dense" for form in forms.values()) else FULL

    def _draft(self, forms: Mapping[str, Form]) -> Draft:
        draft = Draft(self._source, (), {})
        graph, values = draft.model.graph, values_by_name(draft.model.graph)
        spiking = {name for name, form in forms.items() if form.precision == self._precision}
        for name in self._real_layers:
            if name in spiking and self._precision == "int8":
                node, source = draft.units[name].layer.node, draft.units[name].source
                pair = quantising_pair(graph, source, f"{name}.input", self._scales[name_of(source)])
                graph.insert_before(node, pair)
                node.replace_input_with(0, pair[-1].outputs[0])
        for site in self._sites:
            # A ConvTranspose is no unit, so the gate has no say in it.
            if site.layers & spiking or site.layers - self.units.keys():
                add_neurons(graph, values[site.name], self._grids[site.name])
        return draft

    @cached_property
    def _scales(self) -> dict[str, float]:
        names = {name_of(self.units[name].source) for name in self._real_layers}
        data = self._data.select(range(min(len(self._data), RANGE_SAMPLES)))
        return scales_from(sample_histograms(self._source, names, data))
