"""What the tables of operators have in common."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

Operator: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the node, then its inputs. Raises NotImplementedError, naming the setting, for one that it lacks."""


def plain(function: Callable[..., Tensor]) -> Operator:
    """For an operator without attributes."""
    return lambda _, *operands: function(*operands)


def torch_type(onnx_type: int) -> torch.dtype:
    return torch.from_numpy(np.empty(0, ir.DataType(onnx_type).numpy())).dtype


def pad_list(pads: Sequence[tuple[int, int]]) -> list[int]:
    """torch lists the last axis first."""
    return [size for pair in reversed(pads) for size in pair]
