"""InVA's intrinsic domains: groups that the attention finds, in place of the pictures' folders."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from edgekit.arrays import Array

_STARTS = 5
_NUDGE = 0.01


def discover(attention: Array, codes: Array, groups: int, subdomains: int, seed: int) -> tuple[Array, Array]:
    """Each picture's group, by its attention, and codes [groups, subdomains, latent] to centre a prior on."""
    membership, _ = _mixture(attention, groups, seed)
    membership = np.unique(membership, return_inverse=True)[1]  # A component may end up with no picture.
    centres = [
        np.resize(_mixture(codes[membership == group], subdomains, seed)[1], (subdomains, codes.shape[1]))
        for group in range(membership.max() + 1)
    ]
    # A group with fewer pictures than sub-domains repeats a centre, and twins could never part.
    return membership, np.random.default_rng(seed).normal(centres, _NUDGE)


def _mixture(points: Array, most: int, seed: int) -> tuple[Array, Array]:
    """Each point's component, and the components' means."""
    if len(points) == 1:
        return np.zeros(1, int), points
    mixture = GaussianMixture(
        min(most, len(points)), covariance_type="diag", n_init=_STARTS, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Any grouping will do as a start.
        return mixture.fit_predict(points.astype(np.float64)), mixture.means_
