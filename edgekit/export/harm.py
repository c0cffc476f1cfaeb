"""How much the model's outputs suffer when one layer alone is changed."""

from collections.abc import Callable, Collection, Iterator, Sequence

import onnx_ir as ir

from edgekit.calibration.cohort import Cohort
from edgekit.calibration.running import Slice, Values, in_parallel
from edgekit.data import Dataset
from edgekit.export.units import find_units
from edgekit.graph.nodes import name_of, names_of

Measure = Callable[[Sequence[Values], Sequence[Values]], float]


class Probe:
    def __init__(self, source: ir.Model, data: Dataset, measure: Measure) -> None:
        self._source = source
        self._data = data
        self._measure = measure
        self._outputs = names_of(source.graph.outputs)
        self._inputs = [sample.inputs for sample in data]
        self._expected = self._run(source, self._inputs)

    def harm(self, variant: ir.Model) -> float:
        return self._measure(self._expected, self._run(variant, self._inputs))

    def layer_harms(
        self, names: Collection[str], variant: Callable[[str], ir.Model]
    ) -> Iterator[tuple[str, float]]:
        """Each variant differs from the source from the named layer on, and is run only from there."""
        cohort = Cohort([self._source], self._data)
        for name, unit in find_units(self._source.graph).items():
            if name in names:
                moved = cohort.advance([[name_of(unit.source)]], len(self._data), lambda _, values: values[0])
                starts = [inputs | live for inputs, live in zip(self._inputs, list(moved), strict=False)]
                expected = self._expected[: len(starts)]
                yield name, self._measure(expected, self._run(variant(name), starts))

    def _run(self, model: ir.Model, starts: Sequence[Values]) -> list[Values]:
        return list(in_parallel(Slice(model, list(starts[0]), self._outputs), starts))
