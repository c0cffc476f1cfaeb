"""A whole model, from a picture or from boxes to scored triplets."""

import torch
from torch import Tensor, nn

from edgekit.errors import DataError
from edgekit.models.scenes.detector import Detector, detect
from edgekit.models.scenes.head import Head, Objects
from edgekit.models.scenes.hlnet import HlNet
from edgekit.models.scenes.pyramid import Pyramid
from edgekit.models.scenes.recipe import Recipe
from edgekit.models.scenes.relation_head import Setting
from edgekit.models.scenes.reldn import RelDN
from edgekit.models.scenes.rtpb import DualTransformer
from edgekit.models.scenes.sparse_rcnn import StructuredSparseRcnn
from edgekit.tasks.scenes.annotations import Vocabulary
from edgekit.tasks.scenes.interface import UNKNOWN, Interface


def make_head(recipe: Recipe, counts: Tensor, has_pictures: bool) -> Head:
    sizes = recipe.sizes
    setting = Setting(counts, sizes.detector.channels, has_pictures, frozenset(recipe.without))
    match recipe.model:
        case "reldn":
            return RelDN(sizes.reldn, setting)
        case "rtpb":
            return DualTransformer(sizes.rtpb, setting, recipe.bias)
        case "hlnet":
            return HlNet(sizes.hlnet, setting)
    if not has_pictures:
        raise DataError(
            "Structured Sparse R-CNN needs pictures and the data has none; train reldn, rtpb or hlnet"
        )
    return StructuredSparseRcnn(sizes.sparse_rcnn, setting)


class SceneNetwork(nn.Module):
    def __init__(self, recipe: Recipe, vocabulary: Vocabulary, detector: Detector | None, head: Head) -> None:
        super().__init__()
        self.recipe, self.detector, self.head = recipe, detector, head
        inputs = ["image", "boxes", "labels"][detector is None :]
        if isinstance(head, StructuredSparseRcnn):
            inputs = inputs[: 1 + head.is_seeded]
        steps = None if detector is None else recipe.preprocessing
        self.interface = Interface(vocabulary, steps, recipe.sizes.slots, tuple(inputs))

    def forward(
        self, image: Tensor | None = None, boxes: Tensor | None = None, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The proposals are an output only so that the check of a new engine covers them."""
        if self.detector is None:
            return self.relate(None, None, boxes, labels)
        pyramid, proposals = self.detector(image)
        return *self.relate(pyramid, detect(proposals, self.interface.slots), boxes, labels), proposals

    def relate(
        self,
        pyramid: Pyramid | None,
        detected: tuple[Tensor, Tensor] | None,
        boxes: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """A box without an area is padding. If all are, the `detected` boxes and scores fill the slots."""
        if boxes is None:
            assert detected is not None
            boxes, scores = detected
        else:
            scores = ((boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])).float()
            labels = None if labels is None else torch.where(scores > 0, labels, UNKNOWN)
            if detected is not None:
                is_given = scores.amax(1, keepdim=True) > 0
                boxes = torch.where(is_given.unsqueeze(-1), boxes, detected[0])
                scores = torch.where(is_given, scores, detected[1])
        outputs: tuple[Tensor, ...] = self.head(self.objects(pyramid, boxes, scores, labels))
        return outputs

    @torch.no_grad()
    def objects(
        self, pyramid: Pyramid | None, boxes: Tensor, scores: Tensor, labels: Tensor | None
    ) -> Objects:
        """The detector classifies the boxes whose label is not known."""
        boxes = torch.where(scores.unsqueeze(-1) > 0, boxes.clamp(0, 1), 0)
        chances = boxes.new_zeros(())
        if self.detector is not None and pyramid is not None:
            chances = self.detector.classify(pyramid, boxes).softmax(-1)
        if labels is None:
            return Objects(pyramid, boxes, scores, chances, scores < 0)
        classes = torch.arange(
            len(self.interface.vocabulary.objects), dtype=labels.dtype, device=labels.device
        )
        is_known, given = labels >= 0, (labels.unsqueeze(-1) == classes).float()
        return Objects(pyramid, boxes, scores, torch.where(is_known.unsqueeze(-1), given, chances), is_known)
