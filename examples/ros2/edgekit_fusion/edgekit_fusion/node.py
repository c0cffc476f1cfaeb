"""Subscribes to a colour and an NIR image, and publishes the fused image, detections and diagnostics."""

import math
import signal
from array import array
from contextlib import ExitStack, suppress
from functools import partial

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

import edgekit
from edgekit.profiling.rows import stream_rows
from edgekit.streaming import Fuser, FusionLoop, PushSource, Result, ros_image
from edgekit.tasks import Detections, Detector


class FusionNode(Node):
    """The subscriptions only copy a frame. The loop's threads do the work, so the executor stays free."""

    def __init__(self, opened: ExitStack) -> None:
        super().__init__("fusion")
        registration, detector, model = (
            self.declare_parameter(name, "").value or None for name in ("registration", "detector", "model")
        )
        tolerance_ms = self.declare_parameter("tolerance_ms", 50.0).value
        self._images = self.create_publisher(Image, "fused/image", qos_profile_sensor_data)
        self._detections = self.create_publisher(Detection2DArray, "detections", qos_profile_sensor_data)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)

        self._detector = opened.enter_context(Detector(detector)) if detector else None
        topics = "color/image_raw", "nir/image_raw"
        sources = [PushSource(clock=self._now_s, label=topic) for topic in topics]
        self._loop = FusionLoop(
            *sources,
            fuser=opened.enter_context(Fuser(model)),
            registration=registration,
            tolerance_ms=tolerance_ms,
            reconnect_s=math.inf,
            steps={"detector": self._detector} if self._detector else {},
            sinks=[self._publish],
        )
        self._before = self._loop.figures()
        opened.enter_context(self._loop.start())
        for topic, source in zip(topics, sources, strict=True):
            self.create_subscription(Image, topic, partial(self._receive, source), qos_profile_sensor_data)
        self.create_timer(1.0, self._diagnose)

    def _now_s(self) -> float:
        return self.get_clock().now().nanoseconds / 1e9

    def _receive(self, source: PushSource, message: Image) -> None:
        stamp_s = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        try:
            source.push(ros_image(message), stamp_s or None, tag=message.header)
        except ValueError as error:
            self.get_logger().warning(f"skipped a frame of {source.name}: {error}", throttle_duration_sec=10)

    def _publish(self, result: Result) -> None:
        """With the colour frame's own header: the fused image has its geometry, and so its camera_info."""
        height, width, _ = result.fused.shape
        image = Image(header=result.tag, height=height, width=width, encoding="bgr8", step=3 * width)
        image.data = array("B", result.fused.tobytes())  # From any other type, rclpy checks each byte.
        self._images.publish(image)
        if self._detector:
            self._detections.publish(self._as_message(result.outputs["detector"], result.tag))

    def _as_message(self, found: Detections, header: object) -> Detection2DArray:
        message, names = Detection2DArray(header=header), self._detector.class_names
        for box, score, kind in zip(found.boxes.tolist(), found.scores.tolist(), found.classes, strict=True):
            left, top, right, bottom = box
            guess = ObjectHypothesisWithPose()
            guess.hypothesis.class_id = names[kind] if kind < len(names) else str(kind)
            guess.hypothesis.score = score
            detection = Detection2D(header=header, results=[guess])
            detection.bbox.center.position.x = (left + right) / 2
            detection.bbox.center.position.y = (top + bottom) / 2
            detection.bbox.size_x, detection.bbox.size_y = right - left, bottom - top
            message.detections.append(detection)
        return message

    def _diagnose(self) -> None:
        before, now = self._before, self._loop.figures()
        self._before = now
        if now.frames == before.frames:
            level, text = DiagnosticStatus.ERROR, "no frames"
        elif now.frames_without_nir > before.frames_without_nir:
            level, text = DiagnosticStatus.WARN, "colour alone, without NIR"
        elif now.dropped > before.dropped:
            level, text = DiagnosticStatus.WARN, "dropping frames"
        else:
            level, text = DiagnosticStatus.OK, "fusing"
        rows = [*stream_rows(now), *(("Last notice", notice) for notice in now.notices[-1:])]
        values = [KeyValue(key=key, value=value) for key, value in rows]
        status = DiagnosticStatus(level=level, name=self.get_name(), message=text, values=values)
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)
        if not self._loop.is_running:
            self._loop.close()  # Raises what ended it.


def main() -> None:
    # rclpy's own handlers would shut ROS down while the loop is still publishing.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as opened:
            rclpy.spin(FusionNode(opened))
    except edgekit.EdgekitError as error:
        raise SystemExit(f"error: {error}") from None
    finally:
        rclpy.shutdown()
