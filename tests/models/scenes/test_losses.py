"""Each paper's own ideas, on cases worked out by hand."""

import math
from itertools import product

import pytest

pytest.importorskip("torch")

import torch
from torchvision.ops import sigmoid_focal_loss

from edgekit.models.scenes import hlnet, rtpb, sparse_losses
from edgekit.models.scenes.head import Objects
from edgekit.models.scenes.relation_head import Logits
from edgekit.models.scenes.reldn import contrastive_losses
from edgekit.models.scenes.sparse_losses import Assignment, Found, Labelled
from edgekit.models.scenes.sparse_rcnn import logit_adjustment, seed_pairs
from edgekit.models.scenes.sparse_stage import DynamicConvolution, moved
from tests.support.scene_graphs import untrained_network

close, tensor = torch.testing.assert_close, torch.tensor
A, B, C, D = ([x, 0, x + 0.1, 0.1] for x in (0, 0.15, 0.4, 0.8))


@pytest.mark.parametrize("anchor_is_subject", [True, False])
def test_contrastive_losses(anchor_is_subject):
    # Object 0 is related to 1 and 2 with affinities of 0.6 and 0.9, and not to 3 and 4, with 0.7 and 0.45.
    chances, targets = torch.full((1, 5, 5, 3), 1 / 3), torch.full((1, 5, 5), -1)
    chances[0, 0, 1:] = tensor([[0.4, 0.1, 0.5], [0.1, 0, 0.9], [0.3, 0.3, 0.4], [0.55, 0.4, 0.05]])
    targets[0, 0, 1:] = tensor([1, 2, 0, 0])
    if not anchor_is_subject:
        chances, targets = chances.transpose(1, 2), targets.mT
    agnostic = (0.2 - (0.6 - 0.7)) / 2
    by_class = (0.2 - (0.6 - 0.7)) / 2  # Objects 1 and 3 share a class; 2 and 4 are each alone.
    by_predicate = ((0.2 - (0.6 - 0.45)) + max(0, 0.2 - (0.9 - 0.7))) / 3
    found = contrastive_losses(chances, tensor([[0, 1, 0, 1, 2]]), targets)
    close(found, tensor([agnostic, by_class, by_predicate]))
    close(contrastive_losses(chances, tensor([[0, 1, 0, 0, 1]]), targets)[1], tensor(0.05 / 3))


@pytest.mark.parametrize(
    ("kind", "shares"),
    [
        ("cb", [12 / 16, 4 / 16, 0]),
        ("vb", [3 / 5, 2 / 5, 0]),
        ("pb", [2 / 3, 1 / 3, None]),
        ("eb", [32**0.5 / (32**0.5 + 2), 2 / (32**0.5 + 2), None]),
    ],
)
def test_resistance_biases(kind, shares):
    counts = tensor([[[9.0, 2, 1, 0], [9, 2, 3, 0]], [[9, 6, 0, 0], [9, 0, 0, 0]]])
    counts[1, 0, 1] += 2 * (kind == "cb")
    expected = [-math.log(0.02), *(0 if share is None else -math.log(share + 1e-3) for share in shares)]
    bias = rtpb.resistance_bias(counts, kind)
    close(bias[0, 0], tensor(expected))
    assert bias.isfinite().all()


def test_the_bias_adds_the_log_prior_in_training_and_nothing_afterwards():
    biased, plain = (untrained_network("rtpb", pictures=False, bias=bias) for bias in ("cb", "none"))
    inputs = {"boxes": tensor([[A, B]]), "labels": tensor([[0, 1]])}
    close(biased(**inputs), plain(**inputs))
    biased.head.resistance.rows.copy_(-tensor([0.02, 0.9, 0.05, 0.05]).log())
    logits, targets = Logits(torch.zeros(1, 2, 2), torch.zeros(1, 2, 2, 4)), tensor([[[-1, 2], [-1, -1]]])
    close(biased.head.predicate_loss(None, logits, inputs["labels"], targets), tensor(-math.log(0.05 / 1.02)))


def test_pairs_attend_by_the_objects_that_they_share():
    shared = rtpb.shared_objects(4, torch.device("cpu")).view(4, 4, 4, 4)[0, 1]
    assert [shared[pair] for pair in [(0, 1), (1, 0), (0, 2), (3, 1), (2, 3)]] == [1, 2, 1, 1, 0]


def test_the_graph_filter_starts_as_a_high_pass():
    close(hlnet.high_pass_filter(2), tensor([4, -2, 1]) / 7)


def test_propagation_is_the_papers_sum_over_neighbours():
    torch.manual_seed(0)
    is_pair = ~torch.eye(3, dtype=torch.bool)[None]
    first, signs, attentions = torch.randn(1, 3, 3, 2), torch.randn(2, 1, 3, 3, 3), torch.rand(2, 1, 3, 3)
    start = logits = first[0] * is_pair[0, ..., None]
    for alpha in attentions[:, 0]:
        neighbours = torch.zeros(3, 3, 2)
        for i, j, k in product(range(3), repeat=3):
            neighbours[i, j] += alpha[j, k] * signs[0, 0, i, j, k] * logits[i, k] / 2
            neighbours[i, j] += alpha[i, k] * signs[1, 0, j, i, k] * logits[k, j] / 2
        logits = (1.5 * start - 0.5 * (logits + neighbours)) * is_pair[0, ..., None]
    close(hlnet.propagate(first, list(attentions), tuple(signs), is_pair)[0], logits)


def test_signs_learn_sameness_only_for_close_labelled_objects():
    is_close = tensor([[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]).bool()
    loss = hlnet.sign_loss(torch.full((4, 4), math.atanh(0.6)), tensor([7, 7, 2, -1]), is_close)
    close(loss, tensor(-(math.log(0.8) + math.log(0.2)) / 2))


def test_focal_loss_and_its_cost():
    torch.manual_seed(0)
    logits, targets = torch.randn(2, 3), tensor([[0.0, 1, 0], [0, 0, 0]])
    close(sparse_losses.focal_loss(logits, tensor([1, -1])), sigmoid_focal_loss(logits, targets).sum(1))
    cost = -0.25 * 0.2**2 * math.log(0.8) + 0.75 * 0.8**2 * math.log(0.2)
    close(sparse_losses.focal_cost(tensor([[0.8]]).logit(), tensor([0, -1])), tensor([[cost, 0]]))


def test_adaptive_focusing_and_logit_adjustment():
    close(sparse_losses.adaptive_focus(tensor([0.01, 0.5])), tensor([1.593, 2]), atol=1e-3, rtol=0)
    close(logit_adjustment(tensor([9.0, 1, 0])), -0.3 * tensor([0.9, 0.1, 1]).log())


def test_labels_are_assigned_in_two_stages():
    truth, near_a = Labelled(tensor([A, B]), tensor([0, 1])), [0.01, 0, 0.11, 0.1]
    objects, matches = sparse_losses.match_detections(Found(tensor([D, B, near_a]), torch.zeros(3, 2)), truth)
    assert (matches.tolist(), objects.labels.tolist()) == ([-1, 1, 0], [-1, 1, 0])
    close(objects.boxes, tensor([D, B, A]))
    pairs = sparse_losses.pseudo_pairs(matches, tensor([[0, 3], [0, 0]]))
    assert pairs.T.tolist() == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0]]

    ends = Found(tensor([[B, near_a, near_a], [near_a, D, B]]), torch.zeros(2, 3, 2))
    wanted = sparse_losses.assign(ends, torch.zeros(3, 3), truth, tensor([[0, 2, 1]]), (objects, pairs))
    assert wanted.predicates.tolist() == [-1, -1, 2]
    assert wanted.ends.labels.tolist() == [[1, 0, 0], [0, -1, 1]]
    close(wanted.ends.boxes, tensor([[B, A, A], [A, D, B]]))
    alone = sparse_losses.assign(ends, torch.zeros(3, 3), truth, tensor([[0, 2, 1]]), None)
    assert alone.ends.labels.tolist() == [[-1, -1, 0], [-1, -1, 1]]


def test_the_triplet_loss():
    # At a logit of 0, a target of 1 costs `yes` and one of 0 costs `no`.
    yes, no = 0.25 * 0.25 * math.log(2), 0.75 * 0.25 * math.log(2)
    half_a, box = [0, 0, 0.05, 0.1], 5 * 0.05 + 2 * 0.5
    ends = Found(tensor([[half_a, half_a], [B, C]]), torch.zeros(2, 2, 1))
    wanted = Assignment(Labelled(tensor([[A, A], [B, D]]), tensor([[0, 0], [0, -1]])), tensor([0, -1]))
    first = 1.334 * (yes + no) + (1.333 * 2 * yes + box) / 2
    second = 0.25 * (1.333 * (yes + no) + box) / (2 + 1 + 1)
    close(sparse_losses.triplet_loss(ends, torch.zeros(2, 1), wanted, 2.0), tensor(first + second))


def test_a_box_moves_by_half_its_shift_and_grows_within_a_limit():
    found = moved(tensor([[0.2, 0.2, 0.4, 0.6]] * 2), tensor([[1, -1, math.log(2), 0], [0, 0, 0, 99]]))
    close(found[0], tensor([0.2, 0, 0.6, 0.4]))
    assert found.isfinite().all()


def test_each_query_convolves_only_its_own_region():
    torch.manual_seed(0)
    layer = DynamicConvolution(width=8, channels=6, dynamic=4, cells=9)
    queries, regions = torch.randn(2, 3, 8), torch.randn(2, 3, 9, 6)
    found = layer(queries, regions)
    for at in product(range(2), range(3)):
        first, second = layer.kernels(queries[at]).chunk(2)
        hidden = layer.norms[0](regions[at] @ first.view(6, 4)).relu()
        hidden = layer.norms[1](hidden @ second.view(4, 6)).relu()
        pooled = torch.nn.functional.conv1d(hidden.T, layer.depthwise.mT.reshape(-1, 1, 9), groups=6)
        close(found[at], layer.norms[2](queries[at] + layer.out(pooled[:, 0])))


def test_queries_are_seeded_with_the_closest_pairs_both_ways_round():
    objects = Objects(None, tensor([[A, D, B, C]]), tensor([[1.0, 1, 1, 0]]), None, None)
    slots, is_there = seed_pairs(objects, 8)
    assert slots.view(2, -1).T[is_there[0]].tolist() == [[2, 0], [2, 1], [1, 0], [0, 2], [1, 2], [0, 1]]
