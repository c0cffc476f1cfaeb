"""From a float model to a spiking one that is within the budget, or to the number of steps that would be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from edgekit.bundle.manifest import MOST_STEPS, Spiking, StepAccuracy
from edgekit.calibration.spectra import Spectrum, glimpses, spectra_from
from edgekit.data import Dataset
from edgekit.errors import BudgetError
from edgekit.export.gate import Gate, Outcome
from edgekit.export.harm import Measure
from edgekit.export.options import Options, spiking_precision
from edgekit.export.spikes.compressor import SpikingCompressor
from edgekit.export.spikes.sites import find_sites
from edgekit.export.spikes.thresholds import calibrate
from edgekit.export.verdict import AnyJudge
from edgekit.graph.layers import Layer
from edgekit.progress import ProgressDisplay

_THRESHOLD_SAMPLES = 256
_CHARTED_STEPS = (3, 4, 6, 8)
_LOAD_SAVED_BY_A_STEP = 4
"""At best: a step halves the rounding error."""
_LEAST_PROGRESS = 0.8


@dataclass
class Conversion:
    model: ir.Model
    """A copy that is the conversion's to change."""
    data: Dataset
    layers: Mapping[str, Layer]
    options: Options
    judge: AnyJudge
    measure: Measure
    progress: ProgressDisplay

    def __post_init__(self) -> None:
        self._sites = find_sites(self.model.graph)

    def run(self, steps: int) -> tuple[Outcome, Spiking]:
        compressor = self._compressor(steps)
        gate = self._gate(compressor, steps, may_keep_float=self.options.hybrid)
        try:
            outcome = gate.choose()
        except BudgetError as error:
            if gate.last_failure is None:
                raise
            problem = f"at {steps} steps, {error if self.options.sparse24 else gate.last_failure.summary}"
            raise BudgetError(f"{problem}; {self._cure(steps, gate.last_failure.load)}") from None
        populations = compressor.populations(outcome.model)
        if not populations:
            load = math.inf if gate.last_failure is None else gate.last_failure.load
            raise BudgetError(f"at {steps} steps no layer can spike in the budget; {self._cure(steps, load)}")
        return outcome, Spiking(steps=steps, populations=populations, uncorrected=self._uncorrected())

    def _cure(self, steps: int, load: float) -> str:
        """Converts the model again with more steps, so that the number it names has passed."""
        is_improving = True
        while steps < MOST_STEPS:
            needed = math.log(load, _LOAD_SAVED_BY_A_STEP) if is_improving else math.inf
            steps = math.ceil(min(steps + max(needed, 1), MOST_STEPS))
            self.progress(f"Over the budget; finding out whether {steps} steps would fit", 1, 1)
            gate = self._gate(self._compressor(steps), steps, may_keep_float=False)
            try:
                verdict = gate.choose().verdict
            except BudgetError:
                assert gate.last_failure is not None
                load, is_improving = gate.last_failure.load, gate.last_failure.load < _LEAST_PROGRESS * load
            else:
                return f"{steps} steps would fit ({verdict.summary}); give that many, or raise the budget"
        return f"no number of steps up to {MOST_STEPS} was found to fit, so raise the budget"

    def _uncorrected(self) -> tuple[StepAccuracy, ...]:
        verdicts = {
            steps: self.judge.judge(
                self._compressor(steps).uncorrected(), f"Charting accuracy at {steps} steps"
            )
            for steps in _CHARTED_STEPS
        }
        return tuple(StepAccuracy(steps=n, accuracy=v.accuracy) for n, v in verdicts.items() if v.accuracy)

    def _gate(self, compressor: SpikingCompressor, steps: int, may_keep_float: bool) -> Gate:
        options, precision = self.options, spiking_precision(steps)
        return Gate(
            compressor, self.judge, self.layers, options, precision, options.sparse24, None, may_keep_float
        )

    def _compressor(self, steps: int) -> SpikingCompressor:
        return SpikingCompressor(
            self.model,
            self.data,
            {name: layer.macs for name, layer in self.layers.items()},
            self.measure,
            self.progress,
            sites=self._sites,
            grids=calibrate(self._sites, self._spectra, steps),
            precision=spiking_precision(steps),
        )

    @cached_property
    def _spectra(self) -> dict[str, Spectrum]:
        data = self.data.select(range(min(len(self.data), _THRESHOLD_SAMPLES)))
        samples = glimpses(self.model, {site.name: site.axis for site in self._sites}, data)
        return spectra_from(self.progress.track("Calibrating thresholds", samples, len(data)))
