"""Reading, checking and serialising ONNX models."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx_ir.passes import common as passes

from edgekit.errors import ModelError
from edgekit.graph.layers import weight_layers
from edgekit.graph.nodes import constant, optional_operand, output_by_copy
from edgekit.graph.validity import form_problem, has_external_weights

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def read_model(source: Path | bytes) -> ir.Model:
    """Reads a model into memory, external weights included. Every node and value gets a unique name."""
    label = "the model" if isinstance(source, bytes) else str(source)
    try:
        if isinstance(source, bytes):
            proto = onnx.load_model_from_string(source)
        else:
            proto = onnx.load_model(source, format="protobuf")
    except OSError as error:
        raise ModelError(f"cannot read {label}: {error.strerror or error}; check the path") from error
    except DecodeError as error:
        raise ModelError(f"{label} is not an ONNX file, or is cut short; export or copy it again") from error
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(
            f"cannot read the external weights of {label}; keep their file beside the model ({error})"
        ) from error
    if not proto.graph.node or not proto.graph.output:
        raise ModelError(f"{label} holds no ONNX graph; export or copy it again")
    # With no folder to confine them to, they could be any file. Their key spares most models the search.
    if isinstance(source, bytes) and b"location" in source and has_external_weights(proto):
        raise ModelError(f"{label} takes weights from other files; give the path of its .onnx file instead")
    if problem := form_problem(proto):
        raise ModelError(f"{label} is not valid ONNX; export it again ({problem})")
    try:
        model = ir.serde.deserialize_model(proto)
        model.graph.sort()
    except (ir.serde.SerdeError, ValueError) as error:
        cause = error.__cause__ or error
        raise ModelError(f"{label} is not valid ONNX; export it again ({cause})") from error
    passes.RemoveInitializersFromInputsPass()(model)
    _settle_weights(model.graph)
    _free_negative_sizes(model)
    passes.NameFixPass()(model)
    # From version 4 on, an initializer need not also be an input.
    model.ir_version = max(model.ir_version, 4)
    return model


def _settle_weights(graph: ir.Graph) -> None:
    """Each gets its tensor's type and shape, whatever the file claims. A node gives any that is an output."""
    for value in list(graph.initializers.values()):
        assert value.const_value is not None
        value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
        if value.is_graph_output():
            output_by_copy(graph, value)


def _free_negative_sizes(model: ir.Model) -> None:
    """Paddle and others write a free axis as -1."""
    for graph in model.graphs():
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
            sizes = [None if isinstance(size, int) and size < 0 else size for size in value.shape or ()]
            if any(size is None for size in sizes):
                value.shape = ir.Shape(sizes)


def serialize(model: ir.Model) -> bytes:
    try:
        return bytes(ir.serde.serialize_model(model).SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("the model exceeds the 2 GB that one ONNX file holds; export it in parts") from error
    except ir.serde.SerdeError as error:
        raise ModelError(f"the model is not valid ONNX; export it again ({error.__cause__})") from error


def check_model(model: ir.Model) -> None:
    """Refuses a model that is invalid, or that not every backend could run."""
    custom = {
        f"{node.domain}::{node.op_type}"
        for node in model.graph.all_nodes()
        if node.domain not in _STANDARD_DOMAINS and node.op_identifier() not in model.functions
    }
    if custom:
        raise ModelError(
            f"the model uses operators outside standard ONNX: {', '.join(sorted(custom))}; "
            "export it without them and do that work in your own code"
        )
    try:
        onnx.checker.check_model(serialize(model))
    except onnx.checker.ValidationError as error:
        raise ModelError(f"the model is not valid ONNX; export it again ({str(error).strip()})") from error
    for layer in weight_layers(model.graph):
        arrays = layer.weight, constant(optional_operand(layer.node, 2))
        if not all(np.isfinite(array).all() for array in arrays if array is not None):
            raise ModelError(
                f"layer '{layer.name}' has NaN or infinite weights; "
                "export a checkpoint from before its training diverged"
            )
