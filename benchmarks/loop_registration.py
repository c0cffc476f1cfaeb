"""How well `register` recovers a known warp from real pairs, and whether it refuses unrelated ones.

    python -m benchmarks.loop_registration DATA

DATA has aligned pairs in rgb/ and nir/. Whatever misalignment they still have counts as error.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from edgekit import StreamError
from edgekit.streaming import register
from edgekit.streaming.registration.aligner import misalignment

SIZE = 640, 480
CORNER_SHIFT = 0.06
PAIRS_IN_A_RIG = 4


def read_pairs(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """The middles of those that are large enough, so that any of them can be from one rig."""
    pairs = []
    for path in sorted((folder / "rgb").iterdir()):
        pair = cv2.imread(str(path)), cv2.imread(str(folder / "nir" / path.name), cv2.IMREAD_GRAYSCALE)
        top, left = (pair[1].shape[0] - SIZE[1]) // 2, (pair[1].shape[1] - SIZE[0]) // 2
        if min(top, left) >= 0:
            pairs.append(tuple(each[top : top + SIZE[1], left : left + SIZE[0]].copy() for each in pair))
    return pairs


def random_rig(random: np.random.Generator, k1: float) -> np.ndarray:
    """For each NIR pixel, the colour pixel that it sees, by OpenCV's own camera model."""
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * SIZE
    moved = corners + random.uniform(-CORNER_SHIFT, CORNER_SHIFT, (4, 2)) * SIZE
    matrix = cv2.getPerspectiveTransform(np.float32(moved), np.float32(corners))
    camera = np.array([[500, 0, (SIZE[0] - 1) / 2], [0, 500, (SIZE[1] - 1) / 2], [0, 0, 1]])
    pixels = cv2.undistortPoints(_grid().reshape(-1, 1, 2), camera, np.array([k1, 0, 0, 0.0]), P=camera)
    return cv2.perspectiveTransform(pixels, matrix).reshape(SIZE[1], SIZE[0], 2)


def _grid() -> np.ndarray:
    return np.stack(np.meshgrid(*map(np.arange, SIZE)), axis=-1).astype(np.float32)


def error_px(pairs: list, rig: np.ndarray) -> float | None:
    """The mean over all that both cameras see. None for a refusal."""
    try:
        found = register([(color, cv2.remap(nir, rig, None, cv2.INTER_CUBIC)) for color, nir in pairs])
    except StreamError:
        return None
    is_shared = ((rig >= 0) & (rig < SIZE)).all(axis=-1)
    return float(np.linalg.norm(found.to_nir(rig[is_shared]) - _grid()[is_shared], axis=1).mean())


def report(title: str, errors: list[float | None]) -> None:
    found = [error for error in errors if error is not None]
    figures = f"; median {np.median(found):.2f} px, worst {max(found):.2f} px" if found else ""
    under = sum(error < 1 for error in found)
    print(f"{title}: {len(errors)} tried, {len(errors) - len(found)} refused, {under} under 1 px{figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--most", type=int, help="Use only this many pairs.")
    options, random = parser.parse_args(), np.random.default_rng(0)
    pairs = read_pairs(options.data)
    pairs = [pairs[index] for index in random.permutation(len(pairs))[: options.most]]
    groups = [
        pairs[end - PAIRS_IN_A_RIG : end] for end in range(PAIRS_IN_A_RIG, len(pairs) + 1, PAIRS_IN_A_RIG)
    ]
    strangers = [(color, nir) for (color, _), (_, nir) in zip(pairs, pairs[1:] + pairs[:1], strict=True)]
    report("Four pairs, homography", [error_px(group, random_rig(random, 0)) for group in groups])
    report("Four pairs, and k1 = -0.15", [error_px(group, random_rig(random, -0.15)) for group in groups])
    report("One pair, homography", [error_px([pair], random_rig(random, 0)) for pair in pairs])
    report("One unrelated pair", [error_px([pair], _grid()) for pair in strangers])
    for shift in (0, 6, 24):
        offsets = [misalignment(color, np.roll(nir, shift, axis=1)) for color, nir in pairs]
        warned = sum(offset is not None and offset > 3.2 for offset in offsets)
        print(
            f"Shifted by {shift} px: {warned} of {len(pairs)} look misaligned, {offsets.count(None)} unknown"
        )


if __name__ == "__main__":
    main()
