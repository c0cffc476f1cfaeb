"""Faults of form for which ONNX Runtime too refuses a graph. Code that reads graphs may assume none.

onnx's own `check_model` asks for more, and would turn away models that run.
"""

import onnx
from onnx import checker


def form_problem(model: onnx.ModelProto) -> str | None:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)
    graph = model.graph
    known = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    known.update(sparse.values.name for sparse in graph.sparse_initializer)
    known.update(name for node in graph.node for name in node.output)
    read = [*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)]
    if missing := [name for name in read if name not in known]:
        return f"nothing gives the value {missing[0]!r}"
    nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
    return next(filter(None, (_node_problem(node, opset) for node in nodes)), None)


def _node_problem(node: onnx.NodeProto, opset: int | None) -> str | None:
    has_subgraph = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type) or has_subgraph:
        return None
    if opset is None:
        return "it states no opset"
    newest = onnx.defs.onnx_opset_version()
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    # ONNX Runtime had some operators, such as LayerNormalization, before the standard did.
    version = opset if 0 < opset <= newest and onnx.defs.has(node.op_type, opset) else newest
    context.opset_imports = {"": version, "ai.onnx": version}
    try:
        checker.check_node(node, context)
    except checker.ValidationError as error:
        return f"{node.op_type} node {node.name!r}: {str(error).strip().splitlines()[0]}"
    # Inferring its shapes would abort ONNX Runtime.
    counts = [attribute.i for attribute in node.attribute if attribute.name == "num_outputs"]
    if counts and counts != [len(node.output)]:
        return f"{node.op_type} node {node.name!r} misstates its number of outputs"
    return None
