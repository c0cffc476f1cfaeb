"""Ranking and recall, on cases worked out by hand."""

import numpy as np
import pytest

from edgekit.tasks.boxes import Detections
from edgekit.tasks.scenes import SceneGraph
from edgekit.tasks.scenes.annotations import Scene
from edgekit.tasks.scenes.decoding import decode
from edgekit.tasks.scenes.recall import Hits, Recall, find_hits, recalls
from tests.support.scene_graphs import NAMES

A, B, C = [0, 0, 10, 10], [20, 0, 30, 10], [0, 20, 10, 30]


def outputs(corners, objects, predicates):
    named = {"corners": corners, "objects": objects, "predicates": np.log(np.maximum(predicates, 1e-9))}
    return {name: np.array([values], np.float32) for name, values in named.items()}


def test_a_grid_ranks_by_the_product_with_one_predicate_for_each_pair():
    predicates = np.full((3, 3, 3), 0.9)  # The diagonal and the empty middle slot must not count.
    predicates[0, 2], predicates[2, 0] = [0.3, 0.35, 0], [0.1, 0, 0.5]
    graph = decode(outputs([A, C, B], [[0.8, 0.2], [0, 0], [0.1, 0.5]], predicates), NAMES)
    assert list(map(str, graph)) == ["green 1 above red 0 (0.20)", "red 0 right of green 1 (0.14)"]
    assert next(iter(graph)).subject.box == tuple(B)
    assert [len(graph.best(*limits)) for limits in [(1,), (5,), (5, 0.15)]] == [1, 2, 1]


def test_queries_of_one_object_are_merged_and_then_obey_the_graph_constraint():
    near_a, red, green = [1, 0, 11, 10], [0.9, 0], [0, 1]
    subjects, targets = [A, near_a, A, A], [B, B, near_a, near_a]
    objects = [red, [0.8, 0], red, red, green, green, [0.5, 0], green]
    predicates = [[0.5, 0, 0], [0, 0.9, 0], [1, 0, 0], [0, 0, 0.1]]
    graph = decode(outputs(subjects + targets, objects, predicates), NAMES)
    # The second query beats the first on the same pair, and the third joins an object to itself.
    assert list(map(str, graph)) == ["red 2 right of green 0 (0.72)", "red 2 above green 1 (0.09)"]
    assert graph.objects.boxes.tolist() == [B, near_a, A]


def test_a_hit_needs_all_three_labels_and_half_of_both_boxes():
    truth = Scene(None, np.array([A, B, C]), np.array([0, 1, 1]), np.array([[0, 0, 1], [1, 1, 0], [0, 2, 2]]))
    half_b, under_half_c = [20, 0, 30, 5], [0, 20, 10, 24.9]
    found = Detections(np.array([A, half_b, under_half_c, A]), np.ones(4), np.array([0, 1, 1, 1]))
    relations = np.array([[0, 1, 1], [1, 1, 3], [0, 2, 2], [1, 0, 0], [0, 0, 1], [0, 0, 1]])
    hits = find_hits(SceneGraph(found, relations, np.ones(6), NAMES), truth)
    assert hits.ranks.tolist() == [4, np.inf, np.inf]


def test_recall_is_a_mean_over_scenes_and_mean_recall_over_all_predicates():
    nothing = Hits(np.zeros(0), np.zeros(0, int))
    hits = [
        Hits(np.array([0, 19, 20, np.inf]), np.array([0, 0, 0, 1])),
        nothing,
        Hits(np.array([49]), np.array([0])),
    ]
    scores = {name: score.value for name, score in recalls(hits, 4).items()}
    assert scores["R@20"] == pytest.approx(100 * (2 / 4 + 0) / 2)
    assert scores["R@50"] == scores["R@100"] == pytest.approx(100 * (3 / 4 + 1) / 2)
    assert scores["mR@20"] == pytest.approx(100 * ((2 / 3 + 0) / 2 + 0 + 0 + 0) / 4)
    assert scores["mR@50"] == pytest.approx(25)
    assert Recall(hits, 50, 4).plain([0, 1]) == 75
