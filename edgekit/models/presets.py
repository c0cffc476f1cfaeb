"""What the presets of several models share."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from edgekit.bundle import Preprocessing
from edgekit.errors import EdgekitError

_Preset = TypeVar("_Preset")


def find_preset(presets: Mapping[str, _Preset], name: str) -> _Preset:
    if name not in presets:
        raise EdgekitError(f"there is no preset {name!r}; choose from {', '.join(presets)}")
    return presets[name]


def imagenet_steps(height: int, width: int, fit: Literal["crop", "letterbox"]) -> Preprocessing:
    """RGB with ImageNet's statistics, as pretrained backbones expect."""
    return Preprocessing(
        height=height,
        width=width,
        fit=fit,
        color="rgb",
        scale=1 / 255,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
