"""`edgekit train fusion`, from a folder of pairs to the files that a `Fuser` loads."""

import os
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.export import ExportReport
from edgekit.files import write_atomically
from edgekit.graph.io import serialize
from edgekit.models.fusion.deployment import export_bundle
from edgekit.models.fusion.graph import frame_graph
from edgekit.models.fusion.pairs import hold_out, read_pairs
from edgekit.models.fusion.recipe import fit, preset_named
from edgekit.progress import ProgressDisplay
from edgekit.training import Outcome, resolve_device


@dataclass(frozen=True)
class Trained:
    graph: Path
    checkpoint: Path
    outcome: Outcome
    report: ExportReport | None


def train_fusion(
    data: str | PathLike[str],
    output: str | PathLike[str],
    *,
    preset: str = "edge",
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Trained:
    """Writes NAME.onnx, and NAME.edgekit if that is the output. Resumes from the checkpoints beside them."""
    path, chosen = Path(output), preset_named(preset, steps, seed)
    _check_output(path)
    resolve_device(device)
    graph, checkpoint = path.with_suffix(".onnx"), path.with_suffix(".ckpt")
    with ProgressDisplay(shown=progress) as display:
        display("Reading the pairs", 0, 1)
        pairs, held_out = hold_out(read_pairs(Path(data), chosen.side))
        display("Reading the pairs", 1, 1)
        network, outcome = fit(chosen, pairs, held_out, checkpoint, device=device, progress=display)
        display("Writing the graph", 0, 1)
        with write_atomically(graph) as file:
            file.write(serialize(frame_graph(network)))
        display("Writing the graph", 1, 1)
    report = None if path == graph else export_bundle(graph, path, pairs, held_out, progress)
    return Trained(graph, checkpoint, outcome, report)


def _check_output(path: Path) -> None:
    """Now, and not after hours of training."""
    if path.suffix not in (".onnx", ".edgekit") or path.is_dir():
        raise EdgekitError(f"the output is {path}, expected a file such as fusion.edgekit or fusion.onnx")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EdgekitError(f"cannot write {path}: the folder {path.parent} is missing or read-only")
    graph = path.with_suffix(".onnx")
    if graph != path and graph.exists() and not path.with_suffix(".ckpt").exists():
        raise EdgekitError(f"training would replace {graph}; move it, or choose another output")
