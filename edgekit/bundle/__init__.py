"""The .edgekit file: a manifest, one standard ONNX graph, and check inputs with their expected outputs."""

from edgekit.bundle.archive import open_bundle, write_bundle
from edgekit.bundle.comparison import Difference, compare_output, compare_runs
from edgekit.bundle.contents import Bundle, CheckCase
from edgekit.bundle.manifest import FORMAT_VERSION, Accuracy, Estimate, LayerRecord, Manifest, Preprocessing
from edgekit.bundle.tensors import Axis, TensorSpec

__all__ = [
    "FORMAT_VERSION",
    "Accuracy",
    "Axis",
    "Bundle",
    "CheckCase",
    "Difference",
    "Estimate",
    "LayerRecord",
    "Manifest",
    "Preprocessing",
    "TensorSpec",
    "compare_output",
    "compare_runs",
    "open_bundle",
    "write_bundle",
]
