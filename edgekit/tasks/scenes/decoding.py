"""From a model's outputs to a ranked graph."""

from collections.abc import Mapping

import numpy as np

from edgekit.arrays import Array
from edgekit.tasks.boxes import Detections, overlaps, suppress
from edgekit.tasks.scenes.annotations import Vocabulary
from edgekit.tasks.scenes.graph import SceneGraph

OUTPUTS = ("corners", "objects", "predicates")
_SAME_OBJECT_OVERLAP = 0.5


def decode(outputs: Mapping[str, Array], vocabulary: Vocabulary) -> SceneGraph:
    """Ranks by the product of the three scores, under the graph constraint. Boxes stay in shares.

    `predicates` holds logs: [1, subject, object, predicate] from a relation head. From Structured Sparse
    R-CNN it is [1, query, predicate], and the other outputs list all subjects and then all objects.
    """
    boxes, classes, predicates = (outputs[name][0] for name in OUTPUTS)
    found = Detections(boxes, classes.max(1), classes.argmax(1))
    is_grid = predicates.ndim == 3
    pairs = (
        np.indices(predicates.shape[:2]).reshape(2, -1) if is_grid else np.arange(len(found)).reshape(2, -1)
    )
    predicates = predicates.reshape(-1, predicates.shape[-1])
    scores = found.scores[pairs].prod(0) * np.exp(predicates.max(1))

    is_there = found.scores > 0
    objects, places = found.select(is_there), is_there.cumsum() - 1
    if not is_grid and len(objects):
        objects = suppress(objects, _SAME_OBJECT_OVERLAP, len(objects))
        places = (overlaps(boxes, objects.boxes) + (found.classes[:, None] == objects.classes)).argmax(1)
    subjects, targets = places[pairs]
    order = np.argsort(-scores, kind="stable")
    order = order[((scores > 0) & (subjects != targets))[order]]
    order = order[np.sort(np.unique((subjects * len(found) + targets)[order], return_index=True)[1])]
    relations = np.stack([subjects, predicates.argmax(1), targets], 1)
    return SceneGraph(objects, relations[order], scores[order], vocabulary)
