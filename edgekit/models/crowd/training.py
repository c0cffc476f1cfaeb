"""`edgekit train crowd`, from labelled pictures to the files that a `CrowdCounter` loads."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import onnx_ir as ir
import torch

from edgekit.bundle import Preprocessing
from edgekit.bundle.plain import PREPROCESSING_KEY
from edgekit.errors import ModelError
from edgekit.export import export_model
from edgekit.export.frontends.foreign import quietly
from edgekit.export.frontends.timm_models import timm_module
from edgekit.export.frontends.tracing import program_to_onnx
from edgekit.graph.simplify import simplify
from edgekit.models.crowd.network import CrowdNetwork
from edgekit.models.crowd.presets import Preset, preset_named
from edgekit.models.crowd.recipe import Fitted, fit
from edgekit.models.crowd.samples import hold_out, read_example
from edgekit.progress import ProgressDisplay
from edgekit.tasks.crowd.counter import TASK
from edgekit.tasks.crowd.labels import labelled_scenes
from edgekit.training import resolve_device
from edgekit.training.checkpoints import weights_digest
from edgekit.training.outputs import Outputs, Trained, state_task
from edgekit.training.processes import is_leader


@dataclass(frozen=True)
class TrainedCounter(Trained):
    fitted: Fitted
    groups: list[dict[str, int]]
    """For each group of the second stage, how many training pictures came from each domain."""


def train_crowd(
    data: str | PathLike[str],
    output: str | PathLike[str],
    preset: Preset | None = None,
    *,
    weights: Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> TrainedCounter:
    """Writes NAME.onnx, and NAME.edgekit if that is the output. `weights` replace the backbone's download."""
    preset, files = preset or preset_named("edge"), Outputs.named(output)
    resolve_device(device)
    if weights is not None and not weights.is_file():
        raise ModelError(f"{weights} does not exist, or is not a file; check the path")
    parts, steps = hold_out(labelled_scenes(Path(data), "train")), preset.preprocessing
    backbone = timm_module(preset.backbone, weights)
    settings = {"the digest of --weights": weights_digest(backbone)} if weights else {}
    with ProgressDisplay(shown=progress and is_leader()) as display:
        examples, held_out = (
            [read_example(scene, steps) for scene in display.track("Reading the pictures", part, len(part))]
            for part in parts
        )
        fitted = fit(
            preset,
            backbone,
            examples,
            held_out,
            files.checkpoint,
            device=device,
            progress=display,
            settings=settings,
        )
        if is_leader():
            with display.stage("Writing the graph"):
                files.write_graph(crowd_graph(fitted.network, steps))
    report = None
    if files.bundle and is_leader():
        report = export_model(files.graph, files.bundle, calib=data, progress=progress)
    groups: list[dict[str, int]] = [
        Counter(scene.domain for scene, own in zip(parts[0], fitted.groups, strict=True) if own == group)
        for group in range(fitted.groups.max() + 1)
    ]
    return TrainedCounter(files.graph, files.checkpoint, fitted.outcome, report, fitted, groups)


def crowd_graph(network: CrowdNetwork, steps: Preprocessing) -> ir.Model:
    """In evaluation the code is its mean, so neither sampling nor the prior is in the graph."""
    with quietly():
        model = program_to_onnx(torch.export.export(network.eval(), (torch.zeros(steps.shape),)))
    model.graph.name, model.graph.outputs[0].name = TASK, "density"
    state_task(model, TASK)
    model.metadata_props[PREPROCESSING_KEY] = steps.model_dump_json()
    return simplify(model)
