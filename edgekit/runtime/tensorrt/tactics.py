"""Which kernel TensorRT chose for each layer, and whether it is a sparse one."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.bundle import LayerRecord
from edgekit.bundle.record import Record

_ELIGIBLE = re.compile(r"\(Sparsity\) Found \d+ layer\(s\) eligible to use sparse tactics:?(.*)", re.DOTALL)
_CHOSEN = re.compile(r"\(Sparsity\) Chose \d+ layer\(s\) using sparse tactics:?(.*)", re.DOTALL)
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=$|[\[\s\x1e\x1f])")
_JOINTS = re.compile(r", | ?\+ ?| \|\| ")
_COMPILER_SUFFIX = re.compile(r"_myl\d+_\d+$")


@dataclass(frozen=True)
class EngineLayer:
    """One step of an engine, in which several nodes may be fused."""

    name: str
    nodes: tuple[str, ...]
    tactic: str

    @property
    def is_sparse(self) -> bool:
        """Not by HasSparseWeights, which says only that the weights have the pattern."""
        return "sparse" in self.tactic.lower() or "sptensor" in self.tactic.lower()

    @property
    def is_helper(self) -> bool:
        """A change of layout or type, which carries the names of the nodes that it serves."""
        return "reformat" in self.name.lower() or self.tactic.startswith("__myl_")


class LayerTactic(Record):
    """What became of one weight layer. None means that TensorRT did not say."""

    name: str
    macs: int
    precision: str
    is_2_4: bool
    eligible: bool | None
    chosen: bool | None
    tactic: str
    note: str


def engine_layers(inspector_json: str) -> list[EngineLayer]:
    try:
        entries = json.loads(inspector_json, strict=False)["Layers"]  # Metadata holds control characters.
    except (ValueError, KeyError, TypeError):
        return []  # Only the report suffers.
    layers = []
    for entry in entries:
        fields = entry if isinstance(entry, dict) else {"Name": entry}
        name = fields.get("Name", "")
        nodes = _ONNX_NODE.findall(fields.get("Metadata", "")) or _node_names(name)
        layers.append(EngineLayer(name, tuple(nodes), fields.get("TacticName", "")))
    return layers


def layer_tactics(
    layers: Sequence[LayerRecord], steps: Sequence[EngineLayer], log: Sequence[str]
) -> tuple[LayerTactic, ...]:
    logged_eligible, logged_chosen = _listed(_ELIGIBLE, log), _listed(_CHOSEN, log)
    results = []
    for layer in layers:
        own = [step for step in steps if layer.name in step.nodes and step.tactic]
        step = max(own, key=lambda step: (step.is_sparse, not step.is_helper), default=None)
        is_2_4 = layer.sparsity != "dense"
        chosen: bool | None = False
        eligible: bool | None = False
        if is_2_4:
            signs = [step.is_sparse] if step else []
            signs += [] if logged_chosen is None else [layer.name in logged_chosen]
            chosen = any(signs) if signs else None
            eligible = chosen or (None if logged_eligible is None else layer.name in logged_eligible)
        results.append(
            LayerTactic(
                name=layer.name,
                macs=layer.macs,
                precision=layer.precision,
                is_2_4=is_2_4,
                eligible=eligible,
                chosen=chosen,
                tactic=step.tactic if step else "",
                note=_note(layer, eligible, chosen),
            )
        )
    return tuple(results)


def _note(layer: LayerRecord, eligible: bool | None, chosen: bool | None) -> str:
    if layer.sparsity == "dense" or chosen:
        return layer.sparsity_reason
    if layer.precision == "fp32":
        return "sparse kernels need INT8 or FP16"
    if eligible is None or chosen is None:
        return "TensorRT did not say why"
    return "a dense kernel was faster" if eligible else "TensorRT has no sparse kernel for it"


def _listed(pattern: re.Pattern[str], log: Sequence[str]) -> set[str] | None:
    """The line can repeat, and the last one counts."""
    matches = [match for line in log if (match := pattern.search(line))]
    return set(_node_names(matches[-1][1])) if matches else None


def _node_names(text: str) -> list[str]:
    return [_COMPILER_SUFFIX.sub("", name.strip()) for name in _JOINTS.split(text) if name.strip()]
