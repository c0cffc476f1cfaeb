"""The edge preset: DarkVisionNet redesigned for INT8 and 2:4. docs/fusion.md has a diagram."""

import math
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as functional
from torch import Tensor, nn

from edgekit.models.fusion.network import (
    BLOCK,
    Autoencoder,
    FusionNetwork,
    Prediction,
    charbonnier,
    pack,
)
from edgekit.models.fusion.prior import inconsistency_prior

Guidance = Literal["prior", "concatenation", "none"]
"""How NIR comes in. The last two are baselines."""

_PHASES = BLOCK * BLOCK
_BANDS = 16
_WIDTHS = (16, 48, 64, 64)
"""At 1/2, 1/4, 1/8 and 1/16 of the resolution."""
_BRIGHTEST = 2.0
_FAINT_CONTRAST = 0.02
_LEAST_SQUARED_ERROR = 1e-3


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=(size - stride) // 2)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs * size * size))
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def _extended(image: Tensor) -> Tensor:
    """Zeros round a picture would look like an edge on which both cameras agree."""
    return functional.pad(image, (1, 1, 1, 1), mode="replicate")


def _doubled(image: Tensor) -> Tensor:
    return functional.interpolate(image, scale_factor=2.0, mode="bilinear")


def _halved(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image, 2)


def _for_each_phase(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """The same result for every pixel of a block, which leaves no way to draw a grid."""
    assert layer.bias is not None
    return functional.conv2d(features, layer.weight.repeat(_PHASES, 1, 1, 1), layer.bias.repeat(_PHASES))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width, 3, gain=0.5)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(self.conv(features) + features)


class _Comparison(NamedTuple):
    detail: Tensor
    """NIR's bands over its local contrast, so that a dim picture guides as well as a bright one."""
    contrast: Tensor
    evidence: Tensor
    """The local mean of the first half is the guided filter's coefficient; the second says how sure it is."""
    colour_structure: Tensor
    nir_structure: Tensor
    prior: Tensor


class _Guide(nn.Module):
    """Compares the cameras at one scale, and adds NIR's detail to the features where they agree."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.filters = nn.Parameter(_windowed_cosines(side))
        self.colour_structure = _conv(width, _BANDS)
        self.nir_structure = _conv(_BANDS, _BANDS)
        self.coefficients = _conv(width, _BANDS, gain=0.5)
        self.merge = _conv(_BANDS, width, gain=0.5)

    def compare(self, colour: Tensor, nir: Tensor, features: Tensor) -> _Comparison:
        bands = self._bands(nir, 1)
        contrast = functional.avg_pool2d(bands.abs().mean(1, keepdim=True), 3, 1, 1) + _FAINT_CONTRAST
        detail = bands / contrast
        strength = detail.abs()
        evidence = torch.cat([self._bands(colour, 3) * detail, strength], 1)
        structures = self.colour_structure(features).sigmoid(), self.nir_structure(strength).sigmoid()
        return _Comparison(detail, contrast, evidence, *structures, inconsistency_prior(*structures))

    def _bands(self, packed: Tensor, channels: int) -> Tensor:
        """The same filters for both cameras, blind to flat areas. Colour is taken as its grey."""
        filters = self.filters - self.filters.mean((2, 3), keepdim=True)
        filters = filters / filters.square().sum((2, 3), keepdim=True).sqrt()
        if filters.shape[-1] == 4:  # The picture has been pooled, and a block's pixels are now alike.
            weight = filters.expand(-1, _PHASES * channels, -1, -1) / (BLOCK * channels)
        else:
            weight = pack(filters.expand(-1, channels, -1, -1)) / channels
        return functional.conv2d(packed, weight, stride=2)

    def forward(self, features: Tensor, comparison: _Comparison) -> Tensor:
        gated = self.coefficients(features) * comparison.prior * comparison.detail
        return functional.relu(self.merge(gated) + features)


def _windowed_cosines(side: int) -> Tensor:
    """The lowest frequencies, as a start for the filters."""
    places = (torch.arange(side) + 0.5) * math.pi / side
    waves = torch.cos(torch.arange(side)[:, None] * places) * places.sin()
    orders = sorted(((down, across) for down in range(side) for across in range(side)), key=sum)
    orders = orders[-_BANDS:] if side * side == _BANDS else orders[1 : _BANDS + 1]
    return torch.stack([torch.outer(waves[down], waves[across]) for down, across in orders])[:, None]


class _FineDetail(nn.Module):
    """NIR's finest detail goes straight to the output, times a coefficient for each colour."""

    def __init__(self, width: int) -> None:
        super().__init__()
        blur = torch.tensor([1.0, 4, 6, 4, 1]) / 16
        self.filter = nn.Parameter(functional.pad(torch.ones(1, 1), (2, 2, 2, 2)) - torch.outer(blur, blur))
        self.coefficients = _conv(width, 3, gain=0.1)

    def forward(self, nir: Tensor, features: Tensor, comparison: _Comparison) -> Tensor:
        kernel = self.filter - self.filter.mean()
        shifted = [functional.pad(kernel, (x, 1 - x, y, 1 - y)) for y in range(BLOCK) for x in range(BLOCK)]
        weight = pack(torch.stack(shifted).repeat_interleave(3, 0)[:, None])
        gate = 0.2 * comparison.prior.mean(1, keepdim=True) / comparison.contrast
        return _doubled(_for_each_phase(self.coefficients, features) * gate) * functional.conv2d(nir, weight)


class EdgeNetwork(FusionNetwork):
    stride = 16
    structure_weights = (0.03, 0.01)

    def __init__(self, guidance: Guidance = "prior") -> None:
        super().__init__()
        self.guidance = guidance
        half, quarter, eighth, sixteenth = _WIDTHS
        self.stem = nn.Conv2d(_PHASES * (4 if guidance == "concatenation" else 3), half, 3)
        self.down4 = _conv(half, quarter, 4, 2, gain=1.4)
        self.down8 = _conv(quarter, eighth, 2, 2, gain=1.4)
        self.colour8 = _Residual(eighth)
        self.encode8 = _Residual(eighth)
        self.down16 = _conv(eighth, sixteenth, 2, 2, gain=1.4)
        self.context = nn.Sequential(*(_Residual(sixteenth) for _ in range(3)))
        self.up8 = _conv(sixteenth, eighth, gain=0.5)
        self.decode8 = nn.ModuleList(_Residual(eighth) for _ in range(2))
        self.up4 = _conv(eighth, quarter, gain=0.5)
        self.decode4 = nn.ModuleList(_Residual(quarter) for _ in range(2))
        self.up2 = _conv(quarter, _PHASES * half)
        self.decode2 = _conv(2 * half, half, 3)
        self.head = _conv(half, _PHASES * 3, 3, gain=0.05)
        self.trust = _conv(quarter, 1, gain=0.1)
        blur = torch.tensor([1.0, 2, 1]) / 4
        self.smooth: Tensor
        smooth = torch.eye(3).repeat(_PHASES, _PHASES)[..., None, None] * torch.outer(blur, blur) / _PHASES
        self.register_buffer("smooth", smooth, persistent=False)
        if guidance == "prior":
            self.guide4, self.guide8 = _Guide(quarter, 8), _Guide(eighth, 4)
            self.weigh = _conv(4 * _BANDS, eighth, gain=0.5)
            self.fine = _FineDetail(quarter)

    def predict(self, colour: Tensor, nir: Tensor) -> Prediction:
        is_guided = self.guidance == "prior"
        colour2, nir2 = _extended(colour).clamp(0.0, _BRIGHTEST), _extended(nir) - 0.5
        colour4 = _extended(_halved(colour)).clamp(0.0, _BRIGHTEST)
        seen = torch.cat([colour2, nir2 + 0.5], 1) if self.guidance == "concatenation" else colour2

        skip2 = functional.relu(self.stem(seen))
        skip4 = functional.relu(self.down4(skip2))
        skip8 = self.colour8(functional.relu(self.down8(skip4)))
        if is_guided:
            at4 = self.guide4.compare(colour2, nir2, skip4)
            at8 = self.guide8.compare(colour4, _extended(_halved(nir)) - 0.5, skip8)
            skip8 = functional.relu(self.weigh(torch.cat([_halved(at4.evidence), at8.evidence], 1)) + skip8)
        skip8 = self.encode8(skip8)
        features = self.context(functional.relu(self.down16(skip8)))

        features = self.decode8[0](functional.relu(_doubled(self.up8(features)) + skip8))
        features = self.decode8[1](self.guide8(features, at8) if is_guided else features)
        features = functional.relu(_doubled(self.up4(features)) + skip4)
        features = self.decode4[1](self.decode4[0](self.guide4(features, at4) if is_guided else features))
        fine = functional.pixel_shuffle(functional.relu(self.up2(features)), 2)
        fine = functional.relu(self.decode2(torch.cat([skip2, fine], 1)))

        # Brightness and the clean pixels of daylight go round the INT8 layers, which would band them.
        restored = _doubled(functional.conv2d(colour4, self.smooth))
        if is_guided:
            restored = restored + self.fine(nir2, features, at4)
        restored = restored + self.head(fine)
        fused = restored + _doubled((self.trust(features) - 2).sigmoid()) * (colour - restored)
        if not is_guided:
            return Prediction(fused)
        return Prediction(
            fused, (at4.colour_structure, at8.colour_structure), (at4.nir_structure, at8.nir_structure)
        )

    def restoration_loss(self, prediction: Prediction, truth: Tensor, nir: Tensor) -> Tensor:
        """Each sample counts by its decibels, so the darkest do not drown the rest."""
        error = prediction.fused - truth
        error = torch.where((truth >= 1) & (error > 0), 0, error)  # The output is clipped at white.
        return (error.square().mean((1, 2, 3)) + _LEAST_SQUARED_ERROR).log().mean()

    def autoencoders(self) -> tuple[Autoencoder, Autoencoder] | None:
        """One for both cameras, so that the prior compares like with like in each channel."""
        return (_GreyAutoencoder(),) * 2 if self.guidance == "prior" else None

    def sparse_weights(self) -> list[str]:
        """The wide layers. Those that read pixels or write them stay dense."""
        parts = ("down", "colour8", "encode8", "context", "decode")
        return [name for name, value in self.named_parameters() if name.startswith(parts) and value.ndim > 1]


class _GreyAutoencoder(Autoencoder):
    def __init__(self) -> None:
        super().__init__()
        self.down4, self.down8 = _conv(_PHASES, _BANDS, 2, 2), _conv(_BANDS, _BANDS, 2, 2)
        self.up4, self.head = _conv(_BANDS, 4 * _BANDS), _conv(_BANDS, 4 * _PHASES)

    def forward(self, picture: Tensor) -> tuple[Tensor, list[Tensor]]:
        grey = torch.unflatten(picture, 1, (_PHASES, -1)).mean(2) - 0.5
        at8 = self.down8(functional.leaky_relu(self.down4(grey), 0.2))
        at4 = functional.leaky_relu(functional.pixel_shuffle(self.up4(at8), 2), 0.2)
        return charbonnier(functional.pixel_shuffle(self.head(at4), 2), grey), [at4, at8]
