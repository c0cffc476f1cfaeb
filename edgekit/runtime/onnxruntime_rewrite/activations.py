"""Activations as uint8 codes.

One that is never negative keeps its codes of 0 to 127. Any other has 128 added. Small codes matter on x86
without VNNI, where they let ONNX Runtime use its fastest kernels without saturating.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand, sole_consumer
from edgekit.runtime.onnxruntime_rewrite.edits import insert, replace

Range: TypeAlias = tuple[float, float]

_ANY: Range = (-np.inf, np.inf)
_ONLY_MOVE_VALUES = ("Flatten", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Grid:
    """A code c stands for (c - zero) * scale."""

    scale: np.float32
    zero: int

    @property
    def operands(self) -> list[Any]:
        return [self.scale, np.uint8(self.zero)]

    def codes(self, values: Range) -> Range:
        low, high = (np.rint(np.array(values, np.float32) / self.scale) + self.zero).clip(0, 255)
        return float(low), float(high)

    def values(self, codes: Range) -> Range:
        return float(self.scale * (codes[0] - self.zero)), float(self.scale * (codes[1] - self.zero))


@dataclass(frozen=True)
class Activation:
    codes: ir.Value
    grid: Grid

    @property
    def operands(self) -> list[Any]:
        return [self.codes, *self.grid.operands]

    @property
    def range(self) -> Range:
        return self.grid.values(code_range(self.codes))


def grid_of(node: ir.Node | None, op_type: str, dtype: type = np.uint8) -> Grid | None:
    """That of an activation's Q or DQ, if it has just one, and codes of this type."""
    if node is None or not is_op(node, op_type) or constant(operand(node, 0)) is not None:
        return None
    scale, zero = constant(operand(node, 1)), constant(optional_operand(node, 2))
    if scale is None or zero is None or (scale.size, zero.size) != (1, 1):
        return None
    is_usual = scale.dtype == np.float32 and zero.dtype == dtype and is_moderate(scale)
    return Grid(np.float32(scale.item()), zero.item()) if is_usual else None


def is_moderate(scales: Array) -> bool:
    """Products and quotients of three such numbers stay within float32."""
    return bool(((scales >= 2.0**-40) & (scales <= 2.0**40)).all())


def dequantized(value: ir.Value) -> Activation | None:
    node = value.producer()
    grid = grid_of(node, "DequantizeLinear")
    return None if node is None or grid is None else Activation(operand(node, 0), grid)


def unsign_quantize(node: ir.Node) -> None:
    signed = grid_of(node, "QuantizeLinear", np.int8)
    if signed is None or signed.zero:
        return
    grid = Grid(signed.scale, 0 if _value_range(operand(node, 0))[0] >= 0 else 128)
    source, bounds = _unclamped(operand(node, 0))
    codes = insert(node, "QuantizeLinear", source, *grid.operands)
    # Rounding keeps order, so clamping the codes is the same as clamping the values.
    limits = grid.codes(_clamp(bounds, signed.values((-128, 127))))
    if _clamp(code_range(codes), limits) != code_range(codes):
        codes = insert(node, "Clip", codes, *np.array(limits, np.uint8))
    # The int8 Q lives on only if something other than a DQ needs its codes.
    node.replace_input_with(0, insert(node, "DequantizeLinear", codes, *grid.operands))
    for reader in node.outputs[0].consumers():
        if grid_of(reader, "DequantizeLinear", np.int8) == signed and reader.graph is node.graph:
            replace(reader.outputs[0], insert(reader, "DequantizeLinear", codes, *grid.operands))


def unsign_dequantize(node: ir.Node) -> None:
    """For int8 codes that no Q made, such as the inputs of a piece of a graph."""
    signed = grid_of(node, "DequantizeLinear", np.int8)
    if signed is None or signed.zero or not node.outputs[0].uses():
        return
    grid = Grid(signed.scale, 128)
    codes = insert(node, "QuantizeLinear", insert(node, "DequantizeLinear", *node.inputs), *grid.operands)
    replace(node.outputs[0], insert(node, "DequantizeLinear", codes, *grid.operands))


def code_range(codes: ir.Value) -> Range:
    """The least and the greatest that these uint8 codes can be."""
    node = codes.producer()
    if node is not None and (grid := grid_of(node, "QuantizeLinear")):
        return grid.codes(_value_range(operand(node, 0)))
    return _clamp(_bounds(node) or _ANY, (0, 255))


def _value_range(value: ir.Value) -> Range:
    node = value.producer()
    if node is None:
        return _ANY
    if activation := dequantized(value):
        return activation.range
    if bounds := _bounds(node):
        return _clamp(_value_range(operand(node, 0)), bounds)
    if is_op(node, *_ONLY_MOVE_VALUES):
        return _value_range(operand(node, 0))
    if is_op(node, "Concat"):
        lows, highs = zip(*(_value_range(part) for part in node.inputs if part is not None), strict=True)
        return min(lows), max(highs)
    is_nearest = is_op(node, "Resize") and attribute(node, "mode", "nearest") == "nearest"
    if is_op(node, "AveragePool", "GlobalAveragePool") or is_nearest:
        low, high = _value_range(operand(node, 0))
        padding = attribute(node, "extrapolation_value", 0.0)
        return min(low, padding), max(high, padding)
    return _ANY


def _bounds(node: ir.Node | None) -> Range | None:
    """Those of a Relu, or of a Clip with constant limits."""
    if node is None or not is_op(node, "Relu", "Clip"):
        return None
    bounds = [0 if node.op_type == "Relu" else -np.inf, np.inf]
    for side in (0, 1):
        if (limit := optional_operand(node, 1 + side)) is not None:
            if (number := constant(limit)) is None or number.size != 1 or np.isnan(number).any():
                return None
            bounds[side] = number.item()
    return min(bounds), bounds[1]  # Where they cross, the upper one holds.


def _clamp(values: Range, bounds: Range) -> Range:
    low, high = (min(max(value, bounds[0]), bounds[1]) for value in values)
    return low, high


def _unclamped(value: ir.Value) -> tuple[ir.Value, Range]:
    """Looks through a Relu or Clip that nothing else reads. Also returns its bounds."""
    node = value.producer()
    bounds = _bounds(node)
    if node is None or bounds is None or sole_consumer(value) is None:
        return value, _ANY
    source = operand(node, 0)
    node.replace_input_with(0, None)  # It is dead from here on, and must not count as a reader.
    return source, bounds
