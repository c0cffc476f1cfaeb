"""The reference preset: DarkVisionNet as published (Jin et al., AAAI 2022)."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as functional
from torch import Tensor, nn

from edgekit.models.fusion.network import Autoencoder, FusionNetwork, Prediction, charbonnier, pack, unpack
from edgekit.models.fusion.prior import inconsistency_prior

PUBLISHED_WIDTHS = (80, 128, 176)
_SQUEEZE = 4


def _conv(inputs: int, outputs: int, size: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)


def _resampler(inputs: int, outputs: int, factor: float) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=factor, mode="bilinear"), _conv(inputs, outputs))


def _downs(widths: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(_resampler(finer, coarser, 0.5) for finer, coarser in pairwise(widths))


class _Block(nn.Module):
    """A residual block with channel attention."""

    def __init__(self, width: int, activation: nn.PReLU) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(width, width, 3), activation, _conv(width, width, 3))
        self.squeeze, self.excite = _conv(width, width // _SQUEEZE), _conv(width // _SQUEEZE, width)

    def forward(self, features: Tensor) -> Tensor:
        change = self.body(features)
        attention = self.excite(functional.relu(self.squeeze(change.mean((2, 3), keepdim=True))))
        result: Tensor = features + change * attention.sigmoid()
        return result


class _Restorer(nn.Module):
    """The U-Net. Without skips it is the autoencoder."""

    def __init__(self, channels: int, widths: Sequence[int], activation: nn.PReLU, has_skips: bool) -> None:
        super().__init__()
        blocks = (_Block(widths[0], activation) for _ in range(2 if has_skips else 1))
        self.stem = nn.Sequential(_conv(channels, widths[0], 3), *blocks)
        self.encoder = nn.ModuleList(_Block(width, activation) for width in widths)
        self.decoder = nn.ModuleList(_Block(width, activation) for width in widths)
        self.downs = _downs(widths)
        self.ups = nn.ModuleList(_resampler(coarser, finer, 2.0) for finer, coarser in pairwise(widths))
        self.skips = nn.ModuleList(_conv(width, width, 3) for width in widths[:-1] if has_skips)
        self.head = _conv(widths[0], channels)

    def forward(
        self, image: Tensor, guides: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The picture, and the encoder's and the decoder's features, the finest first."""
        encoded: list[Tensor] = []
        for scale, block in enumerate(self.encoder):
            features = block(self.downs[scale - 1](encoded[-1]) if scale else self.stem(image))
            encoded.append(features + guides[scale] if guides else features)
        decoded = [self.decoder[-1](encoded[-1])]
        for scale in reversed(range(len(self.ups))):
            features = self.ups[scale](decoded[0])
            if self.skips:
                features = features + self.skips[scale](encoded[scale])
            decoded.insert(0, self.decoder[scale](features))
        drawn = self.head(decoded[0])
        return image + drawn if self.skips else drawn, encoded, decoded


class _StructureExtractor(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.activation = nn.PReLU()
        self.encoded = nn.ModuleList(_conv(width, width) for width in widths)
        self.decoded = nn.ModuleList(_conv(width, width) for width in widths)
        self.finest = nn.Sequential(*(_Block(widths[0], self.activation) for _ in range(2)))
        self.before = nn.ModuleList(_conv(width, width) for width in widths[1:])
        self.after = nn.ModuleList(_conv(width, width) for width in widths[1:])
        self.downs = _downs(widths)
        self.heads = nn.ModuleList(_conv(width, width, 3) for width in widths)

    def forward(self, encoded: Sequence[Tensor], decoded: Sequence[Tensor]) -> list[Tensor]:
        joined = [
            self.activation(self.encoded[scale](down)) + self.activation(self.decoded[scale](up))
            for scale, (down, up) in enumerate(zip(encoded, decoded, strict=True))
        ]
        hidden = [self.finest(joined[0])]
        for features, before, down, after in zip(
            joined[1:], self.before, self.downs, self.after, strict=True
        ):
            hidden.append(after(before(features) + down(hidden[-1])))
        return [head(features).sigmoid() for head, features in zip(self.heads, hidden, strict=True)]


class _Autoencoder(Autoencoder):
    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.body = _Restorer(channels, widths, nn.PReLU(), has_skips=False)

    def forward(self, picture: Tensor) -> tuple[Tensor, list[Tensor]]:
        drawn, _, decoded = self.body(whole := unpack(picture))
        return charbonnier(drawn, whole), decoded


class ReferenceNetwork(FusionNetwork):
    stride = 4
    structure_weights = (1 / 1000, 1 / 3000)

    def __init__(self, widths: Sequence[int] = PUBLISHED_WIDTHS) -> None:
        super().__init__()
        self._widths, activation = widths, nn.PReLU()
        self.colour = _Restorer(3, widths, activation, has_skips=True)
        self.nir = _Restorer(1, widths, activation, has_skips=True)
        self.colour_structure, self.nir_structure = _StructureExtractor(widths), _StructureExtractor(widths)
        self.merges = nn.ModuleList(_conv(width, width) for width in widths)

    def predict(self, colour: Tensor, nir: Tensor) -> Prediction:
        restored_nir, *nir_features = self.nir(unpack(nir))
        coarse, *colour_features = self.colour(unpack(colour))
        structures = self.colour_structure(*colour_features), self.nir_structure(*nir_features)
        guides = [
            merge(inconsistency_prior(in_colour, in_nir) * in_nir)
            for merge, in_colour, in_nir in zip(self.merges, *structures, strict=True)
        ]
        fused, _, _ = self.colour(coarse, guides)
        return Prediction(pack(fused), *structures, pack(coarse), pack(restored_nir))

    def restoration_loss(self, prediction: Prediction, truth: Tensor, nir: Tensor) -> Tensor:
        """The published code clamps first, which leaves a pixel below black with no gradient."""
        assert prediction.coarse is not None
        assert prediction.restored_nir is not None
        colour = charbonnier(prediction.fused, truth) + charbonnier(prediction.coarse, truth)
        return colour + charbonnier(prediction.restored_nir, nir)

    def autoencoders(self) -> tuple[Autoencoder, Autoencoder]:
        return _Autoencoder(3, self._widths), _Autoencoder(1, self._widths)
