import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import top_k_accuracy_score

from edgekit.tasks.classification import accuracy, paired_drop, top_k_hits


@pytest.mark.parametrize("k", [1, 5])
def test_top_k_is_scikit_learns(k):
    random = np.random.default_rng(0)
    scores, labels = random.normal(size=(300, 10)), random.integers(10, size=300)
    assert top_k_hits(scores, labels, k).mean() == top_k_accuracy_score(labels, scores, k=k)


def test_equal_or_nan_scores_earn_nothing_extra():
    labels = np.arange(4)
    assert top_k_hits(np.zeros((4, 4)), labels).tolist() == [True, False, False, False]
    assert not top_k_hits(np.full((4, 4), np.nan), labels).any()
    assert not top_k_hits(np.full((4, 4), np.nan), labels, k=5).any()


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (10, 10), (1, 1), (780, 1000)])
def test_the_interval_is_scipys_wilson(hits, count):
    estimate = accuracy(np.arange(count) < hits)
    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    expected = 100 * hits / count, 100 * low, 100 * high
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("count", [50, 1000])
def test_the_paired_interval_holds_the_true_drop_95_times_in_100(count):
    draws = np.random.default_rng(0).random((1000, count))
    # 5% of samples are lost and 3% gained.
    drops = [paired_drop(draw < 0.75, (draw > 0.05) & (draw < 0.78)) for draw in draws]
    assert 0.93 <= np.mean([drop.low <= 2 <= drop.high for drop in drops]) <= 0.995
    assert np.mean([drop.value for drop in drops]) == pytest.approx(2, abs=0.3)
