"""What an export returns."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import Accuracy, LayerRecord, Manifest


@dataclass(frozen=True)
class ExportReport:
    path: Path
    manifest: Manifest
    size_bytes: int
    seconds: float
    notes: tuple[str, ...] = ()
    """Things that the user should know, each a sentence."""

    @property
    def accuracy(self) -> Accuracy | None:
        """None if no weight was changed, so that there was nothing to judge."""
        return self.manifest.accuracy

    @property
    def layers(self) -> tuple[LayerRecord, ...]:
        return self.manifest.layers

    @property
    def sparse_share(self) -> float:
        return self.manifest.sparse_share
