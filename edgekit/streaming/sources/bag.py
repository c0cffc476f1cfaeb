"""Frames from a topic of a ROS 1 or ROS 2 bag."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from edgekit.errors import EdgekitError, StreamError
from edgekit.streaming.frames import Frame, Gap
from edgekit.streaming.sources.base import FileSource, Frames
from edgekit.streaming.sources.ros_images import unpack

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")


@dataclass(eq=False)
class BagSource(FileSource):
    """Frames have their headers' stamps, or else the times at which they were recorded."""

    topic: str | None = None
    """Needed if the bag has several image topics."""

    @property
    def name(self) -> str:
        return f"{self.topic} in {self.path}" if self.topic else str(self.path)

    def frames(self, stop: Event) -> Frames:
        with self._reader() as reader:
            topic = self._chosen_topic(reader)
            connections = [each for each in reader.connections if each.topic == topic]
            count = sum(each.msgcount for each in connections)
            rate_hz = (count - 1) / reader.duration * 1e9 if count > 1 and reader.duration > 1e6 else None
            for connection, recorded_ns, data in reader.messages(connections):
                start = time.perf_counter()
                try:
                    message: Any = reader.deserialize(data, connection.msgtype)
                except Exception as error:  # Generated code, which raises whatever it meets.
                    yield Gap(f"the message at {recorded_ns / 1e9:.3f} s cannot be read ({error})")
                    continue
                try:
                    image, bayer = unpack(message)
                except ValueError as error:
                    yield Gap(f"at {recorded_ns / 1e9:.3f} s, {error}")
                    continue
                stamp_s = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
                yield Frame(
                    image,
                    stamp_s or recorded_ns / 1e9,
                    "capture" if stamp_s else "arrival",
                    rate_hz=rate_hz,
                    bayer=bayer,
                    tag=message.header,
                    read_s=time.perf_counter() - start,
                )

    @contextmanager
    def _reader(self) -> Iterator["AnyReader"]:
        from rosbags.highlevel import AnyReader  # It takes a while, and most loops read no bag.
        from rosbags.typesys import Stores, get_typestore

        try:
            # Bags from before Iron do not describe their types.
            with AnyReader([Path(self.path)], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
                yield reader
        except EdgekitError:
            raise
        except Exception as error:  # From SQLite, YAML and the decompressors too.
            raise StreamError(
                f"cannot read the bag {self.path}: {error}. If its recording was cut off, reindex it"
            ) from error

    def _chosen_topic(self, reader: "AnyReader") -> str:
        topics = sorted({each.topic for each in reader.connections if each.msgtype in _IMAGE_TYPES})
        chosen = [topic for topic in topics if not self.topic or topic.lstrip("/") == self.topic.lstrip("/")]
        if not topics:
            raise StreamError(f"{self.path} has no topic of the type Image or CompressedImage")
        if len(chosen) != 1:
            raise StreamError(
                f"the image topics of {self.path} are {', '.join(topics)}; "
                f"name one, as in {self.path},topic={topics[0]}"
            )
        return chosen[0]
