"""Whether a bundle's graph is the one that its manifest describes. This module imports onnx."""

from collections.abc import Sequence

import onnx
from google.protobuf.message import DecodeError

from edgekit.bundle.contents import Bundle
from edgekit.bundle.plain import tensor_specs
from edgekit.bundle.tensors import TensorSpec
from edgekit.graph.validity import has_external_weights


def graph_problem(bundle: Bundle) -> str | None:
    try:
        model = onnx.load_model_from_string(bundle.model_bytes())
    except DecodeError:
        return "its graph is not readable ONNX"
    stated = bundle.manifest.inputs, bundle.manifest.outputs
    if list(map(_signature, tensor_specs(model))) != list(map(_signature, stated)):
        return "its graph's inputs or outputs are not those of the manifest"
    if has_external_weights(model):
        return "its graph takes weights from other files"
    return None


def _signature(specs: Sequence[TensorSpec]) -> list[object]:
    """Without the ranges of dynamic axes, which only the manifest holds."""
    return [(spec.name, spec.dtype, spec.fixed_sizes) for spec in specs]
