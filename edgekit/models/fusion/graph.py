"""A trained network as the ONNX graph that a `Fuser` runs: uint8 frames of any size in, and one out."""

import numpy as np
import onnx_ir as ir
import torch

from edgekit.export.frontends.foreign import quietly
from edgekit.export.frontends.tracing import program_to_onnx
from edgekit.graph.nodes import add_constant
from edgekit.graph.simplify import simplify
from edgekit.models.fusion.network import BLOCK, FusionNetwork


def frame_graph(network: FusionNetwork) -> ir.Model:
    """The Casts are the very first and last nodes, since TensorRT computes nothing in uint8."""
    model = _traced(network)
    graph, before, after = model.graph, ir.tape.Tape(), ir.tape.Tape()

    def fixed(name: str, values: object, kind: type = np.int64) -> ir.Value:
        return add_constant(graph, f"frame.{name}", np.array(values, kind))

    colour, nir = _frame("colour", 3), _frame("nir", 1)
    gain = ir.val("gain", ir.DataType.FLOAT, ir.Shape([1, 1, 1, 1]))
    floats = [before.op("Cast", [frame], {"to": int(ir.DataType.FLOAT)}) for frame in (colour, nir)]
    size = before.op("Shape", floats[:1], {"start": 1, "end": 3})
    stride = fixed("stride", [network.stride] * 2)
    spare = before.op("Sub", [stride, before.op("Mod", [size, stride])])
    pads = before.op("Concat", [fixed("no_pads", [0] * 6), before.op("Mod", [spare, stride])], {"axis": 0})
    step, packed = fixed("step", 1 / 255, np.float32), []
    for value in floats:
        value = before.op(
            "Pad", [before.op("Transpose", [value], {"perm": [0, 3, 1, 2]}), pads], {"mode": "edge"}
        )
        packed.append(before.op("Mul", [before.op("SpaceToDepth", [value], {"blocksize": BLOCK}), step]))
    packed[0] = before.op("Mul", [packed[0], gain])

    white = fixed("white", 255, np.float32)
    value = after.op("DepthToSpace", [after.op("Mul", [graph.outputs[0], white])], {"blocksize": BLOCK})
    value = after.op("Slice", [value, fixed("corner", [0, 0]), size, fixed("axes", [2, 3])])
    value = after.op("Transpose", [value], {"perm": [0, 2, 3, 1]})
    value = after.op("Round", [after.op("Clip", [value, fixed("black", 0, np.float32), white])])
    fused = after.op("Cast", [value], {"to": int(ir.DataType.UINT8)}, output=_frame("fused", 3))

    for number, node in enumerate([*before.nodes, *after.nodes]):
        node.name = f"frame.{node.op_type.lower()}_{number}"
        node.outputs[0].name = node.outputs[0].name or node.name
    for old, new in zip(graph.inputs, packed, strict=True):
        old.replace_all_uses_with(new)
    for node in graph:
        for output in node.outputs:
            output.shape = None
    graph.inputs[:], graph.outputs[:] = [colour, nir, gain], [fused]
    graph.insert_before(graph[0], before.nodes)
    graph.extend(after.nodes)
    graph.name = "fusion"
    model = simplify(model)
    model.graph.outputs[0].shape = colour.shape
    return model


def _frame(name: str, channels: int) -> ir.Value:
    return ir.val(name, ir.DataType.UINT8, ir.Shape([1, "height", "width", channels]))


def _traced(network: FusionNetwork) -> ir.Model:
    unit = network.stride // BLOCK
    example = tuple(torch.zeros(1, BLOCK * BLOCK * channels, 4 * unit, 6 * unit) for channels in (3, 1))
    free = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    with quietly():
        return program_to_onnx(torch.export.export(network, example, dynamic_shapes=(free, free)))
