"""Taking a few pairs of pictures from two sources."""

import math
from collections.abc import Generator
from contextlib import closing

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.streaming.capture import RECONNECT_S, Capture
from edgekit.streaming.crew import Crew
from edgekit.streaming.develop import Developer
from edgekit.streaming.pairing import TOLERANCE_S
from edgekit.streaming.sources import SourceLike, open_source
from edgekit.streaming.tally import Tally

_LONGEST_WAIT_S = 10.0


def sample_pairs(
    rgb: SourceLike, nir: SourceLike, every_s: float = 1.0
) -> Generator[tuple[Array, Array], None, None]:
    """Unaligned (colour, NIR) pictures for `register`: all of two folders, or else a pair every so often."""
    crew, tally, sources = Crew(), Tally(), (open_source(rgb), open_source(nir))
    develop, last_s, unpaired_s = Developer(*sources, None, tally.notices), -math.inf, None
    with closing(Capture(*sources, crew, tally, TOLERANCE_S, RECONNECT_S)) as capture:
        try:
            capture.open()
            capture.start()
            for pair in capture.pairs():
                frame = pair.color
                unpaired_s = None if pair.nir else unpaired_s or frame.arrived_s
                if capture.is_live and unpaired_s and frame.arrived_s - unpaired_s > _LONGEST_WAIT_S:
                    raise StreamError(f"{sources[1].name} gives no frames from the same moments as colour")
                is_due = abs(frame.time_s - last_s) >= every_s or not frame.is_timed
                if is_due and (pictures := develop(pair)).nir is not None:
                    last_s = frame.time_s
                    yield pictures.color, pictures.nir
        finally:
            crew.join()
