"""Brings any model to the one form that the exporter and the backends match against."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from edgekit.errors import ModelError
from edgekit.graph.canonical import canonicalize
from edgekit.graph.nodes import add_constant, constant, is_op, name_of, optional_operand
from edgekit.graph.shapes import infer_shapes, settle_sizes

# The newest that TensorRT 10.3, on JetPack 6, reads.
OPSET = 20
IR_VERSION = 10

_MOST_SIZE_VALUES = 64
"""Enough for shapes and paddings. Larger constants would only swell the bundle."""
_ANY_SIZE = np.iinfo(np.int32).max


def simplify(model: ir.Model) -> ir.Model:
    """Returns the model at opset 20, with constants and batch norm folded and exporter notes removed."""
    model = model.clone()
    passes.InlinePass()(model)
    model = _at_opset(model)
    model.ir_version = IR_VERSION
    infer_shapes(model)
    # Our own rewrites go first, because the optimizer's fusions rename the layers.
    for optimize in (optimizer.fold_constants_ir, optimizer.optimize_ir):
        with _hiding_traps(model) if optimize is optimizer.optimize_ir else nullcontext():
            optimize(model, input_size_limit=_ANY_SIZE, should_fold=_should_fold)
        _restore_lost_constants(model.graph)
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
        infer_shapes(model)
        settle_sizes(model, _MOST_SIZE_VALUES)
        canonicalize(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    infer_shapes(model)
    _strip_notes(model)
    return model


def _at_opset(model: ir.Model) -> ir.Model:
    version = model.opset_imports.get("", OPSET)
    if version == OPSET:
        return model
    try:
        converted = onnx.version_converter.convert_version(ir.serde.serialize_model(model), OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"cannot convert the model from opset {version} to {OPSET}; "
            f"export it again with opset {OPSET} ({str(error).strip()})"
        ) from error
    return ir.serde.deserialize_model(converted)


@contextmanager
def _hiding_traps(model: ir.Model) -> Iterator[None]:
    """From the optimizer, which would get these nodes wrong."""
    hidden = [node for node in model.graph.all_nodes() if _nearly_does_nothing(node) or _clips_apart(node)]
    for node in hidden:
        node.domain = "hidden"
    yield
    for node in hidden:
        node.domain = ""


def _clips_apart(node: ir.Node) -> bool:
    """It joins a Clip with the next as if their ranges always overlapped."""
    if not is_op(node, "Clip"):
        return False
    top = constant(optional_operand(node, 2))
    return (top is not None and bool((top < 0).any())) or any(
        is_op(n, "Clip") for n in node.outputs[0].consumers()
    )


def _nearly_does_nothing(node: ir.Node) -> bool:
    """It takes 1e-8 for zero, and would turn `x / (norm + 1e-8)` into a division by zero."""
    if not is_op(node, "Add", "Sub", "Mul", "Div"):
        return False
    numbers = [array.item() for array in map(constant, node.inputs) if array is not None and array.size == 1]
    return any(0 < abs(number - is_op(node, "Mul", "Div")) < 1e-4 for number in numbers)


def _restore_lost_constants(graph: ir.Graph) -> None:
    """When two of the optimizer's rewrites give a constant the same name, the graph keeps only the second."""
    for node in graph.all_nodes():
        for value in node.inputs:
            if value is not None and value.graph is None and (array := constant(value)) is not None:
                value.replace_all_uses_with(add_constant(graph, name_of(value), array))


def _should_fold(node: ir.Node) -> bool | None:
    """None leaves the choice to the optimizer, which will not create a large constant."""
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return False
    # These make a weight out of another, as a pruning mask or a transposed Linear does.
    reshapes_a_weight = is_op(node, "Cast", "Mul", "Div", "Reshape", "Transpose", "Squeeze", "Unsqueeze")
    return True if reshapes_a_weight and all(constant(value) is not None for value in node.inputs) else None


def _strip_notes(model: ir.Model) -> None:
    """Exporters record stack traces, with the paths of the author's machine."""
    model.doc_string = None
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        annotated: list[ir.Graph | ir.Node | ir.Value] = [graph, *graph, *values]
        for item in annotated:
            item.metadata_props.clear()
            item.doc_string = None
