"""A manifest in a few lines. `export` ends with them and `inspect` starts with them."""

from collections import Counter
from pathlib import Path
from typing import Any, TypeAlias

from edgekit.bundle import Accuracy, Manifest, Preprocessing
from edgekit.cli.output import counted, with_prefix

Row: TypeAlias = tuple[str, str]

_PERCENTAGES = ("top-1", "mAP50-95")


def manifest_fields(path: Path, manifest: Manifest) -> dict[str, Any]:
    facts = {"path": str(path), "size_bytes": path.stat().st_size, "sparse_share": manifest.sparse_share}
    return facts | manifest.model_dump(mode="json")


def interface_rows(manifest: Manifest) -> list[Row]:
    rows = [("Model", manifest.source)]
    if manifest.producer:
        rows.append(("Exported", f"by {manifest.producer}, for the target {manifest.target}"))
    rows += [("Input", str(spec)) for spec in manifest.inputs]
    rows += [("Output", str(spec)) for spec in manifest.outputs]
    if manifest.preprocessing:
        rows.append(("Pictures", _preprocessing_text(manifest.preprocessing)))
    return rows


def result_rows(path: Path, manifest: Manifest) -> list[Row]:
    rows = accuracy_rows(manifest.accuracy) if manifest.accuracy else []
    if layers := manifest.layers:
        sparse = sum(layer.sparsity != "dense" for layer in layers)
        share = f"{manifest.sparse_share:.1%} of {with_prefix(sum(layer.macs for layer in layers))}"
        rows.append(
            ("Sparse", f"{share} multiply-adds are 2:4 ({sparse} of {counted(len(layers), 'layer')})")
        )
        precisions = Counter(layer.precision for layer in layers).most_common()
        rows.append(
            ("Precision", ", ".join(f"{counted(count, 'layer')} {name}" for name, count in precisions))
        )
    if spiking := manifest.spiking:
        rows.append(
            ("Spiking", f"{spiking.steps} steps, in {counted(len(spiking.populations), 'layer')} of neurons")
        )
    return [*rows, ("Size", with_prefix(path.stat().st_size, "B"))]


def accuracy_rows(accuracy: Accuracy) -> list[Row]:
    lines = []
    if accuracy.source_score is not None and accuracy.bundle_score is not None:
        unit = "%" if accuracy.metric in _PERCENTAGES else ""  # A user's own metric has its own unit.
        lines.append(
            f"{accuracy.metric} {accuracy.bundle_score:.2f}{unit}, from {accuracy.source_score:.2f}{unit}"
        )
    if accuracy.drop:
        kind = "measured" if accuracy.labelled else "estimated"
        lines.append(f"{kind} {accuracy.metric} drop in points: {accuracy.drop}{_budget(accuracy.max_drop)}")
    if accuracy.agreement is not None:
        lines.append(f"the same class as the source model on {accuracy.agreement:.1f}% of samples")
    lines += [
        f"relative error of '{name}': {error:.3g}{_budget(accuracy.max_error)}"
        for name, error in accuracy.output_errors.items()
    ]
    origin = (
        f", cropped from {counted(accuracy.sources, 'file')}" if accuracy.sources < accuracy.samples else ""
    )
    lines.append(f"judged on {counted(accuracy.samples, 'sample')} that the solver did not see{origin}")
    return [("" if number else "Accuracy", line) for number, line in enumerate(lines)]


def _budget(limit: float | None) -> str:
    return "" if limit is None else f"; budget {limit:g}"


def _preprocessing_text(steps: Preprocessing) -> str:
    mean, std = (",".join(f"{value:g}" for value in values) for values in (steps.mean, steps.std))
    fit = f"crop {steps.crop_fraction:g}" if steps.fit == "crop" else steps.fit
    return (
        f"{steps.height}x{steps.width} {steps.color} {steps.layout}, {fit}, {steps.interpolation}, "
        f"scale {steps.scale:.4g}, mean {mean}, std {std}"
    )
