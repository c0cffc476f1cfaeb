"""Errors of counts, for each domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.tasks.crowd.labels import Scene
from edgekit.tasks.jackknife import subsets, with_interval


@dataclass(frozen=True, eq=False)
class Counts:
    """A value for each picture."""

    domains: Array
    truth: Array
    found: Array

    @classmethod
    def of(cls, scenes: Sequence[Scene], found: Sequence[float]) -> "Counts":
        truth = [len(scene.heads) for scene in scenes if scene.heads is not None]
        return cls(np.array([scene.domain for scene in scenes]), np.array(truth), np.array(found))

    def select(self, positions: "Sequence[int] | Array") -> "Counts":
        return Counts(self.domains[positions], self.truth[positions], self.found[positions])

    def by_domain(self) -> dict[str, "Counts"]:
        return {name: self.select(self.domains == name) for name in sorted(set(self.domains.tolist()))}

    def mae(self) -> float:
        return float(np.abs(self.found - self.truth).mean())

    def rmse(self) -> float:
        return float(np.sqrt(np.square(self.found - self.truth).mean()))

    def bias(self) -> float:
        return float((self.found - self.truth).mean())

    def relative_error(self) -> float:
        """MAE in percent of the mean count. Each domain weighs the same, however dense it is."""
        shares = [part.mae() / max(part.truth.mean(), 1) for part in self.by_domain().values()]
        return 100 * float(np.mean(shares))

    def unbiasing_gain(self) -> float:
        """The factor for the found counts that makes them right on average, with domains weighing alike."""
        means = np.array([(part.truth.mean(), part.found.mean()) for part in self.by_domain().values()])
        truth, found = (means / means[:, :1].clip(1)).sum(0)
        return float(truth / found) if truth > 0 and found > 0 else 1.0

    def estimates(self) -> dict[str, Estimate]:
        parts = [self.select(positions) for positions in subsets(len(self.truth))]
        scores = Counts.mae, Counts.rmse, Counts.bias
        return {score.__name__: with_interval(list(map(score, parts))) for score in scores}
