"""Running the source, and each candidate, on the held-out samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from edgekit.bundle.plain import bundle_of
from edgekit.calibration.running import Values, in_parallel
from edgekit.data import Dataset
from edgekit.errors import DataError
from edgekit.export.sources import Source
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine, open_engine
from edgekit.tasks.recurrent import Carrier

Digest = TypeVar("Digest")

_MAX_OUTPUT_BYTES = 256 << 20


def trial_engine(model: ir.Model) -> Engine:
    return open_engine(bundle_of(ir.serde.serialize_model(model)), "onnxruntime", threads=1)


@dataclass(frozen=True)
class Trials:
    source: Source
    data: Dataset
    progress: ProgressDisplay

    def within_memory(self) -> "Trials":
        """Large outputs are compared on fewer samples."""
        sample_bytes = sum(np.prod(s.usual_shape) * np.dtype(s.dtype).itemsize for s in self.source.outputs)
        count = min(len(self.data), max(int(_MAX_OUTPUT_BYTES // max(sample_bytes, 1)), 2))
        return replace(self, data=self.data.select(range(count)))

    def of_source(self, digest: Callable[[Values], Digest]) -> list[Digest]:
        def checked(origin: str, outputs: Values) -> Digest:
            for name, array in outputs.items():
                if np.isnan(array).any():
                    raise DataError(
                        f"the source model gives NaN in '{name}' for {origin}; "
                        "check the sample's preprocessing and the model's weights"
                    )
            return digest(outputs)

        return self._each(self.source.runner(), "Running the source model", checked)

    def of(self, model: ir.Model, stage: str, digest: Callable[[Values], Digest]) -> list[Digest]:
        with trial_engine(model) as engine:
            return self._each(engine.run, stage, lambda _, outputs: digest(outputs))

    def _each(
        self, run: Callable[[Values], Values], stage: str, digest: Callable[[str, Values], Digest]
    ) -> list[Digest]:
        # A model with state carries its own through the samples, so that errors build up as they will in use.
        state = self.source.state if self.data.reader.is_ordered else {}
        step = Carrier(run, self.source.inputs, state) if state else run

        def result(position: int) -> Digest:
            sample = self.data[position]
            return digest(sample.source, step(sample.inputs))

        positions = range(len(self.data))
        results = map(result, positions) if state else in_parallel(result, positions)
        return list(self.progress.track(stage, results, len(positions)))
