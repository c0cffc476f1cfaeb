"""A circuit as a torch module of snntorch neurons. This module imports torch."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
import snntorch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.spiking.circuit import Arithmetic, Circuit, Neurons
from edgekit.spiking.synapses import INPUT, OUTPUT, Synapses
from edgekit.torchgraph import GraphModule
from edgekit.torchgraph.operator import pad_list


class SnnTorchNetwork(nn.Module):
    """Takes the model's inputs in order, and returns a tensor or a tuple of them."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self._inputs = circuit.inputs
        self.before_first_layers = nn.ModuleList(map(_Calculator, circuit.before_first_layers))
        self.first_layers = nn.ModuleList(map(_Product, circuit.first_layers))
        self.before_stages = nn.ModuleList(_Calculator(stage.before) for stage in circuit.stages)
        self.stages = nn.ModuleList(
            nn.ModuleList(_Layer(neurons, circuit.steps) for neurons in stage.neurons)
            for stage in circuit.stages
        )
        self.readout = _Calculator(circuit.readout)

    def forward(
        self, *inputs: Tensor, spikes: dict[str, Tensor] | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """If `spikes` is given, each layer's trains are put in it, with the steps as their first axis."""
        values = dict(zip(self._inputs, inputs, strict=True))
        layer: Any
        stage: Any
        for calculate, layer in zip(self.before_first_layers, self.first_layers, strict=True):
            (codes,) = calculate(values).values()
            values[layer.output] = layer.potentials(layer(codes), codes)
        for calculate, stage in zip(self.before_stages, self.stages, strict=True):
            potentials = calculate(values)
            for layer in stage:
                values |= layer(potentials, spikes)
        outputs: tuple[Tensor, ...] = tuple(self.readout(values).values())
        return outputs[0] if len(outputs) == 1 else outputs


class InverseLif(nn.Module):
    """Two of snntorch's `Leaky` neurons: one for the last step, and one for those before it.

    `Leaky` clamps beta to 1, so the membrane is doubled by feeding it back as the input. And it fires only
    above its threshold, which suits the last step; the others also fire on it.
    """

    def __init__(self, steps: int, lowest: int) -> None:
        super().__init__()
        self._steps, self._start = steps, 0.5 - lowest
        settings = {"beta": 1.0, "threshold": 2.0 ** (steps - 1), "reset_delay": False}
        self.early = snntorch.Leaky(**settings, spike_grad=_fires_from_zero)
        self.last = snntorch.Leaky(**settings)

    def trains(self, potential: Tensor) -> Iterator[Tensor]:
        current, membrane = potential + self._start, torch.zeros_like(potential)
        for neuron in [self.early] * (self._steps - 1) + [self.last]:
            spikes, membrane = neuron(current, membrane)
            current = membrane
            yield spikes.to(potential.dtype)


def _fires_from_zero(excess: Tensor) -> Tensor:
    return (excess >= 0).to(excess.dtype)


class _Layer(nn.Module):
    """Neurons, and the synapses that they send to."""

    def __init__(self, neurons: Neurons, steps: int) -> None:
        super().__init__()
        self._record, self._potential, self._is_tallied = (
            neurons.record,
            neurons.potential,
            neurons.is_tallied,
        )
        self.neurons = InverseLif(steps, neurons.record.lowest)
        self.synapses = nn.ModuleList(map(_Product, neurons.synapses))

    def forward(self, potentials: dict[str, Tensor], heard: dict[str, Tensor] | None) -> dict[str, Tensor]:
        sums: list[Tensor] = []
        train = []
        for spikes in self.neurons.trains(potentials[self._potential]):
            currents = [product(spikes) for product in self.synapses] + [spikes] * self._is_tallied
            sums = [
                torch.add(now, old, alpha=2) for now, old in zip(currents, sums, strict=False)
            ] or currents
            train.append(spikes)
        if heard is not None:
            heard[self._record.name] = torch.stack(train)
        products: Any = self.synapses
        values = {
            each.output: each.potentials(total, spikes) for each, total in zip(products, sums, strict=False)
        }
        return values | ({self._record.output: sums[-1] + self._record.lowest} if self._is_tallied else {})


class _Product(nn.Module):
    gain: Tensor
    bias: Tensor

    def __init__(self, synapses: Synapses) -> None:
        super().__init__()
        self.output, self._lowest, self._pads = synapses.output, synapses.lowest, pad_list(synapses.pads)
        self.product = GraphModule(synapses.product(ir.DataType.FLOAT, synapses.weight.astype("float32")))
        self.register_buffer("gain", torch.tensor(synapses.gain))
        self.register_buffer("bias", torch.tensor(synapses.bias))
        self._offset: tuple[object, Tensor] | None = None

    def forward(self, spikes: Tensor) -> Tensor:
        return self._multiply(self._padded(spikes))

    def potentials(self, sums: Tensor, spikes: Tensor) -> Tensor:
        if self._lowest:
            kind = spikes.shape, spikes.dtype, spikes.device
            if self._offset is None or self._offset[0] != kind:
                self._offset = kind, self._multiply(torch.ones_like(self._padded(spikes))) * self._lowest
            sums = sums + self._offset[1]
        return sums * self.gain + self.bias

    def _padded(self, spikes: Tensor) -> Tensor:
        return functional.pad(spikes, self._pads) if self._pads else spikes

    def _multiply(self, spikes: Tensor) -> Tensor:
        sums: Tensor = self.product({INPUT: spikes})[OUTPUT]
        return sums


class _Calculator(nn.Module):
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._wanted, self._spent = arithmetic.wanted, arithmetic.spent
        self.nodes = None if arithmetic.model is None else GraphModule(arithmetic.model)

    def forward(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        known = values if self.nodes is None else values | self.nodes(values)
        wanted = {name: known[name] for name in self._wanted}
        for name in self._spent:
            values.pop(name, None)
        return wanted
