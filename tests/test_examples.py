"""The robotics examples, as far as they run without the hardware."""

import configparser
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from edgekit.streaming import Fuser
from tests.support import fake_ros
from tests.support.bundles import save_bundle
from tests.support.cameras import (
    HEIGHT,
    PATIENCE_S,
    WIDTH,
    needs_gstreamer,
    numbered,
    one_box,
    pipeline,
    play,
    save_video,
    scene,
    until,
)
from tests.support.graphs import GraphBuilder, accumulator

EXAMPLES = Path(__file__).parents[1] / "examples"
PACKAGE = EXAMPLES / "ros2/edgekit_fusion"
UNIT = EXAMPLES / "jetson/night-vision.service"


@needs_gstreamer
def test_the_control_loop_beside_the_camera_loop(tmp_path):
    policy, core = save_bundle(tmp_path / "policy.edgekit", accumulator()), min(os.sched_getaffinity(0))
    command = [sys.executable, EXAMPLES / "control_loop.py", policy, "--seconds", "0.4", "--core", str(core)]
    command += ["--rgb", pipeline(), "--nir", pipeline(), "-o", tmp_path / "a.mp4"]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (figures["control"]["rate_hz"], figures["control"]["deadlines"]) == (500, 200)
    assert 0 < len(play(tmp_path / "a.mp4")[0]) <= figures["cameras"]["frames"]


@needs_gstreamer
def test_the_jetson_service_tells_systemd_and_stops_cleanly(tmp_path):
    command = [sys.executable, EXAMPLES / "jetson/night_vision.py", "--rgb", pipeline(), "--nir", pipeline()]
    command += ["--preview", "preview:0", "--record", tmp_path]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0edgekit-test-{os.getpid()}")
        systemd.settimeout(PATIENCE_S)
        with subprocess.Popen(
            command, env=os.environ | {"NOTIFY_SOCKET": f"@edgekit-test-{os.getpid()}"}
        ) as run:
            try:
                assert systemd.recv(200).startswith(b"READY=1\nWATCHDOG=1\n")
            finally:
                run.terminate()
    (video,) = tmp_path.glob("*.mp4")
    assert (run.returncode, play(video)[0][0].shape) == (0, (HEIGHT, WIDTH, 3))


@pytest.mark.parametrize("name", ["camera.md", "robot.md"])
def test_the_manuals_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for video in ("rgb.mp4", "nir.mp4"):
        save_video(video, [numbered(1)] * 3)
    graph = GraphBuilder()
    onnx.save(graph.model({graph.node("Tanh", graph.input("x", [1, 4])): [1, 4]}), "policy.onnx")
    examples = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "docs" / name).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_systemd_unit(tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    python, script, *_ = unit["Service"]["ExecStart"].split()
    assert (EXAMPLES.parent / Path(script).relative_to("/opt/edgekit")).is_file()
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    (copy := tmp_path / UNIT.name).write_text(UNIT.read_text().replace(python, sys.executable))
    checked = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert (checked.returncode, UNIT.name in checked.stderr) == (0, False), checked.stderr


def test_the_ros_node_keeps_headers_and_reports_its_health(tmp_path, monkeypatch):
    image_type, header_type = map(fake_ros.message_type, ["sensor_msgs/msg/Image", "std_msgs/msg/Header"])
    (color, nir), second, nodes = scene(0, WIDTH, HEIGHT), int(time.time()) - 1, []

    def send(node, topic, image, nanoseconds, encoding):
        header = header_type(frame_id=topic)
        header.stamp.sec, header.stamp.nanosec = second, nanoseconds
        message = image_type(header, HEIGHT, WIDTH, encoding, 0, image[0].nbytes, image.ravel())
        node.subscriptions[f"{topic}/image_raw"](message)

    def spin(node):
        nodes.append(node)
        (diagnose,) = node.timers
        diagnose()
        send(node, "nir", nir[:1], 1, "mono8")
        send(node, "nir", nir, 123_456_790, "mono8")
        send(node, "color", color[..., ::-1], 123_456_789, "rgb8")
        until(lambda: node.published["detections"])
        diagnose()
        send(node, "color", color, 923_456_789, "bgr8")
        until(lambda: len(node.published["detections"]) == 2)
        diagnose()
        raise KeyboardInterrupt

    parameters = {"detector": str(one_box(tmp_path / "a.edgekit"))}
    for name, module in fake_ros.fake_modules(parameters, spin).items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    runpy.run_path(str(PACKAGE / "edgekit_fusion/node.py"))["main"]()

    (node,) = nodes
    (image, _), (found, _) = node.published["fused/image"], node.published["detections"]
    for header in (image.header, found.header, found.detections[0].header):
        assert (header.frame_id, header.stamp.sec, header.stamp.nanosec) == ("color", second, 123_456_789)
    with Fuser() as fuser:
        assert np.array_equal(
            image.data.reshape(image.height, image.step), fuser(color, nir).reshape(HEIGHT, -1)
        )
    box, guess = found.detections[0].bbox, found.detections[0].results[0].hypothesis
    assert (box.center.position.x, box.center.position.y, box.size_x, box.size_y) == (16, 12, 32, 24)
    assert (guess.class_id, guess.score) == ("door", 0.75)
    assert [report.status[0].level for report in node.published["/diagnostics"]] == [2, 0, 1]
    assert [topic for topic, qos in node.qos.items() if qos is not fake_ros.SENSOR_DATA] == ["/diagnostics"]
    assert len(node.warnings) == 1

    needed = {element.text for element in ElementTree.parse(PACKAGE / "package.xml").iter("exec_depend")}
    assert needed >= {name.partition(".")[0] for name in fake_ros.fake_modules({}, None)}
    launch = ElementTree.parse(PACKAGE / "launch/fusion.launch.xml")
    assert {remap.get("from") for remap in launch.iter("remap")} == set(node.subscriptions)
