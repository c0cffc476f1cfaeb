"""Finding where patches of a colour picture lie in an NIR picture of about the same view."""

import cv2
import numpy as np

from edgekit.arrays import Array

PATCH = 32
_LEAST_LIKENESS = 0.25
_LEAST_LEAD = 0.06
"""Over any other place. A straight edge or a repeating pattern matches in many."""
_PEAK = 2


def edge_field(grey: Array, blur: float = 1.0) -> Array:
    """Gradients with their angles doubled, so that an edge is the same whichever of its sides is brighter.

    Leaves are dark in colour and bright in NIR. Strong edges count little more than middling ones.
    """
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), blur)
    across, down = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
    energy = across * across + down * down
    scale = 1 / (energy + cv2.GaussianBlur(energy, (0, 0), 4) + np.float32(0.05 * energy.mean() + 1e-6))
    return cv2.merge([(across * across - down * down) * scale, 2 * across * down * scale])


def match_patches(
    color: Array, nir: Array, reach: int, spacing: int, seen: Array | None = None
) -> tuple[Array, Array]:
    """Takes edge fields. Gives the centres of the patches that match clearly, and how far each has moved."""
    height, width = color.shape[:2]
    found = []
    for top in _starts(height, reach, spacing):
        for left in _starts(width, reach, spacing):
            around = np.s_[top - reach : top + PATCH + reach, left - reach : left + PATCH + reach]
            if seen is not None and not seen[around].all():
                continue
            patch = color[top : top + PATCH, left : left + PATCH]
            if peak := _peak(cv2.matchTemplate(nir[around], patch, cv2.TM_CCOEFF_NORMED)):
                found.append(
                    (left + (PATCH - 1) / 2, top + (PATCH - 1) / 2, peak[0] - reach, peak[1] - reach)
                )
    rows = np.array(found).reshape(-1, 4)
    return rows[:, :2], rows[:, 2:]


def _starts(length: int, reach: int, spacing: int) -> list[int]:
    last = length - PATCH - reach
    count = (last - reach) // spacing + 1
    return list(map(int, np.linspace(reach, last, max(count, 0))))


def _peak(likeness: Array) -> tuple[float, float] | None:
    _, best, _, (x, y) = cv2.minMaxLoc(likeness)
    if best < _LEAST_LIKENESS or not (0 < x < likeness.shape[1] - 1 and 0 < y < likeness.shape[0] - 1):
        return None
    rivals = likeness.copy()
    rivals[max(y - _PEAK, 0) : y + _PEAK + 1, max(x - _PEAK, 0) : x + _PEAK + 1] = -1
    if best - rivals.max() < _LEAST_LEAD:
        return None
    return x + _vertex(*likeness[y, x - 1 : x + 2]), y + _vertex(*likeness[y - 1 : y + 2, x])


def _vertex(before: float, top: float, after: float) -> float:
    """Of the parabola through three neighbours."""
    return float(0.5 * (before - after) / min(before - 2 * top + after, -1e-9))
