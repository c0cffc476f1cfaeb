"""What a scene graph model finds in one picture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from PIL import Image

from edgekit.arrays import Array
from edgekit.data.preprocessing import ColorOrder, Picture, as_image
from edgekit.tasks.boxes import Detections
from edgekit.tasks.scenes.annotations import Vocabulary
from edgekit.tasks.scenes.drawing import draw_graph


@dataclass(frozen=True)
class Thing:
    name: str
    index: int
    """Its place in the graph's `objects`, which tells two of a kind apart."""
    box: tuple[float, ...]
    """Left, top, right and bottom, in the frame's pixels."""

    def __str__(self) -> str:
        return f"{self.name} {self.index}"


@dataclass(frozen=True)
class Triplet:
    subject: Thing
    predicate: str
    object: Thing
    score: float

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate} {self.object} ({self.score:.2f})"


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """Iterates over its triplets, the best first. An ordered pair of objects has at most one."""

    objects: Detections
    relations: Array
    """[triplets, 3]: the subject's place in `objects`, the predicate, and the object's place."""
    scores: Array
    """The product of the subject's, the predicate's and the object's."""
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Triplet]:
        for (subject, predicate, target), score in zip(self.relations.tolist(), self.scores, strict=True):
            name = self.vocabulary.predicates[predicate]
            yield Triplet(self._thing(subject), name, self._thing(target), float(score))

    def _thing(self, index: int) -> Thing:
        name = self.vocabulary.objects[self.objects.classes[index]]
        return Thing(name, index, tuple(self.objects.boxes[index].tolist()))

    def best(self, count: int, min_score: float = 0.0) -> "SceneGraph":
        count = min(count, int((self.scores >= min_score).sum()))
        return replace(self, relations=self.relations[:count], scores=self.scores[:count])

    def draw(self, picture: "Picture | None" = None, *, order: ColorOrder = "bgr") -> Image.Image:
        """A new RGB picture: the boxes, an arrow from each subject to its object, and a list beside them."""
        return draw_graph(list(self), None if picture is None else as_image(picture, order))
