"""How `edgekit export` ends: what was written, its engine, and how fast it runs on this machine."""

from typing import TYPE_CHECKING

from edgekit.bundle import open_bundle
from edgekit.cli.build_summary import BuildSummary
from edgekit.cli.building import BuildRequest, build_here
from edgekit.cli.output import counted, print_json, print_line, print_table
from edgekit.cli.summary import manifest_fields, result_rows
from edgekit.data import synthetic_inputs
from edgekit.errors import BackendError, EdgekitError
from edgekit.export.costs import why_not_pruned
from edgekit.graph.io import read_model
from edgekit.graph.layers import weight_layers
from edgekit.profiling.timer import time_calls
from edgekit.runtime import load
from edgekit.runtime.jetson import is_jetson
from edgekit.runtime.tensorrt import unavailable_reason
from edgekit.runtime.tensorrt.network import why_refused
from edgekit.runtime.tensorrt.options import TensorRTOptions

if TYPE_CHECKING:
    from edgekit.export import ExportReport

TIMED_SECONDS = 0.5
NAMED_LAYERS = 8


def print_summary(report: "ExportReport", as_json: bool, *, build: bool = True) -> None:
    unlikely, refusal = _tensorrt_outlook(report)
    notes = [*report.notes, *([_unlikely_note(unlikely)] if unlikely else [])]
    if refusal:
        notes.append(f"TensorRT would refuse this model: {refusal}.")

    built, problem = None, unavailable_reason()
    backend: str | list[str] = "auto" if problem and not is_jetson() else ["cpu", "onnxruntime"]
    if build and not problem:
        built = _build_engine(report, notes)
        backend = "tensorrt" if built else backend
    elif build and is_jetson():
        notes.append(f"No TensorRT engine was built: {problem}.")
    inputs = synthetic_inputs(report.manifest.inputs, report.manifest.preprocessing)
    with load(report.path, backend) as engine:
        (latency,) = time_calls({"run": lambda: engine.run(inputs)}, seconds=TIMED_SECONDS).values()

    if as_json:
        speed = {"backend": engine.backend, "threads": engine.threads, "p50_ms": latency.p50_ms}
        extras = {"speed": speed, "seconds": report.seconds, "notes": notes}
        tensorrt = {"unlikely_to_gain": unlikely, "refusal": refusal, "engine": built and built.fields()}
        print_json(manifest_fields(report.path, report.manifest) | extras | {"tensorrt": tensorrt})
        return
    where = f"the {engine.backend} backend" + ("" if built else f", {counted(engine.threads, 'thread')}")
    print_line(f"Wrote {report.path} in {report.seconds:.0f} s")
    print_table(
        [
            *result_rows(report.path, report.manifest),
            *(built.rows() if built else ()),
            ("Speed", f"{latency.p50_ms:.3g} ms a call on this machine ({where})"),
            *(("Note", note) for note in notes),
        ]
    )


def _tensorrt_outlook(report: "ExportReport") -> tuple[list[str], str | None]:
    """The 2:4 layers that are unlikely to gain, and why the model would be refused. It needs no TensorRT."""
    model = read_model(open_bundle(report.path).model_bytes())
    unlikely = [
        layer.name
        for layer in weight_layers(model.graph)
        if layer.sparsity != "dense" and (layer.precision == "fp32" or why_not_pruned(layer, "orin"))
    ]
    return unlikely, why_refused(model)


def _unlikely_note(names: list[str]) -> str:
    rest = f" and {len(names) - NAMED_LAYERS} more" if len(names) > NAMED_LAYERS else ""
    return (
        f"On TensorRT, 2:4 is unlikely to speed up {counted(len(names), 'narrow or fp32 layer')}: "
        f"{', '.join(names[:NAMED_LAYERS])}{rest}. --target orin prunes only wide layers."
    )


def _build_engine(report: "ExportReport", notes: list[str]) -> BuildSummary | None:
    try:
        return build_here(BuildRequest(report.path, TensorRTOptions()))
    except EdgekitError as error:
        if is_jetson():
            raise BackendError(f"wrote {report.path}, but could not build its engine: {error}") from error
        notes.append(f"No TensorRT engine was built: {error}.")  # This may not be the machine that runs it.
        return None
