"""Moving preprocessing's arithmetic into the graph, so that the engine takes a camera's uint8 frames."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.bundle.plain import PREPROCESSING_KEY
from edgekit.data import image_input
from edgekit.export.sources import Source
from edgekit.graph.nodes import add_constant, name_of


def taking_frames(source: Source) -> Source:
    """The input keeps its name, and becomes uint8 [batch, height, width, channels] in OpenCV's BGR order."""
    spec, steps = image_input(source.inputs, source.preprocessing)
    model = source.model.clone()
    graph, tape = model.graph, ir.tape.Tape()
    (old,) = graph.inputs
    order = (0, 2, 3, 1) if steps.layout == "nchw" else (0, 1, 2, 3)
    assert old.shape is not None, "a checked model states its inputs' ranks"
    assert spec.shape is not None
    frame = ir.val(name_of(old), ir.DataType.UINT8, ir.Shape([old.shape[axis] for axis in order]))

    def per_channel(role: str, values: Array) -> ir.Value:
        shape = (-1, 1, 1) if steps.layout == "nchw" else (-1,)
        return add_constant(graph, f"{spec.name}.{role}", values.astype(np.float32).reshape(shape))

    value = tape.op("Cast", [frame], {"to": int(ir.DataType.FLOAT)})
    if steps.color == "rgb":
        reverse = add_constant(graph, f"{spec.name}.to_rgb", np.array([2, 1, 0]))
        value = tape.op("Gather", [value, reverse], {"axis": 3})
    if steps.layout == "nchw":
        value = tape.op("Transpose", [value], {"perm": [0, 3, 1, 2]})
    mean, std = np.array(steps.mean), np.array(steps.std)
    value = tape.op("Mul", [value, per_channel("gain", steps.scale / std)])
    if mean.any():
        value = tape.op("Sub", [value, per_channel("offset", mean / std)])
    if old.dtype is not None and old.dtype != ir.DataType.FLOAT:
        value = tape.op("Round", [value]) if old.dtype.is_integer() else value
        value = tape.op("Cast", [value], {"to": int(old.dtype)})
    for number, node in enumerate(tape.nodes):
        node.name = node.outputs[0].name = f"{spec.name}.preprocess_{number}"
    value.type, value.shape = old.type, old.shape
    old.replace_all_uses_with(value, replace_graph_outputs=True)
    graph.inputs[0] = frame
    graph.insert_before(graph[0], tape.nodes)

    color = "gray" if steps.color == "gray" else "bgr"
    raw = steps.model_copy(
        update={"color": color, "scale": 1.0, "mean": (0.0,), "std": (1.0,), "layout": "nhwc"}
    )
    model.metadata_props[PREPROCESSING_KEY] = raw.model_dump_json()
    frames = spec.model_copy(update={"dtype": "uint8", "shape": tuple(spec.shape[axis] for axis in order)})
    return replace(source, model=model, inputs=(frames,), preprocessing=raw)
