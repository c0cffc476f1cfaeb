"""The module that is to be trained, and how pictures reach it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgekit.bundle import Axis, Preprocessing, TensorSpec
from edgekit.data import resolve_preprocessing
from edgekit.errors import DataError, ModelError
from edgekit.export.frontends import checkpoints, timm_models
from edgekit.export.frontends.foreign import first_line
from edgekit.export.frontends.reading import TIMM
from edgekit.export.frontends.torch_models import open_module
from edgekit.export.frontends.user_code import names_code
from edgekit.models.classifier.resnet import SmallResNet
from edgekit.models.classifier.samples import Listing
from edgekit.models.presets import imagenet_steps

USUAL_STEPS = imagenet_steps(32, 32, "crop")
"""For a model that states none."""


@dataclass(frozen=True)
class Network:
    module: nn.Module
    is_pretrained: bool
    knows_classes: bool
    """Whether its last layer is trained too, so that its answers are worth keeping."""


def open_network(name: str, weights: Path | None, classes: int, channels: int) -> Network:
    if weights is not None and not weights.is_file():
        raise ModelError(f"{weights} does not exist, or is not a file; check the path")
    has_weights = weights is not None
    if name.startswith(TIMM):
        module: Any = open_module(name, weights, trust_pickle=False)
        fits = module.num_classes == classes
        if not fits:
            module.reset_classifier(classes)
        return Network(module, True, fits)
    if names_code(name):
        return Network(open_module(name, weights, trust_pickle=False), has_weights, has_weights)
    size = re.fullmatch(r"resnet(8|14|20|32|44|56|110)(?:x([1-8]))?", name)
    if size is None:
        raise ModelError(
            f"the model is {name!r}, expected timm:NAME, file.py:factory, or a ResNet for small pictures: "
            "resnet8, 14, 20, 32, 44, 56 or 110, with x2 to x8 for a wider one"
        )
    module = SmallResNet(classes, [int(size[1]) // 6] * 3, 16 * int(size[2] or 1), channels)
    if weights is not None:
        checkpoints.load_state(module, checkpoints.read_state(weights), weights)
    return Network(module, has_weights, has_weights)


def picture_steps(module: nn.Module, listing: Listing, given: Mapping[str, Any]) -> Preprocessing | None:
    """What is `given` comes first, then what the model states, then the size of pictures in arrays."""
    if listing.input_shape is not None:
        if given:
            raise DataError("float arrays are fed to the model as they are; leave out the picture options")
        return None
    stated = timm_models.stated_preprocessing(module)
    if stated is None:
        usual: dict[str, Any] = dict(zip(("height", "width"), listing.picture_size or (), strict=False))
        usual |= {"mean": (0.449,), "std": (0.226,)} if given.get("color") == "gray" else {}
        stated = USUAL_STEPS.model_copy(update=usual)
    any_picture = TensorSpec(name="image", dtype="float32", shape=(Axis(),) * 4)
    return resolve_preprocessing(given, stated, [any_picture])


def check_scores(module: nn.Module, inputs: Tensor, classes: int) -> None:
    try:
        with torch.no_grad():
            scores = module.eval()(inputs)
    except Exception as error:  # The user's own code.
        raise ModelError(
            f"the model does not run on inputs of the shape {list(inputs.shape)} ({first_line(error)}); "
            "correct --size or --color, or give a --model that suits the data"
        ) from error
    if not isinstance(scores, Tensor) or scores.ndim != 2 or scores.shape[1] < classes:
        found = list(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise ModelError(f"the model returns {found}, expected logits of the shape [batch, {classes}]")
