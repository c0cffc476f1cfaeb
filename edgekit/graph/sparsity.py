"""The 2:4 rule and its paired form, read from the zeros of a weight matrix."""

from typing import Literal, TypeAlias

import numpy as np

from edgekit.arrays import Array

Sparsity: TypeAlias = Literal["dense", "2:4", "paired"]

GROUP = 4
KEPT = 2


def is_two_of_four(matrix: Array) -> bool:
    """Whether each row has at most two non-zeros in every four neighbouring columns."""
    if matrix.shape[1] % GROUP:
        return False
    return bool((np.count_nonzero(matrix.reshape(-1, GROUP), axis=1) <= KEPT).all())


def is_paired(matrix: Array) -> bool:
    """Whether one 2:4 mask covers both rows 2k and 2k+1, for every k."""
    return len(matrix) % 2 == 0 and is_two_of_four((matrix[0::2] != 0) | (matrix[1::2] != 0))


def sparsity_of(matrix: Array) -> Sparsity:
    """The strictest pattern that the matrix meets."""
    if not is_two_of_four(matrix):
        return "dense"
    return "paired" if is_paired(matrix) else "2:4"
