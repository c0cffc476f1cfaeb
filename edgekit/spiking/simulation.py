"""One input's way through a circuit, a step of the clock at a time."""

from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.running import Values
from edgekit.spiking.circuit import Circuit, Neurons
from edgekit.spiking.neurons import IntegrateAndFire, inverse_lif
from edgekit.spiking.products import Calculator, Product

Listener: TypeAlias = Callable[[Neurons, Array], None]
"""Hears each step's spikes."""
Passage: TypeAlias = Generator[None, None, Values]
"""Pauses after each step, and returns the outputs."""

_LEAST_MACS_FOR_KERNELS = 4_000_000
"""A smaller layer would never make up for the time that compiling it takes."""


class Simulation:
    def __init__(self, circuit: Circuit, kernel_macs: Mapping[str, int], cache_dir: Path | None) -> None:
        """`kernel_macs` has the multiply-adds of the layers that may run on the INT8 kernels."""
        self.circuit = circuit
        self.products = {
            each.name: Product(
                each,
                uses_kernels=kernel_macs.get(each.name, 0) >= _LEAST_MACS_FOR_KERNELS,
                cache_dir=cache_dir,
            )
            for each in (*circuit.first_layers, *(s for neurons in circuit.neurons for s in neurons.synapses))
        }
        self._before_first_layers = list(map(Calculator, circuit.before_first_layers))
        self._stages = [(Calculator(stage.before), stage.neurons) for stage in circuit.stages]
        self._readout = Calculator(circuit.readout)

    def binary(self, inputs: Values, listen: Listener) -> Passage:
        """Temporal separation: a stage fires only once it has gathered the whole of its inputs' trains."""
        values, steps = self._first_layers(inputs), self.circuit.steps
        for calculate, stage in self._stages:
            potentials = calculate(values)
            trains = [inverse_lif(potentials[each.potential], each.record.lowest, steps) for each in stage]
            gatherers = [_Gatherer(each, self.products) for each in stage]
            for fired in zip(*trains, strict=True):
                for gatherer, spikes in zip(gatherers, fired, strict=True):
                    listen(gatherer.neurons, spikes)
                    gatherer.gather(spikes, doubles=True)
                yield
            for gatherer in gatherers:
                values |= gatherer.values()
        return self._readout(values)

    def rate(self, inputs: Values, listen: Listener, steps: int) -> Passage:
        """Every layer fires and gathers in every step."""
        constant, codes = self._first_layers(inputs), 2**self.circuit.steps - 1
        everyone = self.circuit.neurons
        cells = {each: IntegrateAndFire(each.record.lowest, codes) for each in everyone}
        gatherers = {each: _Gatherer(each, self.products) for each in everyone}
        for step in range(1, steps + 1):
            values = dict(constant)
            for calculate, stage in self._stages:
                potentials = calculate(values)
                for each in stage:
                    spikes = cells[each].step(potentials[each.potential])
                    listen(each, spikes)
                    gatherers[each].gather(spikes, doubles=False)
                    values |= gatherers[each].values(codes / step)
            yield
        return self._readout(values)

    def _first_layers(self, inputs: Values) -> Values:
        values = dict(inputs)
        for calculate, layer in zip(self._before_first_layers, self.circuit.first_layers, strict=True):
            codes, product = calculate(values)[layer.source], self.products[layer.name]
            values[layer.output] = product.potentials(product(codes), codes.shape)
        return values


class _Gatherer:
    """The membranes that some neurons' spikes go to."""

    def __init__(self, neurons: Neurons, products: Mapping[str, Product]) -> None:
        self.neurons = neurons
        self._products = [products[each.name] for each in neurons.synapses]
        self._sums: list[Array] = []
        self._shape: tuple[int, ...] = ()

    def gather(self, spikes: Array, doubles: bool) -> None:
        currents = [product(spikes) for product in self._products] + [spikes] * self.neurons.is_tallied
        if not self._sums:
            self._sums, self._shape = [np.asarray(current, np.float32) for current in currents], spikes.shape
            return
        for total, current in zip(self._sums, currents, strict=True):
            if doubles:
                total += total
            total += current

    def values(self, worth: float = 1) -> Values:
        """The graph's values, if each unit of the sums is worth that many codes."""
        sums = self._sums if worth == 1 else [total * np.float32(worth) for total in self._sums]
        values = {
            product.synapses.output: product.potentials(total, self._shape)
            for product, total in zip(self._products, sums, strict=False)
        }
        if self.neurons.is_tallied:
            values[self.neurons.record.output] = sums[-1] + np.float32(self.neurons.record.lowest)
        return values
