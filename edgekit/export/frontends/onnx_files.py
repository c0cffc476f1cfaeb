"""ONNX models as users have them: edited by hand, or written by tools that state too little."""

from pathlib import Path

import onnx_ir as ir

from edgekit.export.frontends.reading import Reading
from edgekit.export.frontends.ultralytics import read_metadata
from edgekit.graph.io import read_model
from edgekit.graph.shapes import infer_shapes


def read_onnx(source: Path | bytes) -> Reading:
    model = read_model(source)
    model.graph.name = model.graph.name or "model"
    _correct_shapes(model)
    return read_metadata(model)


def _correct_shapes(model: ir.Model) -> None:
    """Runtimes overlook a stated shape that is wrong, as after an input was resized. Rewrites would not."""
    fresh = model.clone()
    stated, inferred = ([value for node in each.graph for value in node.outputs] for each in (model, fresh))
    for value in inferred:
        value.shape = None
    for value in fresh.graph.inputs:
        if value.shape is not None:  # Inference follows a free axis only by its name.
            named = (
                f"{value.name}_{at}" if value.shape.is_unknown_dim(at) else size
                for at, size in enumerate(value.shape)
            )
            value.shape = ir.Shape(named)
    infer_shapes(fresh)
    free = {size for value in fresh.graph.inputs for size in value.shape or () if not isinstance(size, int)}
    pairs = list(zip(stated, inferred, strict=True))
    is_stale = any(_conflict(old.shape, new.shape, free) for old, new in pairs)
    for old, new in pairs:
        if new.shape is not None and (is_stale or (old.shape is None and old.is_graph_output())):
            old.shape = new.shape
        elif is_stale and old.shape is not None:
            old.shape = ir.Shape([None] * len(old.shape))


def _conflict(stated: ir.Shape | None, inferred: ir.Shape | None, free: set[ir.SymbolicDim]) -> bool:
    if stated is None or inferred is None:
        return False
    return len(stated) != len(inferred) or any(
        isinstance(old, int) and old != new and (isinstance(new, int) or new in free)
        for old, new in zip(stated, inferred, strict=True)
    )
