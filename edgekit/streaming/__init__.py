"""Fusing colour and near-infrared pictures, one at a time or from cameras."""

from typing import TYPE_CHECKING

from edgekit.lazy import lazy_names

if TYPE_CHECKING:
    from edgekit.streaming.exposure import Exposure
    from edgekit.streaming.frames import Frame, Gap, Result
    from edgekit.streaming.fuser import Fused, Fuser
    from edgekit.streaming.loop import FusionLoop
    from edgekit.streaming.mosaic import Mosaic
    from edgekit.streaming.registration import Registration, register
    from edgekit.streaming.sampling import sample_pairs
    from edgekit.streaming.sinks import Sink, open_sink
    from edgekit.streaming.sources import PushSource, Source, open_source
    from edgekit.streaming.sources.ros_images import ros_image

__all__ = [
    "Exposure",
    "Frame",
    "Fused",
    "Fuser",
    "FusionLoop",
    "Gap",
    "Mosaic",
    "PushSource",
    "Registration",
    "Result",
    "Sink",
    "Source",
    "open_sink",
    "open_source",
    "register",
    "ros_image",
    "sample_pairs",
]

# Imported on first use, because `Fuser` needs neither OpenCV nor FFmpeg.
_HOMES = {
    "Exposure": "exposure",
    "Frame": "frames",
    "Fused": "fuser",
    "Fuser": "fuser",
    "FusionLoop": "loop",
    "Gap": "frames",
    "Mosaic": "mosaic",
    "PushSource": "sources",
    "Registration": "registration",
    "Result": "frames",
    "Sink": "sinks",
    "Source": "sources",
    "open_sink": "sinks",
    "open_source": "sources",
    "register": "registration",
    "ros_image": "sources.ros_images",
    "sample_pairs": "sampling",
}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return list(__all__)
