"""The two ends of a graph that takes and gives uint8 frames, each as one kernel.

    Cast, Transpose, [Pad], SpaceToDepth   ...   DepthToSpace, [Slice], Transpose, Clip, Round, Cast

Each rule starts at its last node. Whatever was lowered for the earlier ones is dropped, as nothing reads it.
"""

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.kernels.frames import ExportFrame, ImportFrame
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, Call, Operation, Outside, UnsupportedError
from edgekit.runtime.cpu.rules.parameters import edge_pads_of, slices_of
from edgekit.runtime.cpu.tensor import Tensor, View


class _Trail:
    """The nodes before a node, along their first inputs."""

    def __init__(self, node: ir.Node, refusal: str) -> None:
        self.nodes, self._refusal = [node], refusal

    @property
    def source(self) -> ir.Value:
        return operand(self.nodes[0], 0)

    def take_if_there(self, op_type: str) -> ir.Node | None:
        node = self.source.producer()
        if node is None or not is_op(node, op_type):
            return None
        self.nodes.insert(0, node)
        return node

    def take(self, op_type: str) -> ir.Node:
        self.require(self.take_if_there(op_type) is not None)
        return self.nodes[0]

    def require(self, condition: bool) -> None:
        if not condition:
            raise UnsupportedError(self._refusal)


def read_frame(lowering: Lowering, node: ir.Node) -> Tensor:
    trail = _Trail(node, "it does not come straight from a uint8 frame")
    if pad := trail.take_if_there("Pad"):
        trail.require(edge_pads_of(pad, lowering.shape(trail.source))[:2] == (0, 0))
    trail.require(list(attribute(trail.take("Transpose"), "perm", ())) == [0, 3, 1, 2])
    trail.require(attribute(trail.take("Cast"), "to") == ir.DataType.FLOAT)
    trail.require(trail.source.dtype == ir.DataType.UINT8 and trail.source.is_graph_input())
    frame, view = (
        Outside(trail.source, lowering.shape(trail.source)),
        View(lowering.shape(node.outputs[0]), True),
    )
    block = attribute(node, "blocksize")
    trail.require(all(side % block == 0 for side in lowering.shape(operand(node, 0))[2:]))
    buffer = Buffer(view.grid, view.channels, lowering.encoding(is_positive=False))

    def build() -> Call:
        return ImportFrame(buffer.layout, block, *frame.shape[1:3]), [frame, buffer]

    lowering.work.append(Operation(trail.nodes, [frame], buffer, build))
    return Tensor(view, Expression.of(buffer) + Expression.constant(128))


def write_frame(lowering: Lowering, node: ir.Node) -> list[Tensor]:
    trail = _Trail(node, "the only Cast with a kernel is that of blocks of pixels to a uint8 frame")
    trail.require(attribute(node, "to") == ir.DataType.UINT8)
    trail.take("Round")
    clip = trail.take("Clip")
    limits = [constant(optional_operand(clip, index)) for index in (1, 2)]
    trail.require([None if limit is None else limit.tolist() for limit in limits] == [0, 255])
    trail.require(list(attribute(trail.take("Transpose"), "perm", ())) == [0, 2, 3, 1])
    if crop := trail.take_if_there("Slice"):
        slices = slices_of(crop)
        trail.require(
            slices is not None
            and all(axis in (2, 3) and (run.start, run.step) == (0, 1) for axis, run in slices.items())
        )
    spread = trail.take("DepthToSpace")
    trail.require(attribute(spread, "mode", "DCR") == "DCR" and trail.source in lowering.tensors)
    frame = Outside(node.outputs[0], lowering.shape(node.outputs[0]))
    trail.require(frame.size > 0 and frame.dtype == "uint8")
    source = lowering.floats(trail.source, planar=True)

    def build() -> Call:
        kernel = ExportFrame(source.buffer.layout, attribute(spread, "blocksize"), *frame.shape[1:3])
        return kernel, [frame, source.buffer, np.array([source.scale], np.float32)]

    lowering.work.append(Operation(trail.nodes, [source.buffer], frame, build))
    return []
