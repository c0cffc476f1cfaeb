"""Running synapses and arithmetic on arrays."""

from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.bundle.plain import bundle_of
from edgekit.calibration.running import Slice, Values
from edgekit.graph.nodes import names_of
from edgekit.runtime import Engine, open_engine
from edgekit.spiking.circuit import Arithmetic
from edgekit.spiking.synapses import INPUT, OUTPUT, Synapses


class Calculator:
    def __init__(self, arithmetic: Arithmetic) -> None:
        model, self._arithmetic = arithmetic.model, arithmetic
        self._run = model and Slice(model, names_of(model.graph.inputs), names_of(model.graph.outputs))

    def __call__(self, values: Values) -> Values:
        """The wanted values. Those that are no longer needed leave `values`."""
        known = values | self._run(values) if self._run else values
        wanted = {name: known[name] for name in self._arithmetic.wanted}
        for name in self._arithmetic.spent:
            values.pop(name, None)
        return wanted


class Product:
    def __init__(self, synapses: Synapses, *, uses_kernels: bool, cache_dir: Path | None) -> None:
        self.synapses = synapses
        self._uses_kernels, self._cache_dir = uses_kernels, cache_dir
        self._engine: Engine | None = None
        self._offset: tuple[Shape, Array] | None = None

    def __call__(self, spikes: Array) -> Array:
        """For one step's spikes, or for a first layer's codes."""
        given = self._padded(spikes.view(np.uint8) if spikes.dtype == bool else spikes.astype(np.float32))
        if self._engine is None:
            self._engine = self._open(ir.DataType.from_numpy(given.dtype))
        sums: Array = self._engine(given)
        return sums

    def potentials(self, sums: Array, shape: Shape) -> Array:
        """The layer's output, given the sums of its codes' product. `shape` is the input's."""
        if self.synapses.lowest:
            if self._offset is None or self._offset[0] != shape:
                self._offset = shape, self._all_firing(shape) * np.float32(self.synapses.lowest)
            sums = sums + self._offset[1]
        potentials: Array = sums * self.synapses.gain
        potentials += self.synapses.bias
        return potentials

    def operations(self, counts: Array) -> int:
        """How many weights that are not zero these numbers of spikes reach."""
        reached = self._fan_out({INPUT: self._padded(counts.astype(np.float32))})[OUTPUT]
        return int(reached.sum(dtype=np.float64))

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _all_firing(self, shape: Shape) -> Array:
        assert self._engine is not None
        sums: Array = self._engine(np.ones_like(self._padded(np.empty(shape, np.uint8))))
        return sums

    def _padded(self, spikes: Array) -> Array:
        if not self.synapses.pads:
            return spikes
        # np.pad takes several times as long.
        axes = list(zip(self.synapses.pads, spikes.shape, strict=True))
        padded = np.zeros([before + size + after for (before, after), size in axes], spikes.dtype)
        padded[tuple(slice(before, before + size) for (before, _), size in axes)] = spikes
        return padded

    def _open(self, dtype: ir.DataType) -> Engine:
        weight = self.synapses.weight if self._uses_kernels else self.synapses.weight.astype(np.float32)
        bundle = bundle_of(ir.serde.serialize_model(self.synapses.product(dtype, weight)), self.synapses.name)
        backends = ["cpu", "onnxruntime"] if self._uses_kernels else ["onnxruntime"]
        return open_engine(bundle, backends, threads=1, cache_dir=self._cache_dir)

    @cached_property
    def _fan_out(self) -> Slice:
        connections = (self.synapses.weight != 0).astype(np.float32)
        return Slice(self.synapses.product(ir.DataType.FLOAT, connections), [INPUT], [OUTPUT])
