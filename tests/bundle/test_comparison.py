import math

import numpy as np
import pytest
from scipy.special import softmax

from edgekit.bundle import compare_output, compare_runs


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def detections(random):
    """Four box coordinates in pixels, then 80 scores of which few are far from zero."""
    boxes, scores = random.uniform(0, 640, (1, 4, 8400)), random.beta(0.02, 4, (1, 80, 8400))
    return np.concatenate([boxes, scores], axis=1).astype(np.float32)


def test_logits_are_judged_against_their_spread_about_the_mean(random):
    expected = random.normal(-6, 1, (4, 100))
    actual = expected + random.normal(0, 0.1, expected.shape)
    by_hand = math.sqrt(np.mean((actual - expected) ** 2)) / expected.std()
    assert compare_output(expected, actual).error == pytest.approx(by_hand)


@pytest.mark.parametrize(("order", "axis"), [((0, 1, 2), 1), ((0, 2, 1), 2)])
def test_zeroed_scores_do_not_hide_behind_large_boxes(detections, order, axis):
    broken = detections.copy()
    broken[:, 4:] = 0
    assert np.linalg.norm(broken - detections) / np.linalg.norm(detections) < 0.001
    difference = compare_output(detections.transpose(order), broken.transpose(order))
    assert difference.error > 0.9
    assert difference.where == f"in channels 4 to 83 of axis {axis}"


def test_a_detector_that_is_slightly_off_passes(detections, random):
    assert compare_output(detections, detections * random.normal(1, 0.01, detections.shape)).error < 0.03


def test_the_unlikely_classes_of_a_softmax_are_not_a_group(random):
    logits = random.normal(size=(2, 50))
    logits[:, 7] = 12
    noisy = logits + random.normal(0, 0.5, logits.shape)
    assert compare_output(softmax(logits, axis=1), softmax(noisy, axis=1)).error < 0.01


def test_indices_count_by_the_share_that_differ():
    assert compare_output(np.array([900, 1, 2, 3]), np.array([901, 1, 2, 3])).error == 0.25


@pytest.mark.parametrize("actual", [[1, np.nan, -np.inf], [1, 2, np.inf], [1, 2, 0], [1, 2]])
def test_another_shape_or_other_non_finite_values_are_infinitely_wrong(actual):
    expected = np.array([1, 2, -np.inf])
    assert compare_output(expected, expected.copy()).error == 0
    assert compare_output(expected, np.array(actual, float)).error == math.inf


def test_an_output_of_zeros_is_judged_absolutely():
    assert compare_output(np.zeros((1, 4)), np.full((1, 4), 0.5)).error == 0.5


def test_runs_of_different_shapes_give_the_worst_for_each_output(random):
    expected = [{"a": random.normal(size=(1, size)), "b": np.float32(2)} for size in (8, 9)]
    actual = [expected[0], expected[1] | {"a": -expected[1]["a"]}]
    differences = compare_runs(expected, actual)
    assert differences["a"].error >= 2
    assert differences["b"].error == 0
