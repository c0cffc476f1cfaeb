"""The network of DKPNet's released baseline: HRNet-W40 up to its third stage, and a map of stride 2."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.models.crowd.network import Context, CrowdNetwork

_JOINED_CHANNELS = 256 + 40 + 80 + 160


class ReferenceNetwork(CrowdNetwork):
    stride, channels = 2, 128

    def __init__(self, hrnet: Any) -> None:
        super().__init__()
        stem = hrnet.conv1, hrnet.bn1, hrnet.act1, hrnet.conv2, hrnet.bn2, hrnet.act2
        self.stage1, width = nn.Sequential(*stem, hrnet.layer1), self.channels
        self.transition1, self.stage2 = hrnet.transition1, hrnet.stage2
        self.transition2, self.stage3 = hrnet.transition2[-1], hrnet.stage3
        self.neck = nn.Sequential(_normed(_JOINED_CHANNELS, width), nn.ReLU())
        self.context = Context(lambda dilation: _normed(width, width, dilation))
        last = nn.Conv2d(32, 1, 1)
        self.head = nn.Sequential(_normed(width, 64), nn.ReLU(), _normed(64, 32), nn.ReLU(), last, nn.ReLU())
        nn.init.normal_(last.weight, std=1e-3)  # Densities are of that order.
        nn.init.zeros_(last.get_parameter("bias"))

    def features(self, image: Tensor) -> Tensor:
        first = self.stage1(image)
        second = self.stage2([transition(first) for transition in self.transition1])
        finest, *coarse = self.stage3([*second, self.transition2(second[-1])])
        joined = [first, finest, *(_enlarged(branch, 2 << level) for level, branch in enumerate(coarse))]
        features: Tensor = self.context(self.neck(torch.cat(joined, 1)))
        return features

    def density(self, features: Tensor) -> Tensor:
        return _enlarged(self.head(features), 2)

    def misfit(self, density: Tensor, truth: Tensor) -> Tensor:
        return (density - truth).square() / 2


def _normed(inputs: int, outputs: int, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _enlarged(features: Tensor, factor: int) -> Tensor:
    return functional.interpolate(features, scale_factor=factor, mode="bilinear")
