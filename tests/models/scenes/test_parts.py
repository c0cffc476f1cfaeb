"""The parts that the models share, against torchvision and cases worked out by hand."""

import math

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torchvision import ops

from edgekit.models.presets import imagenet_steps
from edgekit.models.scenes import geometry
from edgekit.models.scenes.batches import mirrored_predicates
from edgekit.models.scenes.detector import detect
from edgekit.models.scenes.detector_training import Crops
from edgekit.models.scenes.features import box_masks
from edgekit.models.scenes.head import Objects, Truth
from edgekit.models.scenes.prior import count_triplets, frequency_prior
from edgekit.models.scenes.pyramid import Pyramid
from edgekit.models.scenes.relation_head import slot_targets
from edgekit.tasks.scenes.annotations import Scene, read_annotations
from tests.support.scene_graphs import NAMES, save_squares

close = torch.testing.assert_close


def test_pooling_is_roi_align_on_the_level_that_suits_the_box():
    torch.manual_seed(0)
    levels = [torch.randn(2, 5, 16 >> level, 24 >> level) for level in range(3)]
    boxes = torch.tensor([[0, 0.1, 0.1, 0.3], [0.3, 0.2, 0.7, 0.6], [0.05, 0, 1, 1]])
    pooled = Pyramid.of(levels).pool(boxes.expand(2, -1, -1), 3)
    for index, (box, level) in enumerate(zip(boxes, levels, strict=True)):
        pixels = box[None] * torch.tensor([level.shape[3], level.shape[2]] * 2)
        expected = ops.roi_align(level, [pixels, pixels], 3, sampling_ratio=1, aligned=True)
        close(pooled[:, index], expected.flatten(2).mT)


def test_overlaps_agree_with_torchvision():
    torch.manual_seed(0)
    boxes = geometry.around(torch.rand(9, 2), 0.1 + torch.rand(9, 2))
    close(geometry.overlap(boxes[:, None], boxes), ops.box_iou(boxes, boxes))
    close(geometry.generalised_overlap(boxes[:, None], boxes), ops.generalized_box_iou(boxes, boxes))


def test_spatial_features():
    found = geometry.pair_features(torch.tensor([0, 0, 0.2, 0.2]), torch.tensor([0.4, 0, 0.8, 0.2]))
    close(found[:6], torch.tensor([math.asinh(2.5), 0, math.log(2), 0, math.asinh(-1.25), 0]))
    close((found[18:] + 3) / 6, torch.tensor([0, 0, 0.2, 0.2, 0.04, 0.4, 0, 0.8, 0.2, 0.08]))


def test_masks_give_the_share_of_each_pixel_that_is_covered():
    masks = box_masks(torch.tensor([0, 0, 0.3125, 0.75]), torch.tensor([0, 0, 1.0, 1]), cells=2)
    expected = torch.zeros(8, 8)
    expected[:6, :3] = torch.tensor([1, 1, 0.5])
    close(masks.view(2, 2, 4, 4).transpose(1, 2).reshape(8, 8), expected)


def test_detection_keeps_peaks_that_no_better_box_covers():
    proposals = torch.zeros(1, 5, 16, 16)
    proposals[0, 0], proposals[0, 1:] = -9, math.log(2)  # Every box is 48 pixels square.
    proposals[0, 0, 7, 5:9] = torch.tensor([1.5, 2, -1, 1])  # A shoulder, its peak, and a twin.
    proposals[0, 0, 14, 14], proposals[0, 0, 1, 14] = 0, -2.5
    boxes, scores = detect(proposals, 3)
    close(scores, torch.tensor([[1 / (1 + math.exp(-2)), 0.5, 0]]))
    close(64 * boxes[0, :2], torch.tensor([[2.0, 6, 50, 54], [34, 34, 64, 64]]))


def test_a_crops_boxes_lie_on_their_objects_and_have_their_labels(tmp_path):
    scenes, steps = (
        read_annotations(save_squares(tmp_path, range(4))).scenes,
        imagenet_steps(96, 128, "letterbox"),
    )
    images, boxes, labels = Crops(scenes, steps, side=64, batch_size=24)(np.random.default_rng(0))
    assert (labels >= 0).sum() > 24
    for crop, at in (labels >= 0).nonzero().tolist():
        left, top, right, bottom = (64 * boxes[crop, at]).round().int().tolist()
        inside = images[crop, :, top:bottom, left:right].argmax(0)  # Red is class 0, and green class 1.
        assert (inside == labels[crop, at]).float().mean() > 0.8


def test_the_prior_counts_unrelated_pairs_as_background():
    scene = Scene(None, np.zeros((3, 4)), np.array([0, 1, 1]), np.array([[0, 0, 1], [0, 2, 1], [2, 1, 0]]))
    counts = count_triplets([scene], NAMES)
    assert counts.tolist() == [[[0, 0, 0, 0], [1, 1, 0, 1]], [[1, 0, 1, 0], [2, 0, 0, 0]]]
    close(frequency_prior(counts)[0, 1], torch.tensor([0.501, 0.251, 0.001, 0.251]).log())


def test_a_false_detection_is_unrelated_and_padding_is_ignored():
    objects = Objects(None, None, torch.tensor([[1.0, 1, 1, 0]]), None, None)
    truth = Truth(
        None, torch.tensor([[4, 5]]), torch.tensor([[[0, 3], [2, 0]]]), torch.tensor([[1, -1, 0, 0]])
    )
    labels, targets = slot_targets(objects, truth)
    assert labels.tolist() == [[5, -1, 4, -1]]
    assert targets[0].tolist() == [[-1, 0, 2, -1], [0, -1, 0, -1], [3, 0, -1, -1], [-1] * 4]


def test_a_mirror_swaps_left_and_right_or_is_not_used():
    assert mirrored_predicates(["on", "Left of", "right of"]).tolist() == [0, 2, 1]
    assert mirrored_predicates(["on", "left of"]) is None
