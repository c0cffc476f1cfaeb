"""The registration that best fits matched points, some of which are wrong."""

import numpy as np

from edgekit.arrays import Array
from edgekit.streaming.registration.model import Registration, frame_of

LENS_MODELS: tuple[tuple[int, ...], ...] = ((), (8,), (8, 9, 10, 11))
"""Which terms are free beside the homography's eight: none, NIR's k1, or both lenses' k1 and k2."""

_STEPS = 12
_STEP = 1e-6
_RIDGE = 1.0
"""Two lenses that see the same view can cancel each other, so their terms need holding near 0."""


def fit(start: Registration, colors: Array, nirs: Array, lens: tuple[int, ...], scale: float) -> Registration:
    """Gauss-Newton with Cauchy weights. Points more than a few times `scale` away count for little."""
    free, terms = [*range(8), *lens], _terms(start)
    terms[[index for index in range(8, 12) if index not in lens]] = 0
    ridge = np.diag([1e-9] * 8 + [_RIDGE * scale**2] * len(lens))

    def errors(terms: Array) -> Array:
        return np.asarray(_with_terms(start, terms).to_nir(colors) - nirs)

    for _ in range(_STEPS):
        now = errors(terms)
        weights = np.repeat(1 / (1 + np.square(now / scale).sum(axis=1)), 2)
        slopes = (
            np.stack([(errors(terms + _STEP * np.eye(12)[index]) - now).ravel() for index in free]) / _STEP
        )
        weighted = slopes * weights
        pull = weighted @ now.ravel() + ridge @ terms[free]
        terms[free] -= np.linalg.lstsq(weighted @ slopes.T + ridge, pull, rcond=None)[0]
    return _with_terms(start, terms)


def _to_unit(size: tuple[int, int]) -> Array:
    centre, radius = frame_of(size)
    return np.asarray(np.divide([[1, 0, -centre[0]], [0, 1, -centre[1]], [0, 0, radius]], radius))


def _terms(registration: Registration) -> Array:
    """All of about the same size, which keeps the equations well conditioned."""
    unit = _to_unit(registration.nir_size) @ registration.homography
    unit = unit @ np.linalg.inv(_to_unit(registration.color_size))
    return np.array(
        [*(unit / unit[2, 2]).flat[:8], *registration.nir_distortion, *registration.color_distortion]
    )


def _with_terms(start: Registration, terms: Array) -> Registration:
    unit = np.append(terms[:8], 1).reshape(3, 3)
    matrix = np.linalg.inv(_to_unit(start.nir_size)) @ unit @ _to_unit(start.color_size)
    return start.model_copy(
        update={
            "homography": tuple(map(tuple, (matrix / matrix[2, 2]).tolist())),
            "nir_distortion": tuple(terms[8:10].tolist()),
            "color_distortion": tuple(terms[10:].tolist()),
        }
    )
