"""Faults of form for which ONNX Runtime too refuses a graph. Code that reads graphs may assume none.

onnx's own `check_model` asks for more, and would turn away models that run.
"""

import onnx
from google.protobuf.message import Message
from onnx import checker


def form_problem(model: onnx.ModelProto) -> str | None:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    graph = model.graph
    known = {"", *(value.name for value in graph.input), *(weight.name for weight in graph.initializer)}
    known.update(sparse.values.name for sparse in graph.sparse_initializer)
    known.update(name for node in graph.node for name in node.output)
    read = [*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)]
    if missing := [name for name in read if name not in known]:
        return f"nothing gives the value {missing[0]!r}"
    if not all(value.name for value in (*graph.input, *graph.output)):
        return "an input or an output has no name"
    types = onnx.helper.get_all_tensor_dtypes()
    if odd := [w.name for w in graph.initializer if w.data_type not in types or min(w.dims, default=0) < 0]:
        return f"the weight {odd[0]!r} has an unknown type or a negative size"
    nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
    names = [*known, *(name for node in nodes for name in (node.name, node.op_type, node.domain))]
    if not all(isinstance(name, str) for name in names):  # Protocol buffers give bytes for such a one.
        return "a name is not UTF-8"
    return next(filter(None, (_node_problem(node, opset) for node in nodes)), None)


def has_external_weights(message: Message) -> bool:
    """At any depth: in initializers, attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        return onnx.external_data_helper.uses_external_data(message)
    return any(
        has_external_weights(child)
        for field, value in message.ListFields()
        if field.message_type is not None
        for child in ([value] if isinstance(value, Message) else value)
    )


def _node_problem(node: onnx.NodeProto, opset: int) -> str | None:
    has_subgraph = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type) or has_subgraph:
        return None
    newest = onnx.defs.onnx_opset_version()
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    # ONNX Runtime had some operators, such as LayerNormalization, before the standard did.
    version = opset if 0 < opset <= newest and onnx.defs.has(node.op_type, opset) else newest
    context.opset_imports = {"": version, "ai.onnx": version}
    try:
        checker.check_node(node, context)
        for attribute in node.attribute if node.op_type != "Constant" else ():
            attribute.s.decode()
    except (checker.ValidationError, UnicodeDecodeError) as error:
        return f"{node.op_type} node {node.name!r}: {str(error).strip().splitlines()[0]}"
    if any(abs(attribute.i) >= 2**31 for attribute in node.attribute if attribute.name == "axis"):
        return f"{node.op_type} node {node.name!r} has an absurd axis"  # Inference would drop its high bits.
    # Inferring its shapes would abort ONNX Runtime.
    counts = [attribute.i for attribute in node.attribute if attribute.name == "num_outputs"]
    if counts and counts != [len(node.output)]:
        return f"{node.op_type} node {node.name!r} misstates its number of outputs"
    return None
