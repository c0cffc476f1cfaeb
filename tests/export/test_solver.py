import itertools

import numpy as np
import pytest

from edgekit.calibration.moments import gather_moments
from edgekit.export.solver import THOROUGH, Form, LayerSolver, Rows, best_caution
from edgekit.export.solver.masks import two_largest


def layer(columns, rows=24, samples=20_000):
    random = np.random.default_rng(0)
    mixing = random.standard_normal((columns, columns)) * np.geomspace(1, 0.05, columns)[:, None]
    x = random.standard_normal((samples, columns)) @ mixing + 1
    return x.astype(np.float32), random.standard_normal((rows, columns)).astype(np.float32)


def solve(x, y, weight, form, sparsity="dense"):
    return LayerSolver(weight, sparsity, gather_moments([(x[:, None], y)]), THOROUGH).solve(form)


def error(x, y, solved):
    return np.mean((x @ solved.real.T + solved.bias - y) ** 2)


def least_squares_errors(x, y, kept):
    design = np.column_stack([x[:, kept], np.ones(len(x))]).astype(np.float64)
    return np.mean((design @ np.linalg.lstsq(design, y, rcond=None)[0] - y) ** 2, axis=0)


def test_two_largest_agrees_with_a_stable_sort_even_on_ties():
    scores = np.array(list(itertools.product(range(4), repeat=4)), np.float32)
    expected = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1) < 2
    np.testing.assert_array_equal(two_largest(scores), expected)


def test_the_mask_comes_near_the_best_of_all_masks():
    x, weight = layer(columns=8)
    y = x @ weight.T
    pairs = list(itertools.combinations(range(4), 2))
    masks = [[*first, *(4 + column for column in second)] for first in pairs for second in pairs]
    errors = np.array([least_squares_errors(x, y, kept) for kept in masks])
    found = error(x, y, solve(x, y, weight, Form("fp32", "2:4")))
    assert errors.min(axis=0).mean() <= found < np.quantile(errors, 0.15, axis=0).mean()


def test_it_beats_a_magnitude_mask_with_an_exact_refit():
    x, weight = layer(columns=64, samples=5000)
    y = x @ weight.T
    magnitude = np.argsort(np.argsort(-np.abs(weight).reshape(-1, 4))).reshape(weight.shape) < 2
    refitted = np.mean([least_squares_errors(x, y[:, [row]], kept) for row, kept in enumerate(magnitude)])
    assert error(x, y, solve(x, y, weight, Form("fp32", "2:4"))) < 0.9 * refitted


def test_rounding_with_feedback_beats_rounding_to_nearest():
    x, weight = layer(columns=200)
    y = x @ weight.T
    solved = solve(x, y, weight, Form("int8", "dense"))
    nearest = np.rint(weight / solved.scales[:, None]) * solved.scales[:, None]
    assert error(x, y, solved) < 0.6 * np.var(x @ nearest.T - y, axis=0).mean()


def test_a_distortion_of_the_inputs_is_undone():
    x, weight = layer(columns=16)
    y = x @ weight.T
    distorted = 0.8 * x + 0.3
    solved = solve(distorted, y, weight, Form("fp32", "dense"))
    assert error(distorted, y, solved) < 0.01 * np.mean((distorted @ weight.T - y) ** 2)


def test_the_zeros_of_a_sparse_source_are_kept():
    x, weight = layer(columns=16)
    weight *= np.tile([1, 0, 0, 1], 4).astype(np.float32)
    solved = solve(0.9 * x, x @ weight.T, weight, Form("int8", "2:4"), sparsity="2:4")
    assert not solved.matrix[weight == 0].any()


@pytest.mark.parametrize("form", [Form("int8", "dense"), Form("int8", "paired")])
def test_silent_inputs_and_zero_weights_give_finite_results(form):
    x, weight = layer(columns=16, samples=3)
    weight[:2] = 0
    for inputs in (x * (np.arange(16) > 5).astype(np.float32), np.zeros_like(x)):
        solved = solve(inputs, inputs @ weight.T, weight, form)
        assert np.isfinite(solved.real).all()
        assert np.isfinite(solved.bias).all()
        assert solved.scales.min() > 0


def test_pruning_leaves_a_rarely_firing_channel_as_active_as_it_was():
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(shape, np.float32) for shape in ((40_000, 32), (24, 32)))
    y = x @ weight.T - 1.5 * np.linalg.norm(weight, axis=1)
    fit, unseen = slice(20_000), slice(20_000, None)

    def activity(rows):
        moments = gather_moments([(x[fit, None], y[fit])])
        solved = LayerSolver(weight, "dense", moments, THOROUGH, rows).solve(Form("int8", "2:4"))
        return np.maximum(x[unseen] @ solved.real.T + solved.bias, 0).mean() / np.maximum(y[unseen], 0).mean()

    assert activity(None) < 0.8
    assert activity(Rows(x[fit, None], y[fit], np.zeros_like(y[fit]))) == pytest.approx(1, abs=0.03)


def test_rows_that_repeat_one_another_are_trusted_less():
    x, weight = layer(columns=64, samples=4000)

    def caution(rows):
        fitted, unseen = (gather_moments([(part[:, None], part @ weight.T)]) for part in np.split(rows, 2))
        return best_caution(weight, fitted, unseen, is_pruned=True)

    assert caution(x) == 1 < caution(x[::100].repeat(100, axis=0))
