"""Running a model whose outputs feed its next call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import TensorSpec
from edgekit.errors import InputError, ModelError
from edgekit.runtime.arguments import wrong_count
from edgekit.tasks.holder import EngineHolder, Model


class Carrier:
    """Holds the state between calls of `run`. It starts as zeros."""

    def __init__(
        self,
        run: Callable[[dict[str, Array]], dict[str, Array]],
        inputs: Sequence[TensorSpec],
        feeds: Mapping[str, str],
    ) -> None:
        self._run = run
        self._feeds = feeds
        self._specs = [spec for spec in inputs if spec.name in feeds]
        self.reset()

    def reset(self) -> None:
        self.state = {spec.name: np.zeros(spec.usual_shape, spec.dtype) for spec in self._specs}

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self._run({**inputs, **self.state})
        self.state = {name: outputs[output] for name, output in self._feeds.items()}
        return outputs


class Recurrent(EngineHolder):
    """One stream of calls. Several streams may share an engine, each with a `Recurrent` of its own."""

    def __init__(self, bundle: Model) -> None:
        with self._opening(bundle) as manifest:
            if not (feeds := manifest.state):
                raise ModelError(f"{manifest.source} has no state; export it with --state INPUT=OUTPUT")
        self.inputs = tuple(spec for spec in self.engine.inputs if spec.name not in feeds)
        self.outputs = tuple(spec for spec in self.engine.outputs if spec.name not in feeds.values())
        self._carrier = Carrier(self._run_if_finite, self.engine.inputs, feeds)

    def __call__(self, *inputs: Array) -> Any:
        """Like the engine, without the state's inputs and outputs. A call that raises changes nothing."""
        if len(inputs) != len(self.inputs):
            raise wrong_count("inputs", len(inputs), self.inputs)
        outputs = self._carrier({spec.name: array for spec, array in zip(self.inputs, inputs, strict=True)})
        # A plain RNN's only output is its state.
        results = [outputs[spec.name] for spec in self.outputs] or list(self.state.values())
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def state(self) -> dict[str, Array]:
        """A copy, by the name of the input."""
        return {name: array.copy() for name, array in self._carrier.state.items()}

    def reset(self) -> None:
        self._carrier.reset()

    def _run_if_finite(self, inputs: dict[str, Array]) -> dict[str, Array]:
        outputs = self.engine.run(inputs)
        # Quantising turns a NaN into an ordinary code, so the outputs alone would not show it.
        for role, arrays in (("input", inputs), ("output", outputs)):
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    raise InputError(f"{role} '{name}' is NaN or infinite; the state was left as it was")
        return outputs
