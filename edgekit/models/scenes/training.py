"""`edgekit train reldn`, `rtpb`, `hlnet` and `sparse-rcnn`: the detector first, and then the head."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from edgekit.bundle import Estimate
from edgekit.errors import DataError, ModelError
from edgekit.export import export_model
from edgekit.models.scenes.batches import Batches, Views
from edgekit.models.scenes.detector import Detector
from edgekit.models.scenes.detector_training import Crops, detector_task
from edgekit.models.scenes.layers import wide_weights
from edgekit.models.scenes.network import SceneNetwork, make_head
from edgekit.models.scenes.prior import count_triplets
from edgekit.models.scenes.recipe import Recipe
from edgekit.models.scenes.scoring import network_hits
from edgekit.models.scenes.storage import load_network, onnx_graph, weights_metadata
from edgekit.progress import ProgressDisplay
from edgekit.tasks.scenes.annotations import Annotations, Scene, read_annotations
from edgekit.tasks.scenes.interface import Mode
from edgekit.tasks.scenes.recall import Recall, recalls
from edgekit.tasks.scenes.splits import digest, hold_out
from edgekit.training import Outcome, Task, resolve_device, train
from edgekit.training.outputs import Outputs, Trained
from edgekit.training.processes import is_leader
from edgekit.training.seeding import seeded

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedScenes(Trained):
    weights: Path
    held_out: int
    scores: dict[Mode, dict[str, Estimate]]
    """On the held-out scenes, which also chose the checkpoint."""
    detector_map50: float | None
    """None unless this run trained the detector."""


def train_scenes(
    data: str | PathLike[str],
    output: str | PathLike[str],
    recipe: Recipe,
    *,
    val: Path | None = None,
    detector: Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> TrainedScenes:
    """Writes NAME.onnx and NAME.safetensors, and NAME.edgekit if that is the output. It resumes.

    `detector` is another model's NAME.safetensors, whose detector is then used as it is.
    """
    files, place = Outputs.named(output, has_weights=True), resolve_device(device)
    annotations = read_annotations(data)
    vocabulary, (scenes, held_out) = annotations.vocabulary, _divide(annotations, val)
    finder = None
    if detector is not None:
        finder, recipe = _borrow(detector, annotations, recipe)
    with seeded(recipe.seed):
        head = make_head(recipe, count_triplets(scenes, vocabulary), annotations.has_pictures)

    if not annotations.has_pictures and is_leader():
        _log.warning("no picture of %s was found, so the model will take boxes and labels", annotations.path)

    with ProgressDisplay(shown=progress and is_leader()) as display:
        map50 = None
        if finder is None and annotations.has_pictures:
            with seeded(recipe.seed):
                finder = Detector(recipe.sizes.detector, len(vocabulary.objects), pretrained=True)
            checkpoint = files.graph.with_suffix(".detector.ckpt")
            map50 = _fit_detector(finder, recipe, scenes, held_out, checkpoint, place, display)
        network = SceneNetwork(recipe, vocabulary, finder, head).eval()
        views = Views(network.to(place, memory_format=torch.channels_last), place)  # type: ignore[call-overload]
        outcome = _fit_head(network, views, scenes, held_out, files.checkpoint, place, display)
        hits = {mode: network_hits(network, held_out, mode, views) for mode in network.interface.modes}
        del views
        if is_leader():
            with display.stage("Writing the graph"):
                files.write_weights(network, weights_metadata(network))
                files.write_graph(onnx_graph(network))
    report = None
    if files.bundle and is_leader():
        report = export_model(
            files.graph, files.bundle, calib=data, val=val, precision="int8", progress=progress
        )
    scores = {mode: recalls(found, len(vocabulary.predicates)) for mode, found in hits.items()}
    count = sum(len(scene.relations) > 0 for scene in held_out)
    return TrainedScenes(files.graph, files.checkpoint, outcome, report, files.weights, count, scores, map50)


def _divide(annotations: Annotations, val: Path | None) -> tuple[Sequence[Scene], Sequence[Scene]]:
    if val is None:
        parts = hold_out(annotations.scenes)
        if not all(any(len(scene.relations) for scene in part) for part in parts):
            raise DataError("too few scenes have relations to hold some out; label more, or give --val")
        return parts
    judged = read_annotations(val)
    judged.check_vocabulary(annotations.vocabulary)
    if judged.has_pictures != annotations.has_pictures or judged.path.samefile(annotations.path):
        raise DataError("--val must hold other scenes than --data, with pictures if those have them")
    return annotations.scenes, judged.scenes


def _borrow(path: Path, annotations: Annotations, recipe: Recipe) -> tuple[Detector, Recipe]:
    lender = load_network(path)
    if lender.detector is None or not annotations.has_pictures:
        raise ModelError("--detector needs data with pictures, and a model that was trained on pictures")
    lent = lender.recipe
    recipe = replace(recipe, backbone=recipe.backbone or lent.backbone, size=recipe.size or lent.size)
    if lender.interface.vocabulary.objects != annotations.vocabulary.objects:
        raise ModelError(f"the detector in {path} knows other objects than the data; leave out --detector")
    if lender.detector.size != recipe.sizes.detector:
        raise ModelError(f"the detector in {path} has another --preset or --backbone; give the same ones")
    return lender.detector, recipe


def _fit_detector(
    detector: Detector,
    recipe: Recipe,
    scenes: Sequence[Scene],
    held_out: Sequence[Scene],
    checkpoint: Path,
    device: torch.device,
    display: ProgressDisplay,
) -> float:
    course, sizes, steps = recipe.course("detector", device), recipe.sizes, recipe.preprocessing
    crops = Crops(scenes, steps, sizes.crop, course.batch_size)
    task = detector_task(detector, crops, held_out, steps, sizes.slots, digest(scenes, held_out))
    outcome = train(task, course.schedule, checkpoint, device=str(device), progress=display, title="Detector")
    return outcome.scores[outcome.kept_step]


def _fit_head(
    network: SceneNetwork,
    views: Views,
    scenes: Sequence[Scene],
    held_out: Sequence[Scene],
    checkpoint: Path,
    device: torch.device,
    display: ProgressDisplay,
) -> Outcome:
    interface, course = network.interface, network.recipe.course("head", device)

    def score() -> float:
        """The mean of R@50 and mR@50, with the most and with the least given."""
        values = []
        for mode in dict.fromkeys([interface.modes[0], interface.modes[-1]]):
            hits = network_hits(network, held_out, mode, views)
            recall, everything = Recall(hits, 50, len(interface.vocabulary.predicates)), range(len(hits))
            values += [recall.plain(everything), recall.mean(everything)]
        return float(np.mean(values))

    settings = {name: str(value) for name, value in asdict(network.recipe).items()}
    del settings["steps"], settings["seed"]  # The schedule has them.
    settings["data"] = digest(scenes, held_out)
    if network.detector is not None:
        settings["detector"] = f"{network.detector.proposals.weight.double().sum():.9f}"
    batches = Batches(network, scenes, views, course.batch_size)
    task = Task(
        network.head,
        batches,
        batches.loss,
        score,
        sparse_weights=wide_weights(network.head),
        settings=settings,
    )
    return train(task, course.schedule, checkpoint, device=str(device), progress=display, title="Relations")
