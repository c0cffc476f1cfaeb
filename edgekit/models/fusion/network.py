"""What the presets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

BLOCK = 2
"""Networks take and give pictures packed as blocks of this many pixels a side, so that no layer of the edge
preset runs at full resolution."""


def pack(picture: Tensor) -> Tensor:
    """As ONNX's SpaceToDepth: channels become (row in the block, column in the block, channel)."""
    batch, channels, height, width = picture.shape
    blocks = picture.reshape(batch, channels, height // BLOCK, BLOCK, width // BLOCK, BLOCK)
    return blocks.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


def unpack(packed: Tensor) -> Tensor:
    batch, _, height, width = packed.shape
    blocks = torch.unflatten(packed, 1, (BLOCK, BLOCK, -1))
    return blocks.permute(0, 3, 4, 1, 5, 2).reshape(batch, -1, height * BLOCK, width * BLOCK)


class Prediction(NamedTuple):
    fused: Tensor
    colour_structure: Sequence[Tensor] = ()
    """One map for each scale of the autoencoder, the finest first."""
    nir_structure: Sequence[Tensor] = ()
    coarse: Tensor | None = None
    restored_nir: Tensor | None = None


class Autoencoder(nn.Module, ABC):
    """Trained on clean pictures and then frozen. The edges of its features are the structure targets."""

    @abstractmethod
    def forward(self, picture: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The error in redrawing the packed picture, and the decoder's features, the finest first."""


class FusionNetwork(nn.Module, ABC):
    stride: int
    """Each side of a picture must be a multiple of this."""
    structure_weights: tuple[float, float]
    """Of the Dice losses of colour and of NIR."""

    @abstractmethod
    def predict(self, colour: Tensor, nir: Tensor) -> Prediction:
        """From packed BGR after its gain and packed NIR, with white at 1."""

    @abstractmethod
    def restoration_loss(self, prediction: Prediction, truth: Tensor, nir: Tensor) -> Tensor: ...

    @abstractmethod
    def autoencoders(self) -> tuple[Autoencoder, Autoencoder] | None:
        """New ones for colour and for NIR, if the network has structure maps."""

    def sparse_weights(self) -> list[str]:
        return []

    def forward(self, colour: Tensor, nir: Tensor) -> Tensor:
        return self.predict(colour, nir).fused


def charbonnier(result: Tensor, truth: Tensor) -> Tensor:
    return torch.sqrt((result - truth).square() + 1e-6).mean()
