"""What a full train of spikes stands for in each channel: the level with the least squared error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.calibration.ranges import channel_fullness, squared_errors
from edgekit.calibration.spectra import BINS_PER_OCTAVE, EDGES, Spectrum, bins_of
from edgekit.export.spikes.sites import Site

# Values that the samples did not show: so many, at so many times the greatest that a channel may need.
_UNSEEN = ((1.0, 1), (1e-2, 2), (1e-4, 4))
_OCTAVES = 14
_NOISE_FOR_A_TIE = 1.1
_HARMLESS_NOISE = 3e-4
"""As a share of a tensor's energy."""


@dataclass(frozen=True)
class Grid:
    """Spike trains read as numbers: `lowest` for silence, and one more for each unit."""

    units: Array
    """For each channel, shaped to broadcast."""
    lowest: int
    highest: int


def calibrate(sites: Sequence[Site], spectra: Mapping[str, Spectrum], steps: int) -> dict[str, Grid]:
    """Sites along a residual stream share their thresholds if that costs next to nothing.

    The skip then needs no gain, and backends fuse it into the convolution.
    """
    fits: dict[str, _Fit] = {}
    for site in sites:
        fit = fits[site.name] = _Fit([_Member(site, spectra[site.name], steps)])
        for skip in site.skips:
            if fits[skip] is not fit and (tied := fit.tied_to(fits[skip])):
                fits |= {member.site.name: tied for member in tied.members}
                fit = tied
    return {member.site.name: member.grid(fit.limits) for fit in fits.values() for member in fit.members}


class _Member:
    def __init__(self, site: Site, spectrum: Spectrum, steps: int) -> None:
        self.site = site
        self.lowest = -(2 ** (steps - 1)) * spectrum.is_signed
        self.highest = self.lowest + 2**steps - 1
        self.shape = (-1, *[1] * (spectrum.rank - 2)) if site.axis == 1 else (-1,) if site.axis else ()
        self.counts = spectrum.counts.copy()
        needed = channel_fullness(spectrum.peaks) * (spectrum.peaks.max() or 1)
        for count, factor in _UNSEEN:
            self.counts[np.arange(len(needed)), bins_of(np.minimum(factor * needed, site.ceiling))] += count
        self.top = int(np.flatnonzero(self.counts.any(axis=0))[-1]) + 1
        self.energy = float(spectrum.counts.sum(axis=0) @ EDGES[1:] ** 2)
        self.least_noise = float(self.noise(_candidates(self.top)).min(axis=1).sum())

    def noise(self, limits: Array) -> Array:
        """[channels, limits]"""
        bins = slice(max(self.top - 2 * _OCTAVES * BINS_PER_OCTAVE, 0), self.top)
        magnitudes = np.minimum(((EDGES[:-1] + EDGES[1:]) / 2)[bins], self.site.ceiling)
        limits = np.minimum(limits, self.site.ceiling)
        return np.asarray(self.counts[:, bins] @ squared_errors(magnitudes, limits, self.highest).T)

    def grid(self, limits: Array) -> Grid:
        units = np.minimum(limits, self.site.ceiling) / self.highest
        return Grid(units.reshape(self.shape), self.lowest, self.highest)


class _Fit:
    """Sites with the same thresholds."""

    def __init__(self, members: list[_Member]) -> None:
        self.members = members
        candidates = _candidates(max(member.top for member in members))
        noises = [member.noise(candidates) for member in members]
        best = np.argmin(sum(n / (m.energy or 1) for n, m in zip(noises, members, strict=True)), axis=1)
        self.limits = candidates[best]
        self.is_harmless = all(
            noise[np.arange(len(best)), best].sum()
            <= max(_NOISE_FOR_A_TIE * member.least_noise, _HARMLESS_NOISE * member.energy)
            for noise, member in zip(noises, members, strict=True)
        )

    def tied_to(self, other: "_Fit") -> "_Fit | None":
        members = [*other.members, *self.members]
        if len({(m.shape, len(m.counts), m.lowest, m.site.ceiling) for m in members}) > 1:
            return None
        tied = _Fit(members)
        return tied if tied.is_harmless else None


def _candidates(top: int) -> Array:
    return EDGES[max(top - _OCTAVES * BINS_PER_OCTAVE, 0) : top + 1]
