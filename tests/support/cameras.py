"""Recordings and stand-ins for the camera loop's tests."""

import ctypes.util
import os
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from edgekit.streaming import Fused
from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import SIDE, GraphBuilder

WIDTH, HEIGHT = 64, 48
PATIENCE_S = 120

needs_gstreamer = pytest.mark.skipif(
    not ctypes.util.find_library("gstapp-1.0") and not os.environ.get("EDGEKIT_REQUIRE_GSTREAMER"),
    reason="GStreamer is not installed",
)


def pipeline(properties="", layout="BGR", *, live=True, then=""):
    caps = f"video/x-raw,format={layout},width={WIDTH},height={HEIGHT},framerate=30/1"
    return f"videotestsrc is-live={live} {properties} ! {caps}{then}"


def numbered(number, channels=3):
    """A picture whose top rows spell a number, in a way that survives compression."""
    image = np.tile(np.linspace(20, 70, WIDTH).astype(np.uint8), (HEIGHT, 1))
    image[:16] = np.repeat([200 * (number >> bit & 1) for bit in range(8)], WIDTH // 8)
    return image if channels == 1 else np.dstack([image] * channels)


def number_in(image):
    bits = np.atleast_3d(image)[8, WIDTH // 16 :: WIDTH // 8, 0] > 100
    return int(bits @ 2 ** np.arange(8))


def scene(seed, width=320, height=240):
    """Overlapping shapes, in colour, and in an NIR where each has an unrelated brightness."""
    random = np.random.default_rng(seed)
    layers = np.full((2 * height, 2 * width, 4), 100, np.uint8)
    for _ in range(width * height // 300):
        corners = random.uniform(0, [2 * width, 2 * height]) + random.uniform(-40, 40, (3, 2))
        shade = random.integers(30, 230, 3)
        cv2.fillConvexPoly(
            layers, corners.astype(int), [*shade.tolist(), int(shade[1] / 2 + random.integers(120))]
        )
    layers = cv2.resize(layers, (width, height), interpolation=cv2.INTER_AREA)
    return layers[..., :3].copy(), layers[..., 3].copy()


def save_images(folder, images):
    """`images` maps file names to arrays."""
    folder = Path(folder)
    folder.mkdir()
    for name, image in images.items():
        assert cv2.imwrite(str(folder / name), image)
    return folder


def save_video(path, images, rate=30, codec="libx264", layout="yuv420p", given="bgr24"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(rate))
        stream.height, stream.width, stream.pix_fmt = *images[0].shape[:2], layout
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, given)))
        container.mux(stream.encode(None))
    return path


def play(path):
    """By OpenCV, which did not write it. Gives the frames and their times."""
    capture, images, times = cv2.VideoCapture(str(path)), [], []
    while (image := capture.read()[1]) is not None:
        images.append(image)
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3)
    return images, times


def save_bag(path, messages, storage=None):
    """Each message is a topic, a stamp, when it was recorded, and an image. A .bag is ROS 1."""
    is_ros1 = Path(path).suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    plugin = {"storage_plugin": rosbag2.StoragePlugin[storage]} if storage else {}
    types, connections = store.types, {}
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8, **plugin) as writer:
        for topic, stamp_s, recorded_s, image in sorted(messages, key=lambda message: message[2]):
            stamp = types["builtin_interfaces/msg/Time"](*divmod(round(stamp_s * 1e9), 10**9))
            header = types["std_msgs/msg/Header"](*([0] if is_ros1 else []), stamp, "camera")
            if topic.endswith("compressed"):
                message = types["sensor_msgs/msg/CompressedImage"](
                    header, "png", cv2.imencode(".png", image)[1]
                )
            else:
                layout = "rgb8" if image.ndim == 3 else "mono8"
                message = types["sensor_msgs/msg/Image"](
                    header, *image.shape[:2], layout, 0, image[0].nbytes, image.ravel()
                )
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
            writer.write(connections[topic], round(recorded_s * 1e9), serialise(message, kind))
    return path


def one_box(path):
    """A detector that always finds the input's top left quarter."""
    graph = GraphBuilder()
    nothing = graph.node(
        "Mul", graph.node("ReduceMean", graph.input("image", [1, 3, SIDE, SIDE]), keepdims=0), np.float32(0)
    )
    box = graph.node("Add", nothing, np.float32([[[0, 0, SIDE / 2, SIDE / 2, 0.75, 1]]]))
    fields = {"preprocessing": STEPS, "box_format": "end2end", "class_names": ("wall", "door")}
    return save_bundle(path, graph.model({box: [1, 1, 6]}), **fields)


class PlainFuser:
    """Multiplies by the gain. While `gate` is closed, it waits, like a slow network."""

    def __init__(self):
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()
        self.prepared = []

    def prepare(self, height, width):
        self.prepared.append((height, width))

    def fuse(self, bgr, nir, gain, still):
        self.entered.set()
        assert self.gate.wait(PATIENCE_S)
        return Fused(cv2.convertScaleAbs(bgr, alpha=gain), "colour" if nir is None else "fused", gain)


def until(condition):
    """For what has no event to wait on. Returns the condition's value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def children(pid):
    """Those that run a pipeline."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == pid and b"gstreamer_child" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return sorted(found)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
