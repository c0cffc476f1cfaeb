"""What `make gpu-check` measures. Weights are random, so that nothing is downloaded."""

import copy
import json
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import timm
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from torch.nn import functional

import edgekit
from edgekit.bundle import Bundle
from edgekit.bundle.plain import bundle_of
from edgekit.export.half import convert_to_half
from edgekit.export.sources import Request, load_source
from edgekit.graph.layers import weight_layers
from edgekit.profiling.power import survey_sensors
from edgekit.profiling.timer import time_calls
from edgekit.runtime import Engine
from edgekit.runtime.backends import import_backend
from edgekit.runtime.cuda_backend.replay import Replay
from edgekit.runtime.cuda_backend.session import CudaSession
from edgekit.torchgraph.sparse import SparseMatrix, has_sparse_cores, patches
from edgekit.training import finish, sparsify
from edgekit.training.masks import two_of_four

Row = dict[str, Any]
Call = Callable[[], object]

DEVICE = torch.device("cuda", 0)
TIMED_SECONDS, METERED_SECONDS = 0.25, 1.4
"""NVML's counter moves ten times a second, so energy needs the longer run."""

LAYERS = [
    # Inputs, outputs, kernel, batch, side. A kernel of 0 is a linear layer on batch * side tokens.
    (768, 3072, 0, 1, 197),
    (768, 3072, 0, 64, 197),
    (3072, 768, 0, 64, 197),
    (4096, 4096, 0, 1, 1),
    (8192, 8192, 0, 1, 8192),
    (1024, 256, 1, 1, 14),
    (1024, 256, 1, 64, 14),
    (256, 256, 3, 1, 14),
    (256, 256, 3, 64, 14),
    (512, 512, 3, 64, 7),
]
MODELS = {
    "resnet50": partial(timm.create_model, "resnet50", exportable=True, zero_init_last=False),
    "vit-b": partial(timm.create_model, "vit_base_patch16_224", exportable=True),
}
TRAINED = {
    "resnet50": partial(timm.create_model, "resnet50"),
    "vit-b": partial(timm.create_model, "vit_base_patch16_224"),
}
BATCHES, SIDE = (1, 64), 224

_LAYER_REPEATS = 20
_MOST_LAYER_ERROR, _MOST_MODEL_ERROR = 0.01, 0.1


def machine() -> Iterator[Row]:
    import_backend("cuda")
    yield {
        "gpu": torch.cuda.get_device_name(DEVICE),
        "sparse_cores": has_sparse_cores(DEVICE),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cusparselt": torch.backends.cusparselt.version(),
        "nvml": next(status.reason or "works" for status in survey_sensors() if status.name == "nvml"),
    }


def layers() -> Iterator[Row]:
    for inputs, outputs, kernel, batch, side in LAYERS:
        name = f"{kernel}x{kernel} on {side}x{side}" if kernel else f"linear on {side} tokens"
        yield _attempt(
            f"{inputs} to {outputs}, {name}, batch {batch}", _layer, inputs, outputs, kernel, batch, side
        )


def model(name: str) -> Iterator[Row]:
    module = MODELS[name]()
    sparsify(module, None, "fixed")
    finish(module)
    with torch.no_grad():
        for _ in range(30):  # Gives the batch norms statistics that suit the weights.
            module.to(DEVICE).train()(_pictures(8))
    bundle = _half_bundle(module.cpu().eval())
    for batch in BATCHES:
        yield _attempt(f"{name} in float16, batch {batch}", _inference, module.to(DEVICE), bundle, batch)


def training() -> Iterator[Row]:
    for name, create in TRAINED.items():
        module = create().to(DEVICE, memory_format=torch.channels_last)
        ways = {"dense": {}, "srste": {"method": "srste"}, "fst": {"method": "fst"}}
        ways |= {"fst on sparse cores": {"method": "fst", "sparse_cores": True}} if name == "vit-b" else {}
        for way, options in ways.items():
            yield _attempt(
                f"{name} in bfloat16, batch {BATCHES[-1]}, {way}", _step, copy.deepcopy(module), options
            )


SECTIONS: dict[str, Callable[[], Iterator[Row]]] = {
    "machine": machine,
    "layers": layers,
    **{name: partial(model, name) for name in MODELS},
    "training": training,
}


def _layer(inputs: int, outputs: int, kernel: int, batch: int, side: int) -> Row:
    taps = (kernel, kernel) if kernel else ()
    weight = torch.randn(outputs, *taps, inputs, device=DEVICE).half().movedim(-1, 1) / inputs**0.5
    weight, bias = weight * two_of_four(weight), torch.randn(outputs, device=DEVICE).half()
    matrix = SparseMatrix(weight.movedim(1, -1).flatten(1), bias)
    if kernel:
        x = torch.randn(batch, side, side, inputs, device=DEVICE).half().movedim(-1, 1)
        rows = partial(patches, x, taps, (1, 1), [(kernel // 2,) * 2] * 2, (1, 1))
        dense = lambda: functional.conv2d(x, weight, bias, padding=kernel // 2).movedim(1, -1)  # noqa: E731
    else:
        x = torch.randn(batch * side, inputs, device=DEVICE).half()
        rows, dense = x.detach, partial(functional.linear, x, weight, bias)
    algorithm = matrix.fastest_algorithm(rows())
    ways = {"dense": dense, "sparse": lambda: matrix.linear(rows(), algorithm)}
    error = _error(ways["sparse"](), dense(), _MOST_LAYER_ERROR)
    replays = {way: Replay(partial(_repeat, call)).seconds for way, call in ways.items()}
    eager = time_calls(
        {way: partial(_waited, call) for way, call in ways.items()}, seconds=0.05, warmup_s=0, rounds=1
    )
    figures = _measure(replays, _LAYER_REPEATS)
    return {way: figures[way] | {"eager_ms": eager[way].p50_ms} for way in ways} | {"error": error}


@torch.no_grad()
def _inference(module: nn.Module, bundle: Bundle, batch: int) -> Row:
    x = _pictures(batch).contiguous()
    expected, half = module(x), copy.deepcopy(module).half().to(memory_format=torch.channels_last)
    calls: dict[str, Call] = {
        "torch": Replay(lambda: half(x.to(torch.float16, memory_format=torch.channels_last))).seconds
    }
    facts: dict[str, Row] = {"torch": {}}
    for way, use in (("dense", "never"), ("timed", "timed"), ("sparse", "always")):
        started = time.monotonic()
        engine = Engine(CudaSession(bundle, use), bundle.manifest, "cuda", "measured", 1)
        error = _error(torch.from_numpy(engine(x)).to(DEVICE), expected, _MOST_MODEL_ERROR)
        calls[way], facts[way] = partial(engine, x), {"error": error, "load_s": time.monotonic() - started}
        if use == "timed":
            kernels = [
                step.kernel for step, _ in engine.time_layers({engine.inputs[0].name: x.cpu().numpy()})
            ]
            facts[way]["sparse_layers"] = sum("2:4" in kernel for kernel in kernels)
    return {way: figures | facts[way] for way, figures in _measure(calls).items()}


def _step(module: nn.Module, options: Mapping[str, Any]) -> Row:
    optimiser = torch.optim.SGD(module.parameters(), 1e-3, momentum=0.9)
    if options:
        sparsify(module, optimiser, **options)
    x, labels = _pictures(BATCHES[-1]), torch.arange(BATCHES[-1], device=DEVICE)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, cache_enabled=False):
            loss = functional.cross_entropy(module(x), labels)
        loss.backward()
        optimiser.step()

    replay = Replay(step)  # First, so that autograd meets the weights on the stream of the capture.
    figures = _measure({"graph": replay.seconds})["graph"]
    eager = time_calls({"eager": partial(_waited, step)}, seconds=TIMED_SECONDS, rounds=3)["eager"]
    if not all(weight.isfinite().all() for weight in module.parameters()):
        raise RuntimeError("a weight is no longer finite")
    return figures | {"eager_ms": eager.p50_ms}


def _measure(calls: Mapping[str, Call], repeats: int = 1) -> dict[str, Row]:
    figures = {}
    for way, latency in time_calls(calls, seconds=TIMED_SECONDS, warmup_s=0.05, pause_s=0).items():
        with edgekit.meter() as meter:
            end = time.monotonic() + METERED_SECONDS
            while time.monotonic() < end:
                with meter.call():
                    calls[way]()
        sensor, energy = meter.report.sensor, meter.report.results[0].energy
        mj = (
            energy.mj_per_call / repeats
            if sensor and sensor.name == "nvml" and energy and energy.mj_per_call
            else None
        )
        figures[way] = {"p50_ms": latency.p50_ms / repeats, "p90_ms": latency.p90_ms / repeats, "mj": mj}
    return figures


def _attempt(name: str, measure: Callable[..., Row], *arguments: object) -> Row:
    try:
        return {"name": name} | measure(*arguments)
    except Exception as error:  # One row's fault must not cost the others.
        traceback.print_exc()
        return {"name": name, "failure": f"{type(error).__name__}: {error}"}


def _half_bundle(module: nn.Module) -> Bundle:
    """Export's own conversion, without its gate, which would run the model on the CPU for minutes."""
    graph = load_source(Request(module, example=[_pictures(1).contiguous().cpu().numpy()])).model
    convert_to_half(graph.graph, {layer.node for layer in weight_layers(graph.graph)})
    passes.RemoveUnusedNodesPass()(graph)
    return bundle_of(ir.to_proto(graph))


def _pictures(count: int) -> Tensor:
    return torch.randn(count, SIDE, SIDE, 3, device=DEVICE).movedim(-1, 1)


def _error(found: Tensor, expected: Tensor, most: float) -> float:
    error = float((found.float() - expected).norm() / expected.float().norm())
    if not error <= most:
        raise RuntimeError(f"the result is off by {error:.3g}")
    return error


def _repeat(call: Call) -> None:
    for _ in range(_LAYER_REPEATS):
        call()


def _waited(call: Call) -> None:
    call()
    torch.cuda.synchronize()


def _brief(row: Mapping[str, Any]) -> str:
    if "p50_ms" in row:
        return f"{row['p50_ms']:.3g} ms"
    return ", ".join(
        f"{key} {_brief(value)}" for key, value in row.items() if isinstance(value, dict)
    ) or str(row)


def main(arguments: Sequence[str]) -> int:
    name, path = arguments
    torch.manual_seed(0)
    failures = 0
    for row in SECTIONS[name]():
        failures += "failure" in row
        print(f"  {row.get('name', name)}: {row.get('failure') or _brief(row)}")
        with Path(path).open("a") as file:
            print(json.dumps(row), file=file)
    return int(failures > 0)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except edgekit.EdgekitError as error:
        sys.exit(f"error: {error}")
