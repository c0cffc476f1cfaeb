"""Training a torch module to be 2:4."""

from edgekit.training.sparse.layer import Method
from edgekit.training.sparse.model import Conversion, decay_pruned_weights, finish, freeze_masks, sparsify

__all__ = ["Conversion", "Method", "decay_pruned_weights", "finish", "freeze_masks", "sparsify"]
