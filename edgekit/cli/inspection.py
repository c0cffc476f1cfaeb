"""What `edgekit inspect` finds in a file."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgekit.bundle import LayerRecord, Manifest, open_bundle
from edgekit.bundle.layers import stored_layers
from edgekit.cli.output import counted, print_line, print_table, with_prefix
from edgekit.cli.summary import interface_rows, manifest_fields, result_rows
from edgekit.errors import BackendError, ModelError
from edgekit.runtime.backends import import_backend
from edgekit.runtime.check import check_graph
from edgekit.runtime.session import Placement


@dataclass(frozen=True)
class Inspection:
    path: Path
    manifest: Manifest
    placements: list[Placement]
    """On this machine's `cpu` backend."""
    cpu_problem: str | None
    """Why there are no placements."""

    @classmethod
    def of(cls, path: Path) -> "Inspection":
        bundle = open_bundle(path)
        check_graph(bundle, cache_dir=None)
        manifest = bundle.manifest
        if not manifest.layers:
            manifest = manifest.model_copy(update={"layers": stored_layers(bundle)})
        try:
            return cls(path, manifest, import_backend("cpu").placements(bundle), None)
        except (BackendError, ModelError) as error:
            return cls(path, manifest, [], str(error))

    def fields(self) -> dict[str, Any]:
        fields = manifest_fields(self.path, self.manifest)
        kernels = self._kernels()
        for layer in fields["layers"]:
            layer["cpu_kernel"] = kernels.get(layer["name"])
        return fields | {
            "cpu_placements": list(map(asdict, self.placements)),
            "cpu_problem": self.cpu_problem,
        }

    def print(self) -> None:
        print_table([*interface_rows(self.manifest), *result_rows(self.path, self.manifest)])
        if self.manifest.layers:
            print_line()
            self._print_layers()
        print_line()
        self._print_leftovers()

    def _kernels(self) -> dict[str, str]:
        return {node: placement.kernel for placement in self.placements for node in placement.nodes}

    def _print_layers(self) -> None:
        kernels = self._kernels()
        header = ("Layer", "Op", "Weight", "Multiply-adds", "Precision", "Sparsity", "On cpu", "Why")
        rows = [_layer_row(layer, kernels.get(layer.name, "-")) for layer in self.manifest.layers]
        print_table([header, *rows], right_aligned={header.index("Multiply-adds")})

    def _print_leftovers(self) -> None:
        if self.cpu_problem:
            print_line(f"The cpu backend cannot run this model here: {self.cpu_problem}")
            return
        reasons = Counter(
            placement.reason for placement in self.placements if not placement.native for _ in placement.nodes
        )
        if not reasons:
            print_line("On the cpu backend, every node runs in edgekit's kernels.")
            return
        print_line(f"On the cpu backend, ONNX Runtime runs {counted(reasons.total(), 'node')}:")
        print_table([(f"  {count}", reason) for reason, count in reasons.most_common()], right_aligned={0})


def _layer_row(layer: LayerRecord, kernel: str) -> tuple[str, ...]:
    weight = "x".join(map(str, layer.weight_shape))
    why = "; ".join(filter(None, (layer.sparsity_reason, layer.precision_reason)))
    return layer.name, layer.op, weight, with_prefix(layer.macs), layer.precision, layer.sparsity, kernel, why
