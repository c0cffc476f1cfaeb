"""For each layer of the finished graph, what was done to it and why."""

from collections.abc import Mapping, Sequence

from edgekit.bundle import LayerRecord
from edgekit.bundle.layers import layer_record
from edgekit.export.costs import why_not_pruned
from edgekit.export.ladder import Change
from edgekit.export.options import Options
from edgekit.export.units import why_fixed
from edgekit.graph.layers import Layer, Precision


def layer_records(
    layers: Sequence[Layer],
    sources: Mapping[str, Layer],
    changes: Sequence[Change],
    options: Options,
    precision: Precision,
) -> tuple[LayerRecord, ...]:
    """`changes` is all that the gate could have made."""
    by_price = sorted((change for change in changes if change.prunes), key=lambda change: change.price)
    ranks = {change.layer: f"{rank} of {len(by_price)}" for rank, change in enumerate(by_price, 1)}
    return tuple(
        layer_record(
            layer,
            _sparsity_reason(layer, sources[layer.name], ranks.get(layer.name), options),
            _precision_reason(layer, sources[layer.name], precision),
        )
        for layer in layers
    )


def _sparsity_reason(layer: Layer, source: Layer, rank: str | None, options: Options) -> str:
    if source.sparsity != "dense":
        return "already 2:4 in the source model"
    if rank is not None:
        action = "kept dense to fit the budget" if layer.sparsity == "dense" else "pruned"
        return f"{action}: rank {rank} from the least harm per multiply-add saved"
    if not options.sparse24:
        return source.why_never_sparse or "--sparse24 was not given"
    return why_not_pruned(source, options.target) or why_fixed(source) or "pruning needs calibration data"


def _precision_reason(layer: Layer, source: Layer, precision: Precision) -> str:
    if fixed := why_fixed(source):
        return fixed
    if layer.precision != precision:
        return f"kept in {layer.precision} to fit the budget"
    return ""
