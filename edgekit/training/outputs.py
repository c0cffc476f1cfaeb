"""The files that `edgekit train` writes."""

import os
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import onnx_ir as ir
import safetensors.torch
from torch import nn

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
    def named(cls, output: str | PathLike[str], has_weights: bool = False) -> "Outputs":
        """Fails now, and not after hours of training. `has_weights` is whether NAME.safetensors will come."""
        path = Path(output)
        if path.suffix not in (".onnx", ".edgekit") or path.is_dir():
            raise EdgekitError(f"the output is {path}, expected a file such as net.edgekit or net.onnx")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise EdgekitError(f"cannot write {path}: the folder {path.parent} is missing or read-only")
        files = cls(
            path.with_suffix(".onnx"), path.with_suffix(".ckpt"), None if path.suffix == ".onnx" else path
        )
        for beside in (files.graph, files.weights) if has_weights else (files.graph,):
            if beside != path and beside.exists() and not files.checkpoint.exists():
                raise EdgekitError(f"training would replace {beside}; move it, or choose another output")
        return files

    @property
    def weights(self) -> Path:
        return self.graph.with_suffix(".safetensors")

    def write_graph(self, model: ir.Model) -> None:
        _write(self.graph, serialize(model))

    def write_weights(self, module: nn.Module, metadata: dict[str, str] | None = None) -> None:
        # Copies, since safetensors refuses tensors that share memory.
        state = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
        _write(self.weights, safetensors.torch.save(state, metadata))


def state_task(model: ir.Model, name: str, settings: Record | None = None) -> None:
    """Writes what `settings_of` reads back."""
    task = StatedTask(name=name, settings={} if settings is None else settings.model_dump(mode="json"))
    model.metadata_props[TASK_KEY] = task.model_dump_json()


def _write(path: Path, contents: bytes) -> None:
    try:
        with write_atomically(path) as file:
            file.write(contents)
    except OSError as error:
        raise EdgekitError(
            f"cannot write {path}: {error.strerror}; the checkpoint is kept, so run the command again"
        ) from error
