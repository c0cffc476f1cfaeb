"""A stand-in for rclpy. Messages have ROS 2 Humble's fields, and are published through real CDR."""

import time
from array import array
from dataclasses import field, make_dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

SENSOR_DATA = object()
STORE = get_typestore(Stores.ROS2_HUMBLE)
_VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "vision_msgs/Point2D position\nfloat64 theta",
    "BoundingBox2D": "vision_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox2D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}
for _name, _text in _VISION_MSGS.items():
    STORE.register(get_types_from_msg(_text, f"vision_msgs/msg/{_name}"))


@cache
def message_type(name):
    """Like rclpy's, it has defaults, and refuses an unknown field or a value of the wrong type."""
    constants, fields = STORE.fielddefs[name]
    makers = {key: _maker(*kind) for key, kind in fields}

    def check(message, key, value):
        if isinstance(value, array):
            value = np.frombuffer(value, value.typecode)
        assert type(value) is type(makers[key]()), f"{name}.{key} is {type(value)}"
        object.__setattr__(message, key, value)

    members = {key: value for key, _, value in constants} | {"__msgtype__": name, "__setattr__": check}
    specs = [(key, object, field(default_factory=maker)) for key, maker in makers.items()]
    return make_dataclass(name.rpartition("/")[2], specs, namespace=members)


def _maker(node, detail):
    if node == Nodetype.NAME:
        return message_type(detail)
    if node == Nodetype.BASE:
        return str if detail[0] == "string" else float if detail[0].startswith("float") else int
    (inner, kind), length = detail
    return list if inner == Nodetype.NAME else lambda: np.zeros(length * (node == Nodetype.ARRAY), kind[0])


def fake_modules(parameters, spin):
    """For `sys.modules`. `spin` gets the node."""

    class Node:
        def __init__(self, name):
            self.get_name = lambda: name
            self.published, self.subscriptions, self.qos, self.timers, self.warnings = {}, {}, {}, [], []

        def declare_parameter(self, name, default):
            return SimpleNamespace(value=parameters.get(name, default))

        def create_publisher(self, kind, topic, qos):
            sent, self.qos[topic], name = self.published.setdefault(topic, []), qos, kind.__msgtype__
            return SimpleNamespace(
                publish=lambda message: sent.append(
                    STORE.deserialize_cdr(STORE.serialize_cdr(message, name), name)
                )
            )

        def create_subscription(self, kind, topic, callback, qos):
            self.subscriptions[topic], self.qos[topic] = callback, qos

        def create_timer(self, seconds, callback):
            self.timers.append(callback)

        def get_clock(self):
            now_ns = time.time_ns()
            stamp = message_type("builtin_interfaces/msg/Time")(*divmod(now_ns, 10**9))
            return SimpleNamespace(now=lambda: SimpleNamespace(nanoseconds=now_ns, to_msg=lambda: stamp))

        def get_logger(self):
            return SimpleNamespace(warning=lambda text, throttle_duration_sec: self.warnings.append(text))

    modules = {
        "rclpy": SimpleNamespace(init=lambda signal_handler_options: None, spin=spin, shutdown=lambda: None),
        "rclpy.node": SimpleNamespace(Node=Node),
        "rclpy.qos": SimpleNamespace(qos_profile_sensor_data=SENSOR_DATA),
        "rclpy.signals": SimpleNamespace(SignalHandlerOptions=SimpleNamespace(NO=0)),
    }
    for package in ("diagnostic_msgs", "sensor_msgs", "vision_msgs"):
        names = [name for name in STORE.fielddefs if name.startswith(f"{package}/")]
        modules[f"{package}.msg"] = SimpleNamespace(
            **{name.split("/")[2]: message_type(name) for name in names}
        )
    return modules
