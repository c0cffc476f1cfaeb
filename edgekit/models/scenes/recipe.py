"""Everything that a user chooses about a model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import torch

from edgekit.bundle import Preprocessing
from edgekit.errors import EdgekitError
from edgekit.models.presets import find_preset, imagenet_steps
from edgekit.models.scenes.detector import STRIDE
from edgekit.models.scenes.presets import PRESETS, Course, Preset
from edgekit.models.scenes.rtpb import Bias
from edgekit.training.loop import has_bfloat16

Model: TypeAlias = Literal["reldn", "rtpb", "hlnet", "sparse-rcnn"]

PARTS: dict[Model, tuple[str, ...]] = {
    "reldn": ("contrastive",),
    "rtpb": (),
    "hlnet": ("filter", "propagation", "signs"),
    "sparse-rcnn": ("siamese", "focusing", "adjustment", "seeding"),
}
"""What each model can be trained without."""
_MOST_SLOTS = 100
_LEAST_SIDE, _MOST_SIDE = 64, 4096


@dataclass(frozen=True)
class Recipe:
    """None takes the preset's."""

    model: Model
    preset: str = "edge"
    bias: Bias = "cb"
    without: tuple[str, ...] = ()
    backbone: str | None = None
    size: tuple[int, int] | None = None
    """The input's height and width."""
    objects: int | None = None
    steps: int | None = None
    detector_steps: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        choices: list[tuple[str, str, Collection[str]]] = [
            ("the model", self.model, PARTS),
            *(("--without", part, PARTS.get(self.model, ())) for part in self.without),
        ]
        for name, value, known in choices:
            if value not in known:
                raise EdgekitError(f"{name} is {value!r}; choose from {', '.join(known) or 'nothing'}")
        sizes = self.sizes
        unit = STRIDE << (sizes.detector.levels - 1)
        if any(side % unit or not _LEAST_SIDE <= side <= _MOST_SIDE for side in (sizes.height, sizes.width)):
            raise EdgekitError(
                f"--size is {sizes.height}x{sizes.width}; give multiples of {unit}, "
                f"from {_LEAST_SIDE} to {_MOST_SIDE}"
            )
        if not 2 <= sizes.slots <= _MOST_SLOTS:
            raise EdgekitError(f"--objects is {sizes.slots}; give a number from 2 to {_MOST_SLOTS}")

    @property
    def sizes(self) -> Preset:
        preset = find_preset(PRESETS, self.preset)
        height, width = self.size or (preset.height, preset.width)
        backbone = (self.backbone or preset.detector.backbone).removeprefix("timm:")
        slots = preset.slots if self.objects is None else self.objects
        return replace(
            preset,
            height=height,
            width=width,
            slots=slots,
            detector=replace(preset.detector, backbone=backbone),
        )

    @property
    def preprocessing(self) -> Preprocessing:
        return imagenet_steps(self.sizes.height, self.sizes.width, "letterbox")

    def course(self, stage: Literal["detector", "head"], device: torch.device) -> Course:
        """Only the detector gains from bfloat16."""
        is_detector = stage == "detector"
        course = self.sizes.courses[stage if is_detector else self.model]
        steps = (self.detector_steps if is_detector else self.steps) or course.schedule.steps
        autocast = is_detector and has_bfloat16(device)
        return replace(
            course, schedule=replace(course.schedule, steps=steps, seed=self.seed, autocast=autocast)
        )
