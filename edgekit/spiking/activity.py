"""What the neurons did for one input."""

from dataclasses import dataclass

from edgekit.arrays import Array


@dataclass(frozen=True)
class LayerActivity:
    name: str
    spikes: Array
    """Booleans: the steps, then the shape of the layer's tensor."""
    first_step: int
    """On the pipeline's clock."""
    synaptic_operations: int
    """One for each spike and each weight other than zero that it reaches."""
    dense_macs: int
    """What the same weights cost a conventional network."""
    nonzero_macs: int
    """What they cost one that skips activations of zero."""

    @property
    def neurons(self) -> int:
        return int(self.spikes[0].size)

    @property
    def rate(self) -> float:
        """Spikes for each neuron and step."""
        return float(self.spikes.mean())


@dataclass(frozen=True)
class Activity:
    outputs: dict[str, Array]
    layers: tuple[LayerActivity, ...]
    """In firing order."""
    steps: int
    latency_steps: int
    real_macs: int
    """Of the layers that read real values, at the bundle's usual input shape."""

    @property
    def spikes_per_neuron(self) -> float:
        return sum(int(layer.spikes.sum()) for layer in self.layers) / self.neurons

    @property
    def neurons(self) -> int:
        return sum(layer.neurons for layer in self.layers)

    @property
    def synaptic_operations(self) -> int:
        return sum(layer.synaptic_operations for layer in self.layers)
