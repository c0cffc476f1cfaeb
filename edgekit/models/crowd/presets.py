"""The two networks, each with how it is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

from edgekit.bundle import Preprocessing
from edgekit.errors import EdgekitError
from edgekit.models.crowd.edge import EdgeNetwork
from edgekit.models.crowd.network import CrowdNetwork
from edgekit.models.crowd.reference import ReferenceNetwork
from edgekit.models.presets import find_preset, imagenet_steps
from edgekit.tasks.crowd.tiling import ALIGNMENT
from edgekit.training import Schedule

Method: TypeAlias = Literal["joint", "va", "inva"]

_SIDES = range(2 * ALIGNMENT, 4096 + 1, ALIGNMENT)


@dataclass(frozen=True)
class Preset:
    backbone: str
    """Its name in timm."""
    network: Callable[[Any], CrowdNetwork]
    schedule: Schedule
    """Of the two dense stages together. The rate cools down in the second."""
    size: tuple[int, int]
    """The input's height and width."""
    side: int
    """Of a training crop."""
    batch_size: int
    prior_weight: float
    """Makes the prior's terms about a tenth of the likelihood's."""
    sparse_share: float = 0.0
    """The steps of a last stage, which makes the convolutions 2:4, against those of the schedule."""
    method: Method = "inva"
    groups: int = 3
    subdomains: int = 3

    @property
    def preprocessing(self) -> Preprocessing:
        return imagenet_steps(*self.size, "letterbox")


PRESETS = {
    "edge": Preset(
        "resnet18.tv_in1k",
        EdgeNetwork,
        Schedule(1600, 7e-4, "soap", warm_up=0.05, cool_down=0.95, scorings=3, autocast=True),
        size=(480, 640),
        side=192,
        batch_size=4,
        prior_weight=0.1,
        sparse_share=0.5,
    ),
    "reference": Preset(
        "hrnet_w40.ms_in1k",
        ReferenceNetwork,
        Schedule(24_000, 5e-5, warm_up=0, cool_down=0, scorings=20),
        size=(768, 1024),
        side=400,
        batch_size=32,
        prior_weight=0.01,
    ),
}


def preset_named(name: str, steps: int | None = None, seed: int = 0, **changes: Any) -> Preset:
    """`changes` are fields of a preset. None keeps its own."""
    given = {key: value for key, value in changes.items() if value is not None}
    preset = replace(find_preset(PRESETS, name), **given)
    if preset.method not in get_args(Method):
        raise EdgekitError(f"there is no method {preset.method!r}; choose from {', '.join(get_args(Method))}")
    if not all(side in _SIDES for side in preset.size):
        raise EdgekitError(
            f"--size is {preset.size[0]}x{preset.size[1]}; "
            f"each side must be a multiple of {ALIGNMENT}, from {_SIDES[0]} to {_SIDES[-1]}"
        )
    steps = preset.schedule.steps if steps is None else steps
    if steps < 2 or min(preset.groups, preset.subdomains, preset.batch_size) < 1:
        raise EdgekitError("training needs two steps, and at least one group, sub-domain and crop in a batch")
    return replace(preset, schedule=replace(preset.schedule, steps=steps, seed=seed))
