"""Scenes of coloured squares, and scene graph models that are small enough for a test."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from edgekit.tasks.scenes.annotations import Vocabulary

NAMES = Vocabulary(objects=("red", "green"), predicates=("left of", "right of", "above"))
SIDE, SQUARE, SLOTS = 64, 12, 4
MODELS = ("reldn", "rtpb", "hlnet", "sparse-rcnn")


def squares(seed):
    """Two squares side by side and a third under the first, as an RGB frame and its entry."""
    random = np.random.default_rng(seed)
    corners = np.array([[4, 6], [40, 6], [4, 40]]) + random.integers(8, size=(3, 2))
    labels, frame = random.integers(2, size=3), np.full((SIDE, SIDE, 3), 40, np.uint8)
    for (x, y), label in zip(corners, labels, strict=True):
        frame[y : y + SQUARE, x : x + SQUARE, label] = 255
    boxes = np.hstack([corners, corners + SQUARE]).tolist()
    return frame, {"boxes": boxes, "labels": labels.tolist(), "relations": [[0, 0, 1], [1, 1, 0], [0, 2, 2]]}


def save_scenes(folder, entries, name="annotations.json", names=NAMES):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.json").write_text(names.model_dump_json())
    (folder / name).write_text(json.dumps(entries))
    return folder / name


def save_squares(folder, seeds, name="annotations.json", pictures=True):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    entries = []
    for seed in seeds:
        frame, entry = squares(seed)
        entries.append(entry | {"file": f"{seed}.png"})
        if pictures:
            Image.fromarray(frame).save(folder / "images" / f"{seed}.png")
    return save_scenes(folder, entries, name)


def shrink(patch):
    """Makes the edge preset tiny, with a backbone that needs no download."""
    import timm

    from edgekit.models.scenes import detector, presets
    from edgekit.models.scenes.features import FeatureSize
    from edgekit.models.scenes.rtpb import EncoderSize, RtpbSize

    edge, features, encoder = (
        presets.PRESETS["edge"],
        FeatureSize(16, 2, 2, 16),
        EncoderSize(1, 16, 1, 16, 16),
    )
    tiny = replace(
        edge,
        height=SIDE,
        width=SIDE,
        slots=SLOTS,
        crop=48,
        detector=detector.DetectorSize("tiny", levels=2, channels=16, cells=2, width=16),
        reldn=features,
        rtpb=RtpbSize(features, 8, 8, encoder, encoder),
        hlnet=replace(edge.hlnet, features=features, width=16, layers=2, embedding=8, geometry=8),
        sparse_rcnn=replace(
            edge.sparse_rcnn, queries=8, stages=1, object_width=16, width=16, heads=1, cells=2
        ),
        courses={
            name: presets.Course(replace(course.schedule, learning_rate=0.01, scorings=1), 4)
            for name, course in edge.courses.items()
        },
    )
    patch.setitem(presets.PRESETS, "edge", tiny)
    narrow = {"channels": (16, 16, 16, 16), "stem_width": 8}
    patch.setattr(
        detector,
        "create_timm",
        lambda name, pretrained, **options: timm.create_model("resnet10t", **narrow, **options),
    )


def untrained_network(model, pictures=True, **options):
    import torch

    from edgekit.models.scenes.detector import Detector
    from edgekit.models.scenes.network import SceneNetwork, make_head
    from edgekit.models.scenes.recipe import Recipe
    from edgekit.training.masks import FixedMasks

    torch.manual_seed(0)
    recipe, counts = Recipe(model, **options), torch.randint(9, (2, 2, 4)).float()
    detector = Detector(recipe.sizes.detector, 2, pretrained=False) if pictures else None
    if pictures:  # So that it detects something, and is partly 2:4.
        torch.nn.init.normal_(detector.proposals.weight, std=0.3)
        torch.nn.init.zeros_(detector.proposals.bias)
        FixedMasks(detector, ["proposer.0.weight"], paired=False)
    return SceneNetwork(recipe, NAMES, detector, make_head(recipe, counts, pictures)).eval()


def untrained_graph(model, pictures):
    pytest.importorskip("torch")
    import onnx_ir as ir

    from edgekit.models.scenes.storage import onnx_graph

    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        return ir.serde.serialize_model(onnx_graph(untrained_network(model, pictures)))


def export_kind(model, *inputs):
    """For the TensorRT test."""
    random = np.random.default_rng(0)
    arrays = {
        "image": random.standard_normal((4, 3, SIDE, SIDE), np.float32),
        "boxes": np.sort(random.random((4, SLOTS, 2, 2), np.float32), 2).reshape(4, SLOTS, 4),
        "labels": random.integers(2, size=(4, SLOTS), dtype=np.int32),
    }
    options = {"calib": {name: arrays[name] for name in inputs}, "precision": "int8", "max_error": 100}
    return (
        partial(untrained_graph, model, "image" in inputs),
        options,
        ("int8", "2:4" if "image" in inputs else "dense"),
    )


KINDS = {
    "reldn": export_kind("reldn", "image", "boxes", "labels"),
    "sparse-rcnn": export_kind("sparse-rcnn", "image", "boxes"),
    # Tracing is slow, and these two add nothing new to the part that reads pictures.
    "rtpb": export_kind("rtpb", "boxes", "labels"),
    "hlnet": export_kind("hlnet", "boxes", "labels"),
}
