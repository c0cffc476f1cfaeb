"""The forms that a layer can take, and its weights in one of them."""

from dataclasses import dataclass

from edgekit.arrays import Array
from edgekit.graph.layers import Precision
from edgekit.graph.sparsity import Sparsity


@dataclass(frozen=True)
class Form:
    precision: Precision
    sparsity: Sparsity


@dataclass(frozen=True, eq=False)
class Weights:
    form: Form
    matrix: Array
    """Laid out as `Layer.matrix`: int8 codes, or else float32."""
    bias: Array
    scales: Array | None = None
    """For int8 codes, one for each row."""
    misfit: float = 0.0
    """The mean squared error that the mask adds to the layer's own output."""

    @property
    def real(self) -> Array:
        return self.matrix if self.scales is None else self.matrix * self.scales[:, None]
