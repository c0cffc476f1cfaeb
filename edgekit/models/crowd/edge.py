"""The edge network: the first half of ResNet-18, all in plain convolutions that 2:4 and INT8 suit."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from edgekit.models.crowd.network import Context, CrowdNetwork

_MOST_PER_CELL = 16
_FIRST_LOGIT = -6.0
_TINY = 1e-9


class EdgeNetwork(CrowdNetwork):
    stride, channels = 8, 64

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        _fold_norms(resnet.eval())
        # Edges and textures need no retraining, and their gradients would take half of a step.
        self.stem = nn.Sequential(resnet.conv1, resnet.maxpool, nn.ReLU(), resnet.layer1)
        self.stem.requires_grad_(False)
        self.body, width = resnet.layer2, self.channels
        self.neck = nn.Sequential(_conv(128, width), nn.ReLU())
        self.context = Context(lambda dilation: _conv(width, width, dilation))
        self.head = nn.Sequential(_conv(width, 32), nn.ReLU(), _conv(32, 32), nn.ReLU())
        self.logit = nn.Conv2d(32, 1, 1)
        nn.init.constant_(self.logit.get_parameter("bias"), _FIRST_LOGIT)

    def features(self, image: Tensor) -> Tensor:
        features: Tensor = self.context(self.neck(self.body(self.stem(image))))
        return features

    def density(self, features: Tensor) -> Tensor:
        """Nearly an exponential, so rounding errs by a share of the density and adds nobody to bare floor."""
        hidden = self.head(features).float()
        with torch.autocast(hidden.device.type, enabled=False):  # In bfloat16 a logit's step is 3%.
            return _MOST_PER_CELL * torch.sigmoid(self.logit(hidden))

    def misfit(self, density: Tensor, truth: Tensor) -> Tensor:
        """Poisson's. Squared error would leave sparse scenes almost no say beside dense ones."""
        return density - truth * (density + _TINY).log()


def _conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)
    nn.init.kaiming_normal_(conv.weight)
    return conv


def _fold_norms(module: nn.Module) -> None:
    """Batch statistics of a few crops are noisy, and differ from domain to domain."""
    for (name, child), (next_name, following) in pairwise(list(module.named_children())):
        if isinstance(child, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            setattr(module, name, fuse_conv_bn_eval(child, following))
            setattr(module, next_name, nn.Identity())
    for child in module.children():
        _fold_norms(child)
