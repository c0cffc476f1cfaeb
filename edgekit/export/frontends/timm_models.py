"""timm's models, and what they say about themselves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from edgekit.bundle import Preprocessing
from edgekit.errors import ModelError
from edgekit.export.frontends.checkpoints import load_state, read_state
from edgekit.export.frontends.foreign import first_line, quietly


def timm_module(name: str, weights: Path | None) -> torch.nn.Module:
    """Pretrained, or else with the given weights and as many classes as they have."""
    module = create_timm(name, pretrained=weights is None)
    if weights is not None:
        state = read_state(weights)
        config: Any = module.pretrained_cfg
        head = state.get(f"{config.get('classifier')}.weight")
        if head is not None and len(head) != module.num_classes:
            module = create_timm(name, num_classes=len(head))
        load_state(module, state, weights)
    return module


def create_timm(name: str, **options: Any) -> torch.nn.Module:
    import timm

    try:
        with quietly():
            module: torch.nn.Module = timm.create_model(name, exportable=True, **options)
    except Exception as error:  # An unknown name, or anything that a download can meet.
        raise ModelError(
            f"cannot load timm:{name} ({first_line(error)}); "
            "check the name against timm.list_pretrained(), and the network"
        ) from error
    return module


def stated_preprocessing(module: torch.nn.Module) -> Preprocessing | None:
    """timm's models carry theirs."""
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, Mapping) or not {"input_size", "mean", "std"} <= config.keys():
        return None
    channels, height, width = config["input_size"]
    fit = {"center": "crop", "squash": "stretch"}.get(config.get("crop_mode", "center"))
    if channels not in (1, 3) or fit is None:
        return None
    return Preprocessing.model_validate(
        {
            "height": height,
            "width": width,
            "fit": fit,
            "color": "rgb" if channels == 3 else "gray",
            "scale": 1 / 255,
            "mean": config["mean"],
            "std": config["std"],
            "crop_fraction": min(config.get("crop_pct") or 1.0, 1.0),
            "interpolation": config.get("interpolation", "bilinear"),
        }
    )


def stated_class_names(module: torch.nn.Module) -> tuple[str, ...]:
    """Those of a timm model that still has the classifier it was published with."""
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, Mapping) or config.get("num_classes") != getattr(module, "num_classes", None):
        return ()
    if config.get("label_names"):
        return tuple(map(str, config["label_names"]))
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(module)
    descriptions = ImageNetInfo(subset).label_descriptions() if subset else []
    return tuple(description.split(",")[0] for description in descriptions)
