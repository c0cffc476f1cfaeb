"""Models of the transformers library."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch

from edgekit.bundle import Preprocessing
from edgekit.bundle.manifest import BoxFormat
from edgekit.errors import ModelError
from edgekit.export.frontends.foreign import first_line, quietly

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers.
_RESULTS = ("logits", "pred_boxes", "predicted_depth", "reconstruction", "start_logits", "end_logits")
_FEATURES = ("last_hidden_state", "pooler_output")


class HubModel(torch.nn.Module):
    """Returns the task's results alone, without the hidden states that come with them."""

    def __init__(self, name: str) -> None:
        """`name` is on the Hugging Face Hub, or a folder. Code that comes with a model is never run."""
        import transformers

        super().__init__()
        try:
            with quietly():
                config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
                architecture = (config.architectures or ["AutoModel"])[0]
                kind: Any = getattr(transformers, architecture, transformers.AutoModel)
                self.model = kind.from_pretrained(
                    name, attn_implementation="eager", trust_remote_code=False
                ).float()
        except Exception as error:  # An unknown name, or anything that a download can meet.
            raise ModelError(
                f"cannot load hf:{name} ({first_line(error)}); check the name, and the network"
            ) from error
        has_classes = architecture.endswith(("Classification", "Detection", "Segmentation"))
        labels = config.id2label if has_classes else {}
        self.class_names = tuple(str(labels.get(index, "")) for index in range(max(labels, default=-1) + 1))
        self.is_detector = architecture.endswith("ForObjectDetection")
        takes_pictures = self.model.main_input_name == "pixel_values"
        self.preprocessing = _preprocessing(_processor_settings(name)) if takes_pictures else None

    def box_format(self, model: ir.Model) -> BoxFormat | None:
        """DETR has a last score for "no object". Later detectors score each class by itself."""
        if not self.is_detector:
            return None
        scores = (model.graph.outputs[0].shape or [0])[-1]
        return "rtdetr" if scores == len(self.class_names) else "detr"

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        input_values: torch.Tensor | None = None,
        input_features: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        given = {
            "pixel_values": pixel_values,
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
            "input_values": input_values,
            "input_features": input_features,
        }
        outputs = self.model(**{name: tensor for name, tensor in given.items() if tensor is not None})
        names = [name for name in _RESULTS if name in outputs] or [n for n in _FEATURES if n in outputs]
        return {name: outputs[name] for name in names or outputs}


def _processor_settings(name: str) -> Mapping[str, Any]:
    from transformers import AutoImageProcessor

    try:
        with quietly():
            return dict(AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict())
    except (OSError, ValueError):
        return {}


def _preprocessing(settings: Mapping[str, Any]) -> Preprocessing | None:
    geometry = _geometry(settings)
    if geometry is None:
        return None
    normalises = settings.get("do_normalize", False)
    mean, std = (settings["image_mean"], settings["image_std"]) if normalises else (0, 1)
    return Preprocessing.model_validate(
        geometry
        | {
            "color": "bgr" if settings.get("do_flip_channel_order") else "rgb",
            "scale": settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1,
            "mean": mean if isinstance(mean, list | tuple) else [mean],
            "std": std if isinstance(std, list | tuple) else [std],
            "interpolation": _FILTERS.get(settings.get("resample", 2), "bilinear"),
        }
    )


def _geometry(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    size = dict(settings.get("size") or {})
    short_side = size.get("shortest_edge") or size.get("height")
    if not short_side:
        return None
    if settings.get("do_center_crop") and (crop := dict(settings.get("crop_size") or {})):
        fraction = min(crop["height"] / short_side, 1)
        return {"height": crop["height"], "width": crop["width"], "fit": "crop", "crop_fraction": fraction}
    if size.get("height"):
        return {"height": size["height"], "width": size["width"], "fit": "stretch"}
    square = {"height": short_side, "width": short_side}
    # ConvNeXt's processor, which ResNets share, crops only below 384 pixels.
    if settings.get("crop_pct") and short_side < 384:
        return square | {"fit": "crop", "crop_fraction": settings["crop_pct"]}
    return square | {"fit": "stretch"}
