"""What Ultralytics writes into the metadata of its ONNX files."""

import ast
from typing import Any

import onnx_ir as ir

from edgekit.bundle import Preprocessing
from edgekit.bundle.manifest import BoxFormat
from edgekit.export.frontends.reading import Reading


def read_metadata(model: ir.Model) -> Reading:
    """For any other model, just the graph."""
    metadata = model.metadata_props
    names = _literal(metadata.get("names"))
    if "stride" not in metadata or not isinstance(names, dict | list) or len(model.graph.inputs) != 1:
        return Reading(model)
    class_names = tuple(map(str, names.values() if isinstance(names, dict) else names))
    task = metadata.get("task", "detect")  # YOLOv5 states only the stride and the names.
    is_transformer = "rtdetr" in metadata.get("description", "").lower().replace("-", "")
    size: Any = _literal(metadata.get("imgsz")) or list(model.graph.inputs[0].shape or ())[2:]
    try:
        height, width = size
        fit: Any = "crop" if task == "classify" else "stretch" if is_transformer else "letterbox"
        steps = Preprocessing(height=height, width=width, fit=fit, color="rgb", scale=1 / 255)
    except (TypeError, ValueError):  # A free size that is not stated.
        return Reading(model, class_names=class_names)
    is_yolo = task == "detect" and not is_transformer
    return Reading(model, steps, class_names, _box_format(model, len(class_names)) if is_yolo else None)


def _box_format(model: ir.Model, classes: int) -> BoxFormat | None:
    shape = model.graph.outputs[0].shape
    if shape is None or len(shape) != 3:
        return None
    if "task" not in model.metadata_props:
        return "yolov5" if shape[2] == 5 + classes else None
    if shape[2] == 6:
        return "end2end"
    return "yolo" if shape[1] == 4 + classes else None


def _literal(text: str | None) -> Any:
    try:
        return ast.literal_eval(text or "None")
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
