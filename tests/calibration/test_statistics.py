import numpy as np
import pytest

from edgekit.calibration.moments import gather_moments
from edgekit.calibration.ranges import best_scale, magnitude_histogram


def test_moments_match_numpy_over_many_blocks_despite_a_large_mean():
    random = np.random.default_rng(0)
    x = (random.standard_normal((20_000, 2, 3)) + 1000).astype(np.float32)
    y = (x.reshape(-1, 6)[:, :4] * 2 + random.standard_normal((20_000, 4))).astype(np.float32)
    x[:500] += 0.5
    samples = list(zip(np.split(x, 40), np.split(y, 40), strict=True))
    moments = gather_moments(samples[:1]) + gather_moments(samples[1:])
    for group in range(2):
        joint = np.cov(np.column_stack([x[:, group], y[:, 2 * group : 2 * group + 2]]).T, bias=True)
        np.testing.assert_allclose(moments.covariance[group], joint[:3, :3], atol=1e-4)
        np.testing.assert_allclose(moments.cross[group], joint[3:, :3], atol=1e-4)
    np.testing.assert_allclose(moments.input_mean, x.mean(axis=0, dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("shape", ["uniform", "normal", "laplace"])
def test_the_scale_is_as_good_as_a_search_finds(shape, size):
    values = (getattr(np.random.default_rng(0), shape)(size=100_000) * size).astype(np.float32)

    def error(scale):
        return np.mean((np.rint(values / scale).clip(-127, 127) * np.float64(scale) - values) ** 2)

    searched = min(map(error, np.abs(values).max() / 127 * np.linspace(0.5, 1, 26)))
    assert error(best_scale(magnitude_histogram(values))) < 1.15 * searched


def test_a_tensor_of_zeros_has_a_usable_scale():
    assert best_scale(magnitude_histogram(np.zeros(8, np.float32))) > 0
