"""What the tables of operators have in common."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

Operator: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the node, then its inputs. Raises NotImplementedError, naming the setting, for one that it lacks."""

SETTINGS_FROM = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Pad", "Expand", "Tile"), 1),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"), 1),
    **dict.fromkeys(("CumSum", "Resize"), 1),
}
"""From this position on, an operator's inputs are sizes or axes, which it reads as Python numbers."""


def plain(function: Callable[..., Tensor]) -> Operator:
    """For an operator without attributes."""
    return lambda _, *operands: function(*operands)


@functools.cache
def torch_type(onnx_type: int) -> torch.dtype:
    return torch.from_numpy(np.empty(0, ir.DataType(onnx_type).numpy())).dtype


def pad_list(pads: Sequence[tuple[int, int]]) -> list[int]:
    """torch lists the last axis first."""
    return [size for pair in reversed(pads) for size in pair]
