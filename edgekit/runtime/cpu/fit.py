"""Whether the kernels are worth using for a model, from a fixed table of costs."""

import math

from edgekit.runtime.cpu.operations import Outside
from edgekit.runtime.cpu.stages import StagedModel

# In units of the time that the kernels save on one multiply-add.
_COST_OF_A_TURN = 3_000_000
_COST_OF_A_CROSSING_VALUE = 60
_COST_OF_A_NODE = 100_000
"""ONNX Runtime takes most of a microsecond over each, however small."""


def why_onnxruntime_is_faster(staged: StagedModel) -> str:
    """Empty if it is not."""
    saved = sum(operation.macs for operation in staged.operations)
    if not saved:
        return "none of the model's layers has a kernel"
    saved += _COST_OF_A_NODE * len({node for operation in staged.operations for node in operation.nodes})
    graph = staged.model.graph
    crossing = sum(
        math.prod(place.shape)
        for operation in staged.operations
        for place in (*operation.reads, operation.writes)
        if isinstance(place, Outside) and place.value not in (*graph.inputs, *graph.outputs)
    )
    turns = len(staged.stages) - 1
    if saved < turns * _COST_OF_A_TURN + crossing * _COST_OF_A_CROSSING_VALUE:
        return f"the model would pass {turns} times between the kernels and ONNX Runtime"
    return ""
