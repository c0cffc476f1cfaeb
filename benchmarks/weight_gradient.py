"""The time of FST's weight gradient against the dense one, on one CPU thread, with the shift."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.machine import describe
from benchmarks.sparse_training import BLOCKS, WIDTH
from edgekit.models.classifier.resnet import SmallResNet
from edgekit.profiling.timer import time_calls
from edgekit.training import sparsify
from edgekit.training.sparse import Method
from edgekit.training.sparse.products import Geometry, weight_gradient

LAYERS = [
    (32, 32, 3, 64),
    (64, 16, 3, 64),
    (128, 8, 3, 64),
    (256, 4, 3, 64),
    (64, 56, 3, 8),
    (256, 14, 3, 16),
    (512, 14, 1, 16),
]
"""Channels, side, kernel and batch."""


def main() -> None:
    torch.set_num_threads(1)
    print(f"{describe()}\n| Layer | float32, dense | FST | bfloat16, dense | FST |\n|---|---|---|---|---|")
    for channels, side, kernel, batch in LAYERS:
        cells = [f"{channels} channels, {kernel}x{kernel} on {side}x{side}, batch {batch}"]
        for dtype in (torch.float32, torch.bfloat16):
            x, gradient = torch.randn(2, batch, side, side, channels).to(dtype).movedim(-1, 2)
            weight = torch.randn(channels, kernel, kernel, channels).to(dtype).movedim(-1, 1)
            geometry = Geometry((1, 1), (kernel // 2,) * 2, (1, 1))
            settings = (*vars(geometry).values(), False, (0, 0), 1, (False, True, False))
            calls = {
                "dense": partial(torch.ops.aten.convolution_backward, gradient, x, weight, None, *settings),
                "fst": partial(weight_gradient, x, weight, gradient, geometry, 1.0),
            }
            dense, fst = (each.p50_ms for each in time_calls(calls, seconds=0.3, pause_s=0).values())
            cells += [f"{dense:.1f} ms", f"{fst:.1f} ms ({fst / dense:.2f})"]
        print("|", " | ".join(cells), "|")
    steps = {method: _training_step(method) for method in ("dense", "srste", "fst")}
    for method, latency in time_calls(steps, seconds=1.5, warmup_s=0.3, pause_s=0).items():
        print(f"A whole step of benchmarks.sparse_training's network, {method}: {latency.p50_ms:.1f} ms")


def _training_step(method: Method) -> Callable[[], None]:
    model = SmallResNet(10, BLOCKS, WIDTH).to(memory_format=torch.channels_last)
    optimiser, x = torch.optim.SGD(model.parameters(), 0.01, 0.9), torch.randn(64, 32, 32, 3).movedim(-1, 1)
    sparsify(model, optimiser, method, keep_dense=["linear"])

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cpu"):
            loss = torch.nn.functional.cross_entropy(model(x), torch.arange(64) % 10)
        loss.backward()
        optimiser.step()

    return step


if __name__ == "__main__":
    main()
