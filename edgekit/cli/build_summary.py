"""How `edgekit build` ends: what was built, and whether sparsity helped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.bundle import Manifest
from edgekit.cli.output import counted, print_json, print_line, print_table, with_prefix
from edgekit.cli.summary import Row, accuracy_rows
from edgekit.profiling.timer import Latency
from edgekit.runtime.tensorrt.plans import Plan
from edgekit.runtime.tensorrt.tactics import LayerTactic

LEAST_GAIN = 1.03
"""TensorRT picks kernels by timing them, so two builds of one model differ by a few percent."""

_ANSWERS = {True: "yes", False: "no", None: "?"}


@dataclass(frozen=True)
class Comparison:
    """The same weights, with sparse kernels allowed and without."""

    sparse: Latency
    dense: Latency

    @property
    def speedup(self) -> float:
        return self.dense.p50_ms / self.sparse.p50_ms

    @property
    def is_clear_gain(self) -> bool:
        """Beyond the chance in a build, and beyond the jitter of the calls."""
        return self.speedup >= LEAST_GAIN and self.sparse.percentile_ms(75) < self.dense.percentile_ms(25)


@dataclass(frozen=True)
class BuildSummary:
    path: Path
    manifest: Manifest
    cache_dir: Path | None
    backend: str
    no_tensorrt: str | None = None
    plan: Plan | None = None
    was_built: bool = False
    output: Path | None = None
    comparison: Comparison | None = None

    def print(self, as_json: bool) -> None:
        if as_json:
            print_json(self.fields())
        elif self.plan is None:
            print_line(f"{self.path} is ready for the {self.backend} backend, in {self.cache_dir}")
            print_line(f"No TensorRT engine was built: {self.no_tensorrt}")
        else:
            if layers := self.plan.facts.layers:
                header = ("Layer", "Precision", "2:4", "Eligible", "Sparse kernel", "Why", "Tactic")
                print_table([header, *map(_layer_row, layers)])
                print_line()
            print_table([*self.rows(), *self._comparison_rows()])

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "path": str(self.path),
            "backend": self.backend,
            "cache_dir": self.cache_dir and str(self.cache_dir),
        }
        if self.plan is None:
            return fields | {"tensorrt_problem": self.no_tensorrt}
        fields |= self.plan.facts.model_dump(mode="json")
        fields |= {
            "built": self.was_built,
            "checked": bool(self.manifest.tolerances),
            "plan_bytes": len(self.plan.data),
            "output": self.output and str(self.output),
            "sparse_kernel_share": _chosen_share(self.plan.facts.layers),
        }
        if comparison := self.comparison:
            accuracy = self.manifest.accuracy
            fields["comparison"] = {
                "sparse_p50_ms": comparison.sparse.p50_ms,
                "dense_p50_ms": comparison.dense.p50_ms,
                "sparse_p99_ms": comparison.sparse.p99_ms,
                "dense_p99_ms": comparison.dense.p99_ms,
                "speedup": comparison.speedup,
                "helped": self._helped(comparison),
                "accuracy": accuracy and accuracy.model_dump(mode="json"),
            }
        return fields

    def rows(self) -> list[Row]:
        if self.plan is None:
            return []
        facts = self.plan.facts
        origin = f"built in {facts.seconds:.0f} s" if self.was_built else "from the cache"
        checked = "passed the bundle's checks" if self.manifest.tolerances else "the model has no checks"
        places = [str(place) for place in (self.cache_dir, self.output) if place]
        return [
            ("Engine", f"{facts.platform}: {origin}, {checked}"),
            ("Plan", f"{with_prefix(len(self.plan.data), 'B')}, in {' and '.join(places)}"),
            *(
                ("Axis", f"{name}: {least} to {greatest}, tuned for {usual}")
                for name, (least, usual, greatest) in facts.axes.items()
            ),
            ("Kernels", _sparsity_text(facts.layers)),
            *(("Warning", warning) for warning in facts.warnings),
        ]

    def _comparison_rows(self) -> list[Row]:
        comparison = self.comparison
        if comparison is None:
            return []
        times = [
            f"{latency.p50_ms:.3g} ms a call {kind} (99th percentile {latency.p99_ms:.3g} ms)"
            for kind, latency in (("with sparse kernels", comparison.sparse), ("without", comparison.dense))
        ]
        if self._helped(comparison):
            verdict = f"sparsity helped: {comparison.speedup:.2f} times as fast"
        else:
            verdict = f"sparsity did not help measurably ({comparison.speedup:.2f} times as fast)"
            if self.manifest.sparse_share:
                verdict += "; export with --target orin, or without --sparse24, to keep more accuracy"
        paid = (
            accuracy_rows(self.manifest.accuracy)
            if self.manifest.accuracy
            else [("Accuracy", "not measured")]
        )
        return [("Speed", times[0]), ("", times[1]), *paid, ("Verdict", verdict)]

    def _helped(self, comparison: Comparison) -> bool:
        """With no sparse kernel in the engine, any difference is chance."""
        layers = self.plan.facts.layers if self.plan else ()
        return comparison.is_clear_gain and any(layer.chosen is not False for layer in layers)


def _layer_row(layer: LayerTactic) -> tuple[str, ...]:
    answers = (_ANSWERS[answer] for answer in (layer.is_2_4, layer.eligible, layer.chosen))
    return layer.name, layer.precision, *answers, layer.note, layer.tactic


def _chosen_share(layers: Sequence[LayerTactic]) -> float:
    return sum(layer.macs for layer in layers if layer.chosen) / max(sum(layer.macs for layer in layers), 1)


def _sparsity_text(layers: Sequence[LayerTactic]) -> str:
    pruned = [layer for layer in layers if layer.is_2_4]
    unknown = sum(layer.chosen is None for layer in pruned)
    return (
        f"{len(pruned)} of {counted(len(layers), 'layer')} 2:4, "
        f"{sum(bool(layer.eligible) for layer in pruned)} eligible, "
        f"{sum(bool(layer.chosen) for layer in pruned)} on sparse kernels "
        f"({_chosen_share(layers):.1%} of multiply-adds)"
    ) + (f", {unknown} not reported by TensorRT" if unknown else "")
