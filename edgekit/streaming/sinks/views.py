"""A result as a picture for people."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgekit.arrays import Array
from edgekit.streaming.frames import Result, size_of
from edgekit.streaming.pixels import as_bgr, shrunk
from edgekit.tasks.boxes import Detections
from edgekit.tasks.crowd import Crowd

_BOX_COLOR = (80, 220, 60)
_WHITE = (255, 255, 255)


def side_by_side(result: Result, longest_side: int = 2**16) -> Array:
    """Colour, NIR and fused, with any detector's boxes and any counter's heat map on the last."""
    color, fused = shrunk(result.color, longest_side), shrunk(result.fused, longest_side).copy()
    nir = np.zeros_like(color) if result.nir is None else as_bgr(shrunk(result.nir, longest_side))
    zoom = np.tile(np.divide(size_of(fused), size_of(result.fused)), 2)
    for found in result.outputs.values():
        if isinstance(found, Detections):
            for box in np.rint(found.boxes * zoom).astype(int).tolist():
                cv2.rectangle(fused, box[:2], box[2:], _BOX_COLOR, 2)
        elif isinstance(found, Crowd):
            fused = found.heat_map(fused)
            cv2.rectangle(fused, (0, 0), (150, 28), (0, 0, 0), cv2.FILLED)
            cv2.putText(fused, f"{found.count:.0f} people", (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _WHITE)
    return cv2.hconcat([color, nir, fused])


def encoded(image: Array, suffix: str, settings: Sequence[int] = ()) -> bytes:
    return cv2.imencode(suffix, image, settings)[1].tobytes()
