import numpy as np
import pytest
from scipy.special import softmax

from edgekit.export.drop import as_logits, estimate_drop


def classifier(count, noise, seed=0):
    """Exactly calibrated logits, a noisy copy of them, and the labels."""
    random = np.random.default_rng(seed)
    labels = random.integers(10, size=count)
    logits = 2.5 * (2.5 * np.eye(10)[labels] + random.standard_normal((count, 10)))
    return logits, logits + noise * random.standard_normal(logits.shape), labels


def true_drop(noise):
    source, other, labels = classifier(200_000, noise)
    return 100 * (np.mean(source.argmax(axis=1) == labels) - np.mean(other.argmax(axis=1) == labels))


@pytest.mark.parametrize("noise", [0.5, 1.0, 2.0])
def test_it_is_near_the_loss_that_labels_show(noise):
    source, other, _ = classifier(2000, noise, seed=1)
    assert estimate_drop(source, other).value == pytest.approx(true_drop(noise), rel=0.35)


def test_the_interval_reflects_the_spread_between_draws():
    estimates = [estimate_drop(*classifier(250, 1.0, seed)[:2]) for seed in range(100)]
    centre = np.mean([estimate.value for estimate in estimates])
    assert np.mean([estimate.low <= centre <= estimate.high for estimate in estimates]) >= 0.88


def test_margins_from_further_samples_steady_it():
    draws = [classifier(250, 1.0, seed)[:2] for seed in range(100)]
    alone = [estimate_drop(source[:60], other[:60]).value for source, other in draws]
    helped = [estimate_drop(source, other[:60]) for source, other in draws]
    values = [estimate.value for estimate in helped]
    assert np.std(values) < 0.9 * np.std(alone)
    assert np.mean(values) == pytest.approx(np.mean([estimate_drop(*draw).value for draw in draws]), rel=0.1)
    assert np.mean([estimate.low <= np.mean(values) <= estimate.high for estimate in helped]) >= 0.85


@pytest.mark.parametrize("change", [lambda z: 0.01 * z, lambda z: 30 * z - 7, lambda z: softmax(z, axis=1)])
def test_the_scale_of_the_scores_does_not_matter(change):
    source, other, _ = classifier(300, 1.0)
    changed = estimate_drop(as_logits(change(source)), as_logits(change(other)))
    assert changed.value == pytest.approx(estimate_drop(source, other).value)


def test_an_unchanged_model_loses_nothing_and_a_dead_one_nearly_all():
    source, _, _ = classifier(300, 0)
    assert estimate_drop(source, source).high == 0
    assert estimate_drop(source, np.zeros_like(source) + np.arange(10)).value > 50
