"""Estimating a registration from ordinary pictures, with no calibration target.

SIFT gives a rough homography. Patches of edges then give hundreds of sub-pixel matches, round by round, as
the fit improves and reaches further into the corners.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.streaming.frames import Size, size_of, size_text
from edgekit.streaming.pixels import as_grey, shrunk, why_unusable
from edgekit.streaming.registration.fitting import LENS_MODELS, fit
from edgekit.streaming.registration.matching import PATCH, edge_field, match_patches
from edgekit.streaming.registration.model import Quality, Registration, Warp, rescaled

MOST_PAIRS = 64
LEAST_SIDE = 4 * PATCH

_WORKING_SIDE = 1024
_ROUNDS = ((16, 4.0), (12, 2.0), (8, 1.0), (8, 0.7))
"""How far to search, and the size of a usual error, in pixels."""
_AGREEING_PX = 1.5
_LEAST_POINTS, _LEAST_PAIR_POINTS, _LEAST_AGREEING_SHARE = 24, 6, 0.4
_LEAST_COVERAGE = 0.2
_MOST_PATCHES = 600
_LENS_GAIN = 0.9
"""More terms are taken only if they cut the error to this share."""
_CELLS = 6


@dataclass(frozen=True)
class _Matches:
    colors: Array
    """Points in colour pixels."""
    nirs: Array
    pairs: Array
    zoom: float
    """NIR pixels to each pixel that was matched."""

    def errors(self, registration: Registration) -> Array:
        return np.asarray(np.linalg.norm(registration.to_nir(self.colors) - self.nirs, axis=1) / self.zoom)

    def fitted(self, start: Registration, scale: float) -> Registration:
        best, least = start, np.inf
        for lens in LENS_MODELS:
            candidate = fit(start, self.colors, self.nirs, lens, scale * self.zoom)
            cost = np.log1p(np.square(self.errors(candidate) / scale)).mean()
            if cost < _LENS_GAIN * least:
                best, least = candidate, cost
        return best


def register(pairs: Iterable[tuple[Array, Array]]) -> Registration:
    """From a few (colour, NIR) pictures of one rig. Raises a `StreamError` if they are unrelated."""
    views = _Views(pairs)
    for start in views.starts():
        if registration := _refined(views, start):
            return registration
    raise StreamError(
        "the colour and NIR pictures do not agree on any alignment. Give pairs that show the same still, "
        "well-lit scene, with detail all over the frame"
    )


class _Views:
    def __init__(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        self._greys: list[tuple[Array, Array]] = []
        for color, nir in pairs:
            if problem := why_unusable(color) or why_unusable(nir):
                raise StreamError(f"cannot use a picture of pair {len(self._greys)}: {problem}")
            if not self._greys:
                self.sizes = size_of(color), size_of(nir)
            self._check_sizes((size_of(color), size_of(nir)))
            self._greys.append((_prepared(color), _prepared(nir)))
        if not self._greys:
            raise StreamError("there is no pair of a colour and an NIR picture to register")
        self.count, self.working_size = len(self._greys), size_of(self._greys[0][0])
        self._fields = [edge_field(color) for color, _ in self._greys]

    def _check_sizes(self, sizes: tuple[Size, Size]) -> None:
        said, first = (" and ".join(map(size_text, each)) for each in (sizes, self.sizes))
        if sizes != self.sizes:
            raise StreamError(f"one pair is {first}, and another {said}; give pairs from one rig in one mode")
        if min(*sizes[0], *sizes[1]) < LEAST_SIDE:
            raise StreamError(
                f"the pictures are {said}; registering needs sides of {LEAST_SIDE} pixels or more"
            )
        if len(self._greys) == MOST_PAIRS:
            raise StreamError(f"there are over {MOST_PAIRS} pairs; a few are enough")

    def starts(self) -> Iterator[Registration]:
        """By features, by the features of NIR's negative, and as if the two had the same view."""
        color_size, nir_size = self.sizes
        features = [_features(color, color_size) for color, _ in self._greys]
        for flip in (np.asarray, np.invert):
            others = [_features(flip(nir), nir_size) for _, nir in self._greys]
            if (matrix := _rough_homography(features, others, max(nir_size) / 100)) is not None:
                yield Registration(color_size=color_size, nir_size=nir_size, homography=matrix.tolist())
        across, down = np.divide(nir_size, color_size).tolist()
        plain = (across, 0, (across - 1) / 2), (0, down, (down - 1) / 2), (0, 0, 1)
        yield Registration(color_size=color_size, nir_size=nir_size, homography=plain)

    def matches(self, registration: Registration, reach: int) -> _Matches:
        warp = Warp(registration, self.working_size, size_of(self._greys[0][1]))
        spacing = max(PATCH // 2, round(np.sqrt(warp.seen.sum() / _MOST_PATCHES)))
        found = [
            match_patches(field, edge_field(warp(nir)), reach, spacing, warp.seen)
            for field, (_, nir) in zip(self._fields, self._greys, strict=True)
        ]
        centres, shifts = (np.concatenate(column) for column in zip(*found, strict=True))
        middle = np.array(self.working_size) / 2 + [[0, 0], [1, 0], [0, 1]]

        def in_nir(points: Array) -> Array:
            return registration.to_nir(rescaled(points, self.working_size, self.sizes[0]))

        origin, *neighbours = in_nir(middle)
        return _Matches(
            rescaled(centres, self.working_size, self.sizes[0]),
            in_nir(centres + shifts),
            np.repeat(np.arange(self.count), [len(each) for each, _ in found]),
            float(np.sqrt(abs(np.linalg.det(neighbours - origin)))),
        )


def _refined(views: _Views, registration: Registration) -> Registration | None:
    for reach, scale in _ROUNDS:
        matches = views.matches(registration, reach)
        if len(matches.colors) < _LEAST_POINTS:
            return None
        registration = matches.fitted(registration, scale)
        if not _is_plausible(np.array(registration.homography), registration.color_size):
            return None
    errors = matches.errors(registration)
    agrees = errors < _AGREEING_PX
    agreeing, matched = (np.bincount(matches.pairs, weights, views.count) for weights in (agrees, None))
    is_used = (agreeing >= _LEAST_PAIR_POINTS) & (agreeing >= _LEAST_AGREEING_SHARE * matched)
    agrees &= is_used[matches.pairs]
    cells = np.unique((matches.colors[agrees] * _CELLS // views.sizes[0]).astype(int), axis=0)
    # One pair that agrees only with itself says nothing about a rig.
    if (
        agrees.sum() < _LEAST_POINTS
        or len(cells) < _LEAST_COVERAGE * _CELLS**2
        or 2 * is_used.sum() < views.count
    ):
        return None
    quality = Quality(
        pairs=views.count,
        left_out=tuple(np.flatnonzero(~is_used).tolist()),
        points=int(agrees.sum()),
        error_px=float(np.median(errors[is_used[matches.pairs]])) * views.sizes[0][0] / views.working_size[0],
        coverage=len(cells) / _CELLS**2,
    )
    return registration.model_copy(update={"quality": quality})


def _prepared(picture: Array) -> Array:
    """Grey, of the working size, and stretched over the whole range."""
    grey = shrunk(as_grey(picture).astype(np.float32), _WORKING_SIDE)
    return cv2.convertScaleAbs(grey, alpha=255 / max(float(np.percentile(grey, 99.5)), 1))


def _features(grey: Array, size: Size) -> tuple[Array, Array | None]:
    even = cv2.createCLAHE(2.0).apply(shrunk(grey, 800))
    keypoints, descriptors = cv2.SIFT.create(2000).detectAndCompute(even, None)
    return rescaled(
        np.array([point.pt for point in keypoints]).reshape(-1, 2), size_of(even), size
    ), descriptors


def _rough_homography(
    colors: Sequence[tuple[Array, Array | None]], nirs: Sequence[tuple[Array, Array | None]], slack_px: float
) -> Array | None:
    rows = [
        (*color_points[best.queryIdx], *nir_points[best.trainIdx])
        for (color_points, ours), (nir_points, theirs) in zip(colors, nirs, strict=True)
        if ours is not None and theirs is not None and len(theirs) > 1
        for best, second in cv2.BFMatcher().knnMatch(ours, theirs, k=2)
        if best.distance < 0.8 * second.distance
    ]
    if len(rows) < 8:
        return None
    points = np.array(rows)
    matrix, _ = cv2.findHomography(points[:, :2], points[:, 2:], cv2.USAC_MAGSAC, slack_px, maxIters=10_000)
    size = int(points[:, 0].max()), int(points[:, 1].max())
    return matrix if matrix is not None and _is_plausible(matrix, size) else None


def _is_plausible(matrix: Array, size: Size) -> bool:
    """Cameras side by side see neither the horizon nor a sliver of each other."""
    depths = np.array([(x, y, 1) for x in (0, size[0]) for y in (0, size[1])]) @ matrix[2] / matrix[2, 2]
    if not np.isfinite(matrix).all() or depths.min() < depths.max() / 3:
        return False
    return bool(np.linalg.cond(matrix[:2, :2]) < 3 and np.linalg.matrix_rank(matrix) == 3)
