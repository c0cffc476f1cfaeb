"""`edgekit train classifier`, from labelled data to a 2:4 model and its bundle."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import onnx_ir as ir
from torch import nn

from edgekit.bundle import Estimate
from edgekit.bundle.plain import CLASS_NAMES_KEY
from edgekit.errors import DataError
from edgekit.export import export_model
from edgekit.export.frontends.timm_models import stated_class_names
from edgekit.export.sources import Request, load_source
from edgekit.models.classifier.network import check_scores, open_network, picture_steps
from edgekit.models.classifier.recipe import Recipe, first_inputs, fit, hits
from edgekit.models.classifier.samples import Listing, Samples
from edgekit.progress import ProgressDisplay
from edgekit.tasks.classification import accuracy
from edgekit.training import Conversion, resolve_device
from edgekit.training.outputs import Outputs, Trained
from edgekit.training.processes import is_leader
from edgekit.training.seeding import seeded


@dataclass(frozen=True)
class TrainedClassifier(Trained):
    weights: Path
    conversion: Conversion
    held_out: int
    top1: Estimate
    top1_before: Estimate | None
    """That of the dense model that training began with, if it knew the classes."""


def train_classifier(
    data: Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    recipe: Recipe | None = None,
    *,
    model: str = "resnet20",
    weights: Path | None = None,
    classes: int | None = None,
    val: Path | None = None,
    preprocessing: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: bool = False,
) -> TrainedClassifier:
    """Writes NAME.onnx and NAME.safetensors, and NAME.edgekit if that is the output. It resumes."""
    recipe, given = recipe or Recipe(), preprocessing or {}
    files, place = Outputs.named(output, has_weights=True), resolve_device(device)
    if weights is not None and weights.resolve() == files.weights.resolve():
        raise DataError(f"training would replace {weights}; choose another output")
    listing = Listing.of(list(map(Path, data)))
    val_listing = Listing.of([val], listing.class_names) if val else None
    classes = _class_count(listing, val_listing, classes)
    channels = (listing.input_shape or [1 if given.get("color") == "gray" else 3])[0]
    with seeded(recipe.seed):
        network = open_network(model, weights, classes, channels)
    module, steps = network.module, picture_steps(network.module, listing, given)

    with ProgressDisplay(shown=progress and is_leader()) as display:
        samples = Samples.read(listing, steps, display)
        samples, held_out = (
            (samples, Samples.read(val_listing, steps, display)) if val_listing else samples.hold_out()
        )
        check_scores(module, samples.part(0, 2)[0], classes)
        _graph(module, samples, ())  # A model that torch cannot export fails now, and not after training.
        before = accuracy(hits(module.to(place), held_out)) if network.knows_classes else None
        outcome, conversion = fit(
            network, recipe, samples, held_out, files.checkpoint, device=device, progress=display
        )
        after = accuracy(hits(module.to(place), held_out))
        if is_leader():
            with display.stage("Writing the graph"):
                files.write_weights(module.cpu())
                files.write_graph(_graph(module, samples, listing.class_names or stated_class_names(module)))
    report = None
    if files.bundle and is_leader():
        judged = dict(zip(("inputs", "labels"), first_inputs(held_out), strict=True))
        calib = first_inputs(samples)[0]
        report = export_model(
            files.graph, files.bundle, calib=calib, val=judged, precision="int8", progress=progress
        )
    return TrainedClassifier(
        files.graph,
        files.checkpoint,
        outcome,
        report,
        files.weights,
        conversion,
        len(held_out),
        after,
        before,
    )


def _class_count(listing: Listing, val: Listing | None, given: int | None) -> int:
    if len(set(listing.labels.tolist())) < 2:
        raise DataError("the data has one class, and a classifier needs two; give a folder for each")
    least = int(listing.labels.max()) + 1
    if given is not None and (given < least or (listing.class_names and given != least)):
        raise DataError(f"--classes is {given} and the data has {least}; correct it, or leave it out")
    count = given or least
    if val and (val.labels.max() >= count or val.class_names != listing.class_names):
        raise DataError("--val has classes that the training data lacks; name or number them alike")
    if val and val.input_shape != listing.input_shape:
        raise DataError(
            "--val holds another kind of sample than the training data; give pictures or arrays for both"
        )
    return count


def _graph(module: nn.Module, samples: Samples, class_names: Sequence[str]) -> ir.Model:
    example = samples.part(0, 1)[0].contiguous().numpy()
    graph = load_source(Request(module, preprocessing=samples.steps, example=[example])).model
    if class_names:
        graph.metadata_props[CLASS_NAMES_KEY] = json.dumps(class_names)
    return graph
