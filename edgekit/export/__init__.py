"""From a trained model to a bundle: front ends, pruning, quantising, and the accuracy gate."""

from edgekit.export.pipeline import export_model
from edgekit.export.report import ExportReport

__all__ = ["ExportReport", "export_model"]
