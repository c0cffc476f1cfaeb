"""A layer as synapses: what one step's spikes add to the potentials, and how those sums are then read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.canonical import bias_of
from edgekit.graph.layers import as_layer
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    is_op,
    name_of,
    operand,
    optional_operand,
    sole_consumer,
)
from edgekit.runtime.onnxruntime_rewrite.weights import weight_scales

INPUT, OUTPUT = "spikes", "sums"


@dataclass(frozen=True, eq=False)
class Synapses:
    """The layer gives `gain * product(lowest + codes) + bias`, in which the product has the stored weights.

    With INT8 weights the product is a whole number, so it is the same however it is added up.
    """

    node: ir.Node
    source: str
    weight: Array
    gain: Array
    bias: Array
    lowest: float
    pads: tuple[tuple[int, int], ...]
    """Silent neurons round the input, for each of its axes. Empty if the layer pads for itself."""

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def output(self) -> str:
        return name_of(self.node.outputs[0])

    def product(self, dtype: ir.DataType, weight: Array) -> ir.Model:
        """A model of the product alone, for inputs of any size. An int8 weight makes it an INT8 layer."""
        shape = operand(self.node, 0).shape
        sizes: list[int | str] = [f"axis{axis}" for axis in range(len(shape) if shape else weight.ndim)]
        spikes = ir.val(INPUT, dtype, ir.Shape(sizes))
        graph, tape = ir.Graph([spikes], [], nodes=[], opset_imports={"": 20}, name="product"), ir.tape.Tape()
        value = (
            spikes
            if dtype == ir.DataType.FLOAT
            else tape.op("Cast", [spikes], {"to": int(ir.DataType.FLOAT)})
        )
        stored = add_constant(graph, "weight", weight)
        if weight.dtype == np.int8:
            grid = (
                add_constant(graph, "one", np.ones((), np.float32)),
                add_constant(graph, "zero", np.zeros((), np.int8)),
            )
            value = tape.op("DequantizeLinear", [tape.op("QuantizeLinear", [value, *grid]), *grid])
            stored = tape.op("DequantizeLinear", [stored, *grid])
        sums = tape.op(self.node.op_type, [value, stored], dict(self.node.attributes))
        graph.extend(tape.nodes)
        sums.name, sums.dtype = OUTPUT, ir.DataType.FLOAT
        graph.outputs.append(sums)
        return ir.Model(graph, ir_version=10)


def synapses_from(neurons: ir.Value, reader: ir.Node, lowest: float) -> Synapses | None:
    """If the reader is a layer, or what export puts before one to give back a shift of the codes."""
    pads: tuple[tuple[int, int], ...] = ()
    value, node = neurons, reader
    if is_op(reader, "Add") and (shift := constant(operand(reader, 1))) is not None and not shift.ndim:
        value, lowest = reader.outputs[0], lowest + float(shift)
    elif is_op(reader, "Pad") and constant(optional_operand(reader, 2)) == lowest != 0:
        value, amounts = reader.outputs[0], constant(operand(reader, 1))
        if amounts is None or not is_op(sole_consumer(value), "QuantizeLinear"):
            return None
        pads = tuple(map(tuple, amounts.reshape(2, -1).T.tolist()))
        value = value.consumers()[0].outputs[0].consumers()[0].outputs[0]
    if value is not neurons:
        if (later := sole_consumer(value)) is None:
            return None
        node = later
    return _synapses(node, name_of(neurons), 1, lowest, pads) if node.inputs[0] is value else None


def first_synapses(nodes: Iterable[ir.Node]) -> Iterator[Synapses]:
    """For the INT8 layers among the nodes. Their source is the codes of their input."""
    for node in nodes:
        restore = operand(node, 0).producer() if as_layer(node) else None
        if restore is not None and is_op(restore, "DequantizeLinear"):
            scale = constant(operand(restore, 1))
            found = None if scale is None else _synapses(node, name_of(operand(restore, 0)), scale, 0, ())
            yield from filter(None, [found])


def _synapses(
    node: ir.Node, source: str, unit: Array | float, lowest: float, pads: tuple[tuple[int, int], ...]
) -> Synapses | None:
    scales = None
    if layer := as_layer(node):
        weight: Array | None = layer.weight
        bias, scales = bias_of(layer), weight_scales(layer)
    elif is_op(node, "ConvTranspose"):
        weight, stated = constant(operand(node, 1)), optional_operand(node, 2)
        bias = np.zeros(1, np.float32) if stated is None else constant(stated)
    else:
        return None
    if weight is None or bias is None or attribute(node, "transA", 0):
        return None
    shape = (-1, *[1] * (weight.ndim - 2))
    gain = np.asarray(unit * (1 if scales is None else scales), np.float32)
    return Synapses(node, source, weight, gain.reshape(shape), bias.reshape(shape), lowest, pads)
