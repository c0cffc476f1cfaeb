"""Finds a layer's pruned and rounded weights from its moments. It knows nothing of graphs."""

from edgekit.export.solver.damping import best_caution
from edgekit.export.solver.layer import LayerSolver
from edgekit.export.solver.masks import QUICK, THOROUGH, Effort
from edgekit.export.solver.rectified import Rows
from edgekit.export.solver.weights import Form, Weights

__all__ = ["QUICK", "THOROUGH", "Effort", "Form", "LayerSolver", "Rows", "Weights", "best_caution"]
