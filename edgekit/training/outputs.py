"""The files that `edgekit train` writes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle.manifest import StatedTask
from edgekit.bundle.plain import TASK_KEY
from edgekit.bundle.record import Record
from edgekit.errors import EdgekitError
from edgekit.export import ExportReport
from edgekit.files import write_atomically
from edgekit.graph.io import serialize
from edgekit.training.loop import Outcome


@dataclass(frozen=True)
class Trained:
    graph: Path
    checkpoint: Path
    outcome: Outcome
    report: ExportReport | None
    """None unless a bundle was asked for."""


@dataclass(frozen=True)
class Outputs:
    """NAME.onnx and NAME.ckpt, and NAME.edgekit if that is what the user named."""

    graph: Path
    checkpoint: Path
    bundle: Path | None

    @classmethod
    def named(cls, output: str | PathLike[str], also: Sequence[str] = ()) -> "Outputs":
        """Fails now, and not after hours of training. `also` are the suffixes of other files to come."""
        path = Path(output)
        if path.suffix not in (".onnx", ".edgekit") or path.is_dir():
            raise EdgekitError(f"the output is {path}, expected a file such as net.edgekit or net.onnx")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise EdgekitError(f"cannot write {path}: the folder {path.parent} is missing or read-only")
        graph, checkpoint = path.with_suffix(".onnx"), path.with_suffix(".ckpt")
        for beside in (graph, *map(path.with_suffix, also)):
            if beside != path and beside.exists() and not checkpoint.exists():
                raise EdgekitError(f"training would replace {beside}; move it, or choose another output")
        return cls(graph, checkpoint, None if path == graph else path)

    def write_graph(self, model: ir.Model) -> None:
        write_file(self.graph, serialize(model))


def state_task(model: ir.Model, name: str, settings: Record | None = None) -> None:
    """Writes what `settings_of` reads back."""
    task = StatedTask(name=name, settings={} if settings is None else settings.model_dump(mode="json"))
    model.metadata_props[TASK_KEY] = task.model_dump_json()


def write_file(path: Path, contents: bytes) -> None:
    try:
        with write_atomically(path) as file:
            file.write(contents)
    except OSError as error:
        raise EdgekitError(
            f"cannot write {path}: {error.strerror}; the checkpoint is kept, so run the command again"
        ) from error
