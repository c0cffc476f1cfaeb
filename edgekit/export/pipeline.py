"""The export, from start to end."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import onnx_ir as ir
from threadpoolctl import ThreadpoolController

import edgekit
from edgekit.bundle import Accuracy, Manifest, Preprocessing, write_bundle
from edgekit.bundle.manifest import BoxFormat, Spiking
from edgekit.data import Data, Dataset, image_input
from edgekit.errors import DataError, ModelError
from edgekit.export.checks import make_checks
from edgekit.export.compressor import Compressor, Recover
from edgekit.export.costs import Target
from edgekit.export.defaults import default_precision
from edgekit.export.equalise import equalise
from edgekit.export.examples import Shapes, as_example
from edgekit.export.fidelity import confirm_simplified
from edgekit.export.frames import taking_frames
from edgekit.export.frontends.user_code import load_object
from edgekit.export.gate import Gate
from edgekit.export.judging import choose_judge
from edgekit.export.ladder import Change
from edgekit.export.metrics import MetricFunction
from edgekit.export.options import USUAL_MAX_DROP, Options, check_output_path, spiking_precision
from edgekit.export.permute import permute
from edgekit.export.recordings import open_data
from edgekit.export.records import layer_records
from edgekit.export.report import ExportReport
from edgekit.export.samples import Samples, divide, synthetic_samples
from edgekit.export.sizing import sized
from edgekit.export.sources import Request, Source, load_source
from edgekit.export.spikes.conversion import Conversion
from edgekit.export.spikes.operators import Anatomy
from edgekit.export.trials import Trials
from edgekit.export.units import why_fixed
from edgekit.graph.dequantise import dequantised, is_quantised
from edgekit.graph.io import check_model, serialize
from edgekit.graph.layers import Layer, Precision, sized_layers
from edgekit.graph.widen import widened
from edgekit.progress import ProgressDisplay
from edgekit.runtime.threads import default_threads
from edgekit.tasks.box_formats import check_outputs

_LEAST_USEFUL_SHARE = 0.05


def export_model(
    model: Any,
    output: str | PathLike[str],
    *,
    calib: "Data | None" = None,
    val: "Data | None" = None,
    sparse24: bool = False,
    spiking: int | None = None,
    hybrid: bool = False,
    precision: Precision | None = None,
    target: Target = "any",
    max_drop: float | None = USUAL_MAX_DROP,
    max_error: float = 0.1,
    min_sparse: float = 0.0,
    recover: float = 0.0,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    example_inputs: Any = None,
    shapes: Shapes | None = None,
    weights: str | PathLike[str] | None = None,
    trust_pickle: bool = False,
    uint8_input: bool = False,
    metric: MetricFunction | str | None = None,
    detector: BoxFormat | None = None,
    state: Mapping[str, str] | None = None,
    progress: bool = False,
) -> ExportReport:
    """Compresses a torch module, or any MODEL of the command, within an accuracy budget; writes a bundle.

    `calib` is the data that the solver fits. Accuracy is judged on `val`, or else on a held-out part of
    `calib`: by `max_drop` points of a classifier's top-1, a detector's mAP or your own `metric` (None turns
    that off), and otherwise by the relative `max_error` of each output. `preprocessing` may give just the
    fields that the model does not state. `recover` is minutes of distillation, which needs torch.
    `spiking` converts the model to spike trains of that many steps; `hybrid` lets parts of it not spike.
    Raises `BudgetError`, and writes nothing, if the requests cannot all be met.
    """
    started, path = time.monotonic(), Path(output)
    metric = load_object(metric) if isinstance(metric, str) else metric
    options = Options(
        sparse24,
        precision,
        target,
        max_drop,
        max_error,
        min_sparse,
        uint8_input,
        metric,
        recover,
        spiking,
        hybrid,
    )
    check_output_path(path)
    weights = None if weights is None else Path(weights)
    example = as_example(example_inputs)
    request = Request(model, weights, trust_pickle, preprocessing, example, shapes, calib, detector, state)
    # BLAS counts the machine's cores, and in a container that may use fewer its threads stall one another.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min([default_threads(), *(library["num_threads"] for library in blas.info())])
    with ProgressDisplay(shown=progress) as display, blas.limit(limits=threads):
        display("Reading the model", 0, 1)
        source = load_source(request)
        display("Reading the model", 1, 1)
        calib_set, val_set = open_data(calib, source), open_data(val, source)
        source, notes = sized(source, calib_set or val_set, example)
        confirm_simplified(source)
        export = _Export(source, options, display, has_calib=calib is not None)
        manifest = export.write(path, calib_set, val_set)
    seconds = time.monotonic() - started
    return ExportReport(path, manifest, path.stat().st_size, seconds, (*notes, *export.notes))


class _Export:
    def __init__(self, source: Source, options: Options, progress: ProgressDisplay, has_calib: bool) -> None:
        if options.uint8_input or source.box_format:
            image_input(source.inputs, source.preprocessing)
        if source.box_format:
            check_outputs(source.box_format, [spec.usual_shape for spec in source.outputs])
        self.notes: list[str] = []
        self._source = source
        self._options = options
        self._spiking: Spiking | None = None
        self._progress = progress
        layers = self._sized_layers(source.model)
        self._asked = spiking_precision(options.spiking) if options.spiking else options.precision
        self._precision = self._asked or default_precision(source, layers, has_calib, options.sparse24)
        self._start = self._in_float32(layers) if has_calib else source.model
        """What is compressed. The judge compares with the source itself."""
        if self._start is not source.model:
            layers = self._sized_layers(self._start)
        self._layers = {layer.name: layer for layer in layers}
        if options.spiking:
            self.notes += Anatomy(self._start.graph).remarks(options.hybrid)

    def _in_float32(self, layers: Sequence[Layer]) -> ir.Model:
        """The solver reads only float32. A source that is already what was asked for is left alone."""
        model, sparse24 = self._source.model, self._options.sparse24
        if (sparse24 or self._asked) and is_quantised(model):
            model = dequantised(model)
            self.notes.append("The model was already quantised; its scales were dropped and found again.")
        changes = sparse24 or self._precision == "int8" or self._asked == "fp32"
        if changes and any(layer.precision == "fp16" for layer in layers):
            model = widened(model)
        return model

    def write(self, path: Path, calib: Dataset | None, val: Dataset | None) -> Manifest:
        source, options, precision = self._source, self._options, self._precision
        if calib is None:
            self._check_data_is_not_needed(precision)
        elif precision == "fp32" and self._asked is None:
            self.notes.append("Small policies and models with state stay fp32 unless --precision is given.")
        if precision != "fp32" and not self._layers:
            self.notes.append(
                f"Nothing became {precision}: the model has no Conv, Gemm or MatMul with constant weights "
                "outside control flow."
            )
        model, accuracy, changes = self._compress(precision, calib, val)
        layers = layer_records(self._sized_layers(model), self._layers, changes, options, precision)
        if options.uint8_input:
            source = taking_frames(replace(source, model=model))
            model = source.model
        check_model(model)

        self._progress("Writing the bundle", 0, 1)
        checks = make_checks(model, source.inputs, source.preprocessing, self._spiking)
        self.notes += checks.notes
        manifest = source.manifest.model_copy(
            update={
                "producer": f"edgekit {edgekit.__version__}",
                "target": options.target,
                "layers": layers,
                "accuracy": accuracy,
                "spiking": self._spiking,
                "tolerances": checks.tolerances,
            }
        )
        if kept := sum(layer.precision == "fp32" != precision for layer in manifest.layers):
            self.notes.append(
                f"{kept} of {len(manifest.layers)} layers stay fp32; `edgekit inspect` says why."
            )
        if options.sparse24 and manifest.sparse_share < _LEAST_USEFUL_SHARE:
            self.notes.append(
                f"Only {manifest.sparse_share:.1%} of the multiply-adds are 2:4, which gains little. "
                "More may fit with more calibration data, labelled --val data or a larger budget."
            )
        write_bundle(path, manifest, serialize(model), checks.cases)
        self._progress("Writing the bundle", 1, 1)
        return manifest

    def _compress(
        self, precision: Precision, calib: Dataset | None, val: Dataset | None
    ) -> tuple[ir.Model, Accuracy | None, Sequence[Change]]:
        source, options = self._source, self._options
        keeps_precision = precision == "fp32" or all(map(why_fixed, self._layers.values()))
        if keeps_precision and not (options.sparse24 or options.spiking):
            return self._start, None, ()
        macs = {name: layer.macs for name, layer in self._layers.items()}
        if calib is not None:
            samples = divide(calib, val, sum(macs.values()))
        else:
            made_up = synthetic_samples(source)
            samples = Samples(made_up, val or made_up, made_up)
            if val is None:
                self.notes.append(
                    "Accuracy was judged on synthetic inputs; give --val to judge it on your own."
                )
        trials = Trials(source, samples.held_out, self._progress)
        is_real = calib is not None or val is not None
        judge, measure = choose_judge(
            trials, samples.fitted, options, self.notes, is_val=val is not None, is_real=is_real
        )
        # A spiking model has a threshold for each channel, which evens them out by itself.
        is_equalised = precision == "int8" and not options.spiking
        model = equalise(self._start, samples.fitted) if is_equalised else self._start
        can_prune = options.sparse24 and calib is not None
        if can_prune:
            self._progress("Ordering channels", 0, 1)
            model = permute(model, samples.fitted, options.target)
            self._progress("Ordering channels", 1, 1)
        if options.spiking:
            conversion = Conversion(
                model.clone(), samples.fitted, self._layers, options, judge, measure, self._progress
            )
            outcome, self._spiking = conversion.run(int(options.spiking))
            return outcome.model, outcome.verdict.accuracy, outcome.ladder.changes
        compressor = Compressor(model, samples.fitted, macs, measure, self._progress)
        recovery = self._recovery(model, samples.trainable) if options.recover else None
        outcome = Gate(compressor, judge, self._layers, options, precision, can_prune, recovery).choose()
        if options.recover and not outcome.is_recovered:
            self.notes.append("Recovery did not help on the held-out samples, so its weights were not kept.")
        return outcome.model, outcome.verdict.accuracy, outcome.ladder.changes

    def _recovery(self, model: ir.Model, data: Dataset) -> Recover:
        from edgekit.export.recovery import Recovery

        try:
            return Recovery(model, data, 60 * self._options.recover, self._progress)
        except ModelError as error:
            raise ModelError(f"this model cannot be trained: {error}; export it without --recover") from error

    def _check_data_is_not_needed(self, precision: Precision) -> None:
        cure = "give --calib with a folder of a few hundred typical images, or an .npy or .npz file of inputs"
        if self._options.spiking:
            raise DataError(f"--spiking needs calibration data to set its thresholds; {cure}")
        if self._options.recover:
            raise DataError(f"--recover trains on calibration data; {cure}")
        if precision == "int8":
            raise DataError(f"INT8 needs calibration data to set its ranges; {cure}")
        if self._options.sparse24 and all(layer.sparsity == "dense" for layer in self._layers.values()):
            raise DataError(f"no layer is 2:4 yet, and pruning without data ruins a model's accuracy; {cure}")

    def _sized_layers(self, model: ir.Model) -> list[Layer]:
        return sized_layers(model, {spec.name: spec.usual_shape for spec in self._source.inputs})
