"""A trained controller as an ONNX graph, with its standardising and its action range inside."""

import onnx_ir as ir
from torch import Tensor

from edgekit.graph.nodes import add_constant
from edgekit.models.control.controller import Controller
from edgekit.tasks.control.policy import ACTION, OBSERVATION, TASK, Settings
from edgekit.training.outputs import state_task


def policy_graph(controller: Controller, settings: Settings) -> ir.Model:
    """Written directly, because tracing takes seconds and would keep the spread's half of the head."""
    actor, low, high = controller.actor, controller.low, controller.high
    observation = ir.val(OBSERVATION, ir.DataType.FLOAT, ir.Shape([1, len(controller.mean)]))
    graph = ir.Graph([observation], [], nodes=[], opset_imports={"": 20}, name=TASK)

    def then(name: str, op: str, *constants: Tensor, **attributes: int) -> ir.Value:
        operands = [
            add_constant(graph, f"{name}.{at}", c.numpy(force=True)) for at, c in enumerate(constants)
        ]
        node = ir.node(
            op, [graph[-1].outputs[0] if len(graph) else observation, *operands], attributes, name=name
        )
        node.outputs[0].name = name
        graph.append(node)
        return node.outputs[0]

    # Folded into the first layer, coordinates of unlike sizes would have to share one INT8 scale.
    then("centred", "Sub", controller.mean)
    then("state", "Mul", 1 / controller.spread)
    for name, layer in (("first", actor.first), ("second", actor.second)):
        then(name, "Gemm", layer.weight, layer.bias, transB=1)
        then(f"{name}.relu", "Relu")
    then("head", "Gemm", actor.head.weight[: len(low)], actor.head.bias[: len(low)], transB=1)
    then("unit", "Tanh")
    then("scaled", "Mul", (high - low) / 2)
    then("shifted", "Add", (high + low) / 2)
    then("floored", "Max", low)  # Rounding could take a saturated action just outside.
    action = then(ACTION, "Min", high)
    action.dtype, action.shape = ir.DataType.FLOAT, ir.Shape([1, len(low)])
    graph.outputs.append(action)
    model = ir.Model(graph, ir_version=10)
    state_task(model, TASK, settings)
    return model
