"""What TensorRT refuses in a graph, found in a second and named, not after minutes of building."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand

LEAST_OPSET = 9
GREATEST_TOP_K = 3840

_EXPORT_FLOAT = "give the float model to edgekit export, with --calib"
_ON_THE_HOST = "export the model without it, and do that step in your own code"
_INTEGER_OPERATORS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")
# Absent from every version that edgekit supports. The parser names any other that its version lacks.
_ABSENT_OPERATORS = (
    *("AffineGrid", "Bernoulli", "CenterCropPad", "Compress", "ConcatFromSequence", "Det", "MaxRoiPool"),
    *("MaxUnpool", "Multinomial", "SplitToSequence", "TfIdfVectorizer", "Unique"),
)
_ABSENT_FAMILIES = ("Optional", "Sequence", "String")
_INTERFACE_TYPES = ("FLOAT", "FLOAT16", "INT8", "INT32", "INT64", "UINT8", "BOOL")
_POOLS = ("MaxPool", "AveragePool")


@dataclass(frozen=True)
class Refusal:
    where: str
    cause: str
    cure: str

    def __str__(self) -> str:
        return f"{self.where} {self.cause}; {self.cure}"


def refusals(model: ir.Model, greatest_opset: int) -> list[Refusal]:
    """Needs inferred shapes."""
    found = []
    opset = model.opset_imports.get("", LEAST_OPSET)
    if not LEAST_OPSET <= opset <= greatest_opset:
        cause = f"has opset {opset}, outside {LEAST_OPSET} to {greatest_opset}"
        found.append(Refusal("the model", cause, "edgekit export converts it"))
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.dtype is not None and value.dtype.name not in _INTERFACE_TYPES:
            cause = f"is {value.dtype.numpy()}"
            found.append(Refusal(f"'{value.name}'", cause, "export the model with float32 or int32 there"))
    for node in model.graph.all_nodes():
        for cause, cure in _node_problems(node, model):
            found.append(Refusal(f"node '{node.name}' ({node.op_type})", cause, cure))
    return found


def summarise(found: list[Refusal]) -> str:
    """One fault often repeats in every layer, so each is given once, with a count."""
    alike: dict[tuple[str, str], list[Refusal]] = {}
    for refusal in found:
        alike.setdefault((refusal.cause, refusal.cure), []).append(refusal)
    return ". ".join(
        f"{first} (and {len(rest)} more alike)" if rest else str(first) for first, *rest in alike.values()
    )


def _node_problems(node: ir.Node, model: ir.Model) -> Iterator[tuple[str, str]]:
    if node.domain:
        if node.op_identifier() not in model.functions:
            yield f"is from the domain {node.domain}", "export the model with standard operators only"
    elif node.op_type in _INTEGER_OPERATORS:
        yield "is an integer operator, where TensorRT takes only Q/DQ", _EXPORT_FLOAT
    elif node.op_type in _ABSENT_OPERATORS or node.op_type.startswith(_ABSENT_FAMILIES):
        yield "is an operator that TensorRT lacks", _ON_THE_HOST
    elif is_op(node, "QuantizeLinear", "DequantizeLinear"):
        if cause := _quantisation_problem(node):
            yield cause, _EXPORT_FLOAT
    elif not is_op(node, "Cast", "Identity", "Shape") and any(
        value is not None and value.dtype == ir.DataType.UINT8 for value in node.inputs
    ):
        yield "works on uint8", "put a Cast to float32 first, before any Transpose"
    elif restriction := _restriction(node):
        yield restriction


def _quantisation_problem(node: ir.Node) -> str | None:
    source, zero = operand(node, 0), optional_operand(node, 2)
    codes = node.outputs[0] if is_op(node, "QuantizeLinear") else source
    scale, zero_point = constant(operand(node, 1)), constant(zero)
    if codes.dtype == ir.DataType.INT32:
        return "holds an INT32 bias, where TensorRT needs a float one"
    if codes.dtype == ir.DataType.UINT8:
        return "uses uint8 codes, which TensorRT would read as int8"
    if zero_point is not None and zero_point.any():
        return "has a zero point other than 0"
    if not all(_is_fixed(value) for value in (operand(node, 1), zero) if value is not None):
        return "has a scale or zero point that is not constant"
    if scale is None:
        return None
    if not np.all(np.isfinite(scale) & (scale > 0)):
        return "has a scale that is not positive"
    if scale.size == 1:
        return None
    if not _is_fixed(source):
        return "has a scale for each channel of an activation"
    if any(is_op(user, "Conv") and index == 1 for user, index in node.outputs[0].uses()):
        rank = len(source.shape or ()) or 4
        if attribute(node, "axis", 1) % rank:
            return "scales a convolution's weight along another axis than its outputs"
    return None


def _is_fixed(value: ir.Value) -> bool:
    """Whether it is worked out from constants alone."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            if not value.is_initializer():
                return False
            continue
        fresh = {source for source in node.inputs if source is not None} - seen
        seen |= fresh
        pending += fresh
    return True


def _restriction(node: ir.Node) -> tuple[str, str] | None:
    if is_op(node, "TopK") and (k := constant(optional_operand(node, 1))) is not None:
        if k.max() > GREATEST_TOP_K:
            return f"keeps {k.max()} values, over TensorRT's {GREATEST_TOP_K}", "lower K"
    elif is_op(node, "Resize") and attribute(node, "antialias", 0):
        return "is antialiased", "export the model with antialias=False"
    elif is_op(node, *_POOLS) and any(step != 1 for step in attribute(node, "dilations", ())):
        return "is dilated", "export the model with a plain pool"
    elif is_op(node, "MaxPool") and len(node.outputs) > 1 and node.outputs[1].uses():
        return "returns indices", "export the model with return_indices=False"
    return None
