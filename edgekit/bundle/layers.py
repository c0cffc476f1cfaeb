"""A graph's weight layers as manifest records. It imports onnx, so the package does not import it."""

from edgekit.bundle.contents import Bundle
from edgekit.bundle.manifest import LayerRecord
from edgekit.graph.io import read_model
from edgekit.graph.layers import Layer, sized_layers


def layer_record(layer: Layer, sparsity_reason: str = "", precision_reason: str = "") -> LayerRecord:
    sparsity = layer.sparsity
    return LayerRecord(
        name=layer.name,
        op=layer.op_type,
        weight_shape=layer.weight.shape,
        macs=layer.macs,
        precision=layer.precision,
        sparsity="2:4 paired" if sparsity == "paired" else sparsity,
        sparsity_reason=sparsity_reason,
        precision_reason=precision_reason,
    )


def stored_layers(bundle: Bundle) -> tuple[LayerRecord, ...]:
    """Read from the graph, for a model whose manifest lists none."""
    layers = sized_layers(read_model(bundle.model_bytes()))
    return tuple(layer_record(layer, layer.why_never_sparse or "") for layer in layers)
