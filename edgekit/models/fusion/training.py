"""`edgekit train fusion`, from a folder of pairs to the files that a `Fuser` loads."""

from os import PathLike
from pathlib import Path

from edgekit.models.fusion.deployment import export_bundle
from edgekit.models.fusion.graph import frame_graph
from edgekit.models.fusion.pairs import hold_out, read_pairs
from edgekit.models.fusion.recipe import fit, preset_named
from edgekit.progress import ProgressDisplay
from edgekit.training import resolve_device
from edgekit.training.outputs import Outputs, Trained
from edgekit.training.processes import is_leader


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
    chosen, files = preset_named(preset, steps, seed), Outputs.named(output)
    resolve_device(device)
    with ProgressDisplay(shown=progress and is_leader()) as display:
        with display.stage("Reading the pairs"):
            pairs, held_out = hold_out(read_pairs(Path(data), chosen.side))
        network, outcome = fit(chosen, pairs, held_out, files.checkpoint, device=device, progress=display)
        if not is_leader():
            return Trained(files.graph, files.checkpoint, outcome, None)
        with display.stage("Writing the graph"):
            files.write_graph(frame_graph(network))
    report = export_bundle(files.graph, files.bundle, pairs, held_out, progress) if files.bundle else None
    return Trained(files.graph, files.checkpoint, outcome, report)
