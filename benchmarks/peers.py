"""ONNX Runtime and OpenVINO, each with its own quantiser and in each of its forms that can be the fastest."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

os.environ.update(CI="true", NNCF_CI="1")  # Turns off OpenVINO's and NNCF's telemetry.

import onnxruntime
import openvino

from edgekit.arrays import Array
from edgekit.runtime.onnxruntime_backend import products_saturate

Feed: TypeAlias = dict[str, Array]
Runner: TypeAlias = Callable[[Feed], Sequence[Array]]
Samples: TypeAlias = Callable[[], Iterator[Feed]]


@dataclass(frozen=True)
class Peer:
    name: str
    path: Path
    open: Callable[[Path, Feed, int], Runner]
    """Takes the path, an example input and the number of threads."""


def float_peers(source: Path) -> list[Peer]:
    return [Peer("ONNX Runtime float", source, open_onnxruntime), Peer("OpenVINO float", source, _open_exact)]


def int8_peers(source: Path, samples: Samples, is_transformer: bool, with_openvino: bool) -> list[Peer]:
    """Quantises beside `source`, unless that has been done."""
    recipes: list[tuple[str, str, Callable[[Path, Path, Samples], None]]] = [
        ("ONNX Runtime INT8", "static.onnx", _quantise_onnxruntime),
        ("OpenVINO INT8", "plain.xml", _quantise_openvino),
    ]
    if is_transformer:
        recipes += [
            ("ONNX Runtime INT8 dynamic", "dynamic.onnx", _quantise_dynamically),
            ("OpenVINO INT8 transformer", "transformer.xml", _quantise_transformer),
        ]
    peers = []
    for name, file_name, quantise in recipes:
        path = source.with_name(file_name)
        if path.suffix == ".xml" and not with_openvino:
            continue
        if not path.exists():
            quantise(source, path, samples)
        peers.append(Peer(name, path, _open_openvino if path.suffix == ".xml" else open_onnxruntime))
    return peers


def open_onnxruntime(path: Path, example: Feed, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: session.run(names, feed)


def _open_openvino(path: Path, example: Feed, threads: int, **settings: str) -> Runner:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    latency = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    # Its pinning would stay on the calling thread, which every contender shares.
    compiled = core.compile_model(model, "CPU", {**latency, "ENABLE_CPU_PINNING": False, **settings})
    request = compiled.create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def _open_exact(path: Path, example: Feed, threads: int) -> Runner:
    return _open_openvino(path, example, threads, INFERENCE_PRECISION_HINT="f32")


def _quantise_onnxruntime(source: Path, path: Path, samples: Samples) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = samples()

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    prepared = source.with_name("prepared.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        path,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        reduce_range=products_saturate(),  # 7-bit weights, which cost no speed.
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def _quantise_dynamically(source: Path, path: Path, samples: Samples) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        source, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=products_saturate()
    )


def _quantise_openvino(source: Path, path: Path, samples: Samples, **recipe: Any) -> None:
    import nncf

    feeds = list(samples())
    model = openvino.Core().read_model(source)
    quantised = nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), **recipe)
    openvino.save_model(quantised, path, compress_to_fp16=False)


def _quantise_transformer(source: Path, path: Path, samples: Samples) -> None:
    import nncf

    _quantise_openvino(source, path, samples, model_type=nncf.ModelType.TRANSFORMER)
