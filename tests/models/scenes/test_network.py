import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from edgekit.models.scenes.batches import Batches, Views
from edgekit.models.scenes.head import Objects, Truth
from edgekit.models.scenes.network import make_head
from edgekit.models.scenes.pyramid import Pyramid
from edgekit.models.scenes.recipe import PARTS, Recipe
from edgekit.models.scenes.scoring import run_network
from edgekit.tasks.scenes.annotations import read_annotations
from edgekit.tasks.scenes.decoding import decode
from tests.support.scene_graphs import MODELS, NAMES, save_squares, shrink, untrained_network

# The first two overlap enough for HL-Net's signs.
BOXES = np.array([[[0.1, 0.1, 0.5, 0.5], [0.15, 0.1, 0.5, 0.55], [0.6, 0.3, 0.9, 0.8]]], np.float32)
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)


@pytest.fixture
def tiny(monkeypatch):
    shrink(monkeypatch)


def graph_of(model, pictures, boxes, labels):
    network = untrained_network(model, pictures, objects=len(labels))
    inputs = {"image": IMAGE, "boxes": boxes, "labels": np.array([labels], np.int32)}
    return decode(run_network(network, {name: inputs[name] for name in network.interface.inputs}), NAMES)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("model", "pictures"), [*((m, True) for m in MODELS), *((m, False) for m in MODELS[:3])]
)
def test_padded_slots_cannot_change_a_valid_output(tiny, model, pictures, count):
    boxes, labels = BOXES[:, :count], [1, 0, -pictures][:count]
    rubbish = np.array([[[9e9, 3, -7, 5], [np.nan] * 4, [0.2, 0.6, 0.4, 0.6]]], np.float32)
    tight = graph_of(model, pictures, np.hstack([boxes, np.zeros((1, 1, 4), np.float32)]), [*labels, -1])
    padded = graph_of(
        model, pictures, np.hstack([rubbish[:, :2], boxes, rubbish[:, 2:]]), [1, 77, *labels, 0]
    )
    assert len(tight) == len(padded)
    assert bool(len(tight)) == (count > 1)
    np.testing.assert_allclose(padded.scores, tight.scores, rtol=1e-4)
    np.testing.assert_allclose(padded.objects.scores, tight.objects.scores, rtol=1e-4)
    np.testing.assert_array_equal(padded.relations[:, 1], tight.relations[:, 1])


@pytest.mark.parametrize(("model", "without"), [(m, w) for m in MODELS for w in [(), *zip(PARTS[m])]])
def test_every_variant_learns_a_batch(tiny, tmp_path, model, without):
    network = untrained_network(model, without=without)
    scenes = read_annotations(save_squares(tmp_path, range(2))).scenes
    batches = Batches(network, scenes, Views(network, torch.device("cpu")), 3)
    batch = batches(np.random.default_rng(0))
    optimiser = torch.optim.Adam(network.head.parameters(), 1e-4)
    losses = []
    for _ in range(3):
        optimiser.zero_grad()
        losses.append(batches.loss(*batch))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    assert all(weight.grad is None for weight in network.detector.parameters())
    assert [name for name, w in network.head.named_parameters() if w.requires_grad and w.grad is None] in (
        [],
        ["singles.vectors", "singles.boxes"],
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_reference_heads_take_a_step_at_the_published_sizes(model):
    """On torch's meta device, which checks every shape and needs none of the gigabytes."""
    with torch.device("meta"):
        head = make_head(
            Recipe(model, "reference", without=PARTS["reldn"] * (model == "reldn")),
            torch.ones(150, 150, 51),
            True,
        )
        pyramid = Pyramid.of([torch.ones(2, 256, 152 >> level, 256 >> level) for level in range(4)])
        slots, labels = torch.ones(2, 32), torch.ones(2, 32, dtype=torch.long)
        objects = Objects(pyramid, torch.ones(2, 32, 4), slots, torch.ones(2, 32, 150), slots > 0)
        if model == "sparse-rcnn":  # Its matching needs values.
            assert [tuple(output.shape) for output in head(objects)] == [
                (2, 600, 4),
                (2, 600, 150),
                (2, 300, 50),
            ]
        else:
            head.loss(
                objects, Truth(objects.boxes, labels, labels.unsqueeze(1).repeat(1, 32, 1), labels)
            ).backward()
