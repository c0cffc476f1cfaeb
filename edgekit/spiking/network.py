"""An engine that runs a spiking bundle spike by spike."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import open_bundle
from edgekit.calibration.running import Values
from edgekit.errors import BackendError, EdgekitError, install_line
from edgekit.runtime import Engine, cpu
from edgekit.runtime.arguments import Port, copy_into, wrong_count
from edgekit.runtime.cache import cache_folder
from edgekit.runtime.check import check_graph
from edgekit.spiking.activity import Activity, LayerActivity
from edgekit.spiking.circuit import Circuit, Neurons
from edgekit.spiking.simulation import Listener, Passage, Simulation

if TYPE_CHECKING:
    from edgekit.spiking.snn import SnnTorchNetwork


class SpikingNetwork(Engine):
    """Called like any engine, on one thread. `record` also gives the spikes, and `stream` fills the pipeline.

    With `rate_steps`, rate-coded integrate-and-fire neurons run for that many steps instead, on the same
    weights and thresholds. Without `kernels` it starts at once and steps more slowly: nothing is compiled.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        rate_steps: int | None = None,
        kernels: bool = True,
        cache_dir: str | PathLike[str] | None = None,
    ) -> None:
        if rate_steps is not None and not (isinstance(rate_steps, Integral) and rate_steps > 0):
            raise EdgekitError(f"rate_steps is {rate_steps!r}, expected None or a whole number above 0")
        bundle, folder = open_bundle(path), cache_folder(cache_dir)
        check_graph(bundle, folder)
        self._circuit, self._rate_steps = Circuit(bundle), rate_steps
        int8 = {layer.name: layer.macs for layer in bundle.manifest.layers if layer.precision == "int8"}
        simulation = Simulation(
            self._circuit, int8 if kernels and not cpu.unavailable_reason() else {}, folder
        )
        self._stepper = _Stepper(simulation, rate_steps)
        super().__init__(self._stepper, bundle.manifest, "stepped", "asked for by name", threads=1)
        self.path = Path(path)
        self.steps = rate_steps or self._circuit.steps
        self.latency_steps = rate_steps or self.steps * len(self._circuit.stages)
        """From an input to its output. A new input can enter every `steps`."""

    def record(self, *inputs: Array) -> Activity:
        trains: dict[Neurons, list[Array]] = defaultdict(list)
        outputs = _finished(self._passage(inputs, lambda neurons, spikes: trains[neurons].append(spikes)))
        layers = tuple(
            self._activity(neurons, np.stack(trains[neurons]), 0 if self._rate_steps else depth * self.steps)
            for depth, stage in enumerate(self._circuit.stages)
            for neurons in stage.neurons
        )
        spiking = {synapses.name for neurons in trains for synapses in neurons.synapses}
        real_macs = sum(layer.macs for layer in self.manifest.layers if layer.name not in spiking)
        return Activity(outputs, layers, self.steps, self.latency_steps, real_macs)

    def stream(self, frames: Iterable[Array | tuple[Array, ...]]) -> Iterator[tuple[int, Any]]:
        """Admits a frame every `steps`, while earlier ones are still in later layers.

        A frame is an array, or a tuple of them. Yields the clock's step, and what a call would return.
        """
        waiting, under_way = iter(frames), deque[Passage]()
        for clock in count():
            if clock % self.steps == 0 and (frame := next(waiting, None)) is not None:
                under_way.append(self._passage(frame if isinstance(frame, tuple) else [frame], _ignore))
            for passage in list(under_way):
                try:
                    next(passage)
                except StopIteration as end:
                    under_way.popleft()
                    results = tuple(end.value.values())
                    yield clock, results[0] if len(results) == 1 else results
            if not under_way:
                return

    def to_snntorch(self) -> "SnnTorchNetwork":
        """A torch module of snntorch neurons that sends the same spikes."""
        if self._rate_steps:
            raise EdgekitError("to_snntorch() gives the binary code; open the network without rate_steps")
        try:
            from edgekit.spiking.snn import SnnTorchNetwork
        except ModuleNotFoundError as error:
            raise EdgekitError(f"to_snntorch() needs {error.name}; {install_line('snntorch')}") from error
        return SnnTorchNetwork(self._circuit)

    def _passage(self, inputs: Sequence[Any], listen: Listener) -> Passage:
        if len(inputs) != len(self._inputs):
            raise wrong_count("inputs", len(inputs), self.inputs)
        # The caller may fill its array anew while the frame is still under way.
        return self._stepper.passage([x.copy() for x in map(Port.as_input, self._inputs, inputs)], listen)

    def _activity(self, neurons: Neurons, spikes: Array, first_step: int) -> LayerActivity:
        products = [self._stepper.simulation.products[synapses.name] for synapses in neurons.synapses]

        def operations(counts: Array) -> int:
            return sum(product.operations(counts) for product in products)

        counts = spikes.sum(axis=0, dtype=np.float32)
        # A signed zero lies in the middle of the codes: one spike, in the first step.
        is_zero = (counts == 1) & spikes[0] if neurons.record.is_signed else counts == 0
        tallies = int(counts.sum(dtype=np.float64)) * neurons.is_tallied
        costs = operations(counts) + tallies, operations(np.ones_like(counts)), operations(~is_zero)
        return LayerActivity(neurons.record.name, spikes, first_step, *costs)


class _Stepper:
    """The session behind the engine."""

    def __init__(self, simulation: Simulation, rate_steps: int | None) -> None:
        self.simulation = simulation
        self._start = partial(simulation.rate, steps=rate_steps) if rate_steps else simulation.binary
        self._is_closed = False

    def passage(self, inputs: Sequence[Array], listen: Listener) -> Passage:
        if self._is_closed:
            raise BackendError("the engine is closed; load it again")
        return self._start(dict(zip(self.simulation.circuit.inputs, inputs, strict=True)), listen)

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        results = list(_finished(self.passage(inputs, _ignore)).values())
        return results if out is None else copy_into(out, results)

    def time_layers(self, inputs: Sequence[Array]) -> NoReturn:
        raise BackendError("a stepped simulation has no kernel for each layer; profile the bundle for those")

    def close(self) -> None:
        self._is_closed = True
        for product in self.simulation.products.values():
            product.close()


def _ignore(neurons: Neurons, spikes: Array) -> None:
    pass


def _finished(passage: Passage) -> Values:
    try:
        while True:
            next(passage)
    except StopIteration as end:
        outputs: Values = end.value
        return outputs
