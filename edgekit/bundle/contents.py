"""An opened bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from edgekit.arrays import Array
from edgekit.bundle.manifest import Manifest


@dataclass(frozen=True)
class CheckCase:
    """Synthetic inputs, and what the stored graph gives for them in ONNX Runtime with optimisations off."""

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


@dataclass(frozen=True)
class Bundle:
    """The graph and the checks are unpacked on each call, so a load from the cache never pays for them."""

    name: str
    """For messages."""
    manifest: Manifest
    digest: str
    """SHA-256 of the very bytes that everything else here is read from, not a value that the file claims."""
    model_bytes: Callable[[], bytes]
    checks: Callable[[], list[CheckCase]]
    """Empty for a plain ONNX model."""
