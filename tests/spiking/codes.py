"""What each layer of neurons sent, as whole numbers, by each way of running."""

import numpy as np
import onnx_ir as ir

from edgekit.bundle import open_bundle
from edgekit.bundle.plain import bundle_of
from edgekit.graph.io import read_model
from edgekit.graph.shapes import infer_shapes
from edgekit.graph.slicing import slice_model, values_by_name
from edgekit.runtime import open_engine
from tests.support.graphs import run_unoptimised


def in_binary(train):
    return np.tensordot(2 ** np.arange(len(train))[::-1], np.asarray(train).astype(int), 1)


def closed_form(path, x):
    """From ONNX Runtime, on the stored graph as it is."""
    bundle = open_bundle(path)
    model, populations = read_model(bundle.model_bytes()), bundle.manifest.spiking.populations
    values = run_unoptimised(slice_model(model, [], [each.output for each in populations]), {"x": x})
    return {each.name: values[each.output].astype(int) - each.lowest for each in populations}


def deployed_layers(path, x, codes, backend):
    """Each layer by itself on a backend, fed with the given codes of the layers before it."""
    bundle = open_bundle(path)
    model, populations = read_model(bundle.model_bytes()), bundle.manifest.spiking.populations
    infer_shapes(model)
    values = values_by_name(model.graph)
    for each in populations:
        feed = {bundle.manifest.inputs[0].name: x} | {
            _before_rounding(values[other.output]).name: np.float32(codes[other.name] + other.lowest)
            for other in populations
            if other is not each
        }
        piece = slice_model(model, feed, [each.output])
        piece.graph.output[0].type.tensor_type.elem_type = ir.DataType.FLOAT
        with open_engine(bundle_of(piece), backend, threads=1) as engine:
            yield each.name, engine(*(feed[spec.name] for spec in engine.inputs)) - each.lowest


def _before_rounding(value):
    while value.producer().op_type in ("DequantizeLinear", "QuantizeLinear", "Round"):
        value = value.producer().inputs[0]
    return value
