"""One layer's weights in any form."""

from collections.abc import Collection

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.moments import Moments
from edgekit.export.solver.masks import Effort, prune, under_mask
from edgekit.export.solver.problem import pose
from edgekit.export.solver.rectified import Rows, restore_activity
from edgekit.export.solver.rounding import round_with_feedback, row_scales
from edgekit.export.solver.weights import Form, Weights
from edgekit.graph.sparsity import Sparsity


class LayerSolver:
    def __init__(
        self, matrix: Array, sparsity: Sparsity, moments: Moments, effort: Effort, rows: Rows | None = None
    ) -> None:
        """`matrix` is the layer's own weight. If its `sparsity` is not "dense", its zeros are kept.

        `rows` are given for a layer that a ReLU or the like follows.
        """
        self._rows = rows
        self._original = matrix.reshape(moments.cross.shape)
        self._sparsity = sparsity
        self._moments = moments
        self._effort = effort
        self._problems = [
            pose(covariance, cross, original, moments.rows)
            for covariance, cross, original in zip(
                moments.covariance, moments.cross, self._original, strict=True
            )
        ]
        self._units = np.stack([problem.unit for problem in self._problems])
        self._fits: dict[Sparsity, tuple[Array, Array]] = {}
        self._patterns_left: set[Sparsity] = set()

    def solve_all(self, forms: Collection[Form]) -> dict[Form, Weights]:
        self._patterns_left = {form.sparsity for form in forms} - {"dense"}
        return {form: self.solve(form) for form in forms}

    def solve(self, form: Form) -> Weights:
        if form.sparsity not in self._fits:
            self._fits[form.sparsity] = self._fit(form.sparsity)
        weights, mask = self._fits[form.sparsity]
        real = weights / self._units[:, None, :]
        stored, scales = real, None
        if form.precision == "int8":
            scales = row_scales(real)
            factors = np.stack([problem.factor * problem.unit[:, None] for problem in self._problems])
            stored = round_with_feedback(real / scales[..., None], mask, factors)
            real, scales = stored * scales[..., None], scales.ravel()
        bias = self._moments.output_mean - (real @ self._moments.input_mean[..., None])[..., 0]
        stored, bias = stored.reshape(bias.size, -1), bias.ravel()
        if self._rows is not None:
            gains, bias = restore_activity(real, bias, self._rows)
            stored, scales = (stored * gains[:, None], None) if scales is None else (stored, scales * gains)
        misfit = 0.0 if form.sparsity == "dense" else self._problems[0].misfit(weights[0])
        return Weights(form, stored, bias, scales, misfit)

    def _fit(self, sparsity: Sparsity) -> tuple[Array, Array]:
        if sparsity == "dense":
            return np.stack([problem.best for problem in self._problems]), np.ones_like(self._original, bool)
        (problem,), (original,) = self._problems, self._original
        if self._sparsity == "dense":
            self._patterns_left.discard(sparsity)
            weights, mask = prune(problem, sparsity == "paired", self._effort, bool(self._patterns_left))
        else:
            mask = original != 0
            weights = under_mask(problem, original * problem.unit, mask, self._effort)
        return weights[None], mask[None]
