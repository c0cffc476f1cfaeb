"""Reading ONNX Runtime's profile, and tracing its fused kernels back to the layers of the stored graph."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from edgekit.arrays import Shape
from edgekit.graph.layers import sized_layers
from edgekit.graph.nodes import name_of
from edgekit.runtime.session import Placement

Event = Mapping[str, Any]

_SUFFIX = "_kernel_time"
_PRODUCTS = ("Conv", "Gemm", "MatMul")
_PRECISIONS = {"uint8": "int8", "int8": "int8", "float16": "fp16", "float": "fp32"}
_MOST_FUSED_NODES = 5
"""Such as Conv, BatchNormalization, Add, Relu and QuantizeLinear."""


def kernel_times(
    events: Sequence[Event], stored: ir.Model, input_shapes: Mapping[str, Shape]
) -> list[tuple[Placement, float]]:
    """The median seconds of each kernel over the runs in `events`, in running order."""
    runs: dict[str, list[Event]] = defaultdict(list)
    for event in _outermost_kernels(events):
        runs[event["args"]["node_index"]].append(event)
    origins = {name_of(value): node for node in stored.graph for value in node.outputs if value.name}
    origins |= {name_of(node): node for node in stored.graph}
    unclaimed = {layer.name: layer.macs for layer in sized_layers(stored, input_shapes)}

    timings = []
    for repeats in runs.values():
        name, details = repeats[0]["name"].removesuffix(_SUFFIX), repeats[0]["args"]
        if any(product in details["op_name"] for product in _PRODUCTS):
            name = next((layer for layer in _layers_behind(name, origins) if layer in unclaimed), name)
        placement = Placement((name,), _kernel(details), native=False, macs=unclaimed.pop(name, 0))
        timings.append((placement, statistics.median(event["dur"] for event in repeats) / 1e6))
    return timings


def _outermost_kernels(events: Sequence[Event]) -> Iterator[Event]:
    """The time of an If or a Loop already holds that of its body."""
    kernels = (event for event in events if event["cat"] == "Node" and event["name"].endswith(_SUFFIX))
    busy_until = 0
    for event in sorted(kernels, key=lambda event: (event["ts"], -event["dur"])):
        if event["ts"] >= busy_until:
            busy_until = event["ts"] + event["dur"]
            yield event


def _kernel(details: Mapping[str, Any]) -> str:
    first_types: Mapping[str, Shape] = next(iter(details.get("input_type_shape", ())), {})
    return " ".join([*(_PRECISIONS[name] for name in first_types if name in _PRECISIONS), details["op_name"]])


def _layers_behind(kernel: str, origins: Mapping[str, ir.Node]) -> Iterator[str]:
    """Nearest first. A fused kernel's name starts with that of one of its nodes or values, often the last."""
    kernel = kernel.removeprefix("fused ")
    prefixes = (kernel[:length] for length in range(len(kernel), 0, -1))
    nodes = [origins[prefix] for prefix in prefixes if prefix in origins][:1]
    for _ in range(_MOST_FUSED_NODES):
        yield from (name_of(node) for node in nodes if node.op_type in _PRODUCTS)
        nodes = [
            earlier for node in nodes if node.op_type not in _PRODUCTS for earlier in node.predecessors()
        ]
