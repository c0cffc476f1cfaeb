"""A bundle on the GPU: one CUDA graph for each set of input shapes."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.arrays import Array, Shape
from edgekit.bundle import Bundle
from edgekit.errors import BackendError, InputError, ModelError
from edgekit.graph.io import read_model
from edgekit.graph.nodes import name_of, operand
from edgekit.runtime.arguments import wrong_out_shape
from edgekit.runtime.cuda.arrays import DeviceArray
from edgekit.runtime.cuda.gpu import MEMORY_CURE
from edgekit.runtime.cuda_backend.layers import SparseUse, WeightLayer
from edgekit.runtime.cuda_backend.replay import Replay
from edgekit.runtime.cuda_backend.substitutes import substitutes
from edgekit.runtime.pending import Finished
from edgekit.runtime.session import Placement
from edgekit.torchgraph import GraphModule
from edgekit.torchgraph.module import Substitute
from edgekit.torchgraph.operator import torch_type

DEVICE = torch.device("cuda", 0)

_MOST_PLANS = 8
_OPSETS = (18, 19, 20)
"""Older operators keep some of their inputs in attributes."""

_lock = threading.RLock()
"""One for all sessions, since a process may capture only one graph at a time."""


class CudaSession:
    def __init__(self, bundle: Bundle, sparse: SparseUse = "timed") -> None:
        with _on_gpu():
            model = _readable(read_model(bundle.model_bytes()))
            build = partial(_Plan, model, substitutes(model, DEVICE, sparse))
            self._plan = lru_cache(_MOST_PLANS)(build)
            if all(spec.is_static for spec in bundle.manifest.inputs):
                self._plan(tuple(spec.usual_shape for spec in bundle.manifest.inputs))

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        return self.submit(inputs, out).wait()

    def submit(self, inputs: Sequence[Any], out: Sequence[Any] | None = None) -> Finished:
        """It ends before it returns."""
        with _on_gpu():
            if any(isinstance(array, DeviceArray) for array in (*inputs, *(out or ()))):
                torch.cuda.synchronize()  # Whatever stream their owners use.
            replay = self._loaded(inputs).replay
            replay.launch()
            if out is None:
                return Finished([result.to("cpu", copy=True).numpy() for result in replay.result])
            for position, (buffer, result) in enumerate(zip(out, replay.result, strict=True)):
                if buffer.shape != result.shape:
                    raise wrong_out_shape(position, buffer.shape, result.shape)
            for buffer, result in zip(out, replay.result, strict=True):
                _as_tensor(buffer).copy_(result)
            torch.cuda.current_stream().synchronize()
            return Finished([buffer.owner if isinstance(buffer, DeviceArray) else buffer for buffer in out])

    def time_layers(self, inputs: Sequence[Array]) -> list[tuple[Placement, float]]:
        with _on_gpu():
            return [(placement, replay.seconds()) for placement, replay in self._loaded(inputs).steps]

    def close(self) -> None:
        with _lock:
            self._plan.cache_clear()

    def _loaded(self, inputs: Sequence[Any]) -> "_Plan":
        plan = self._plan(tuple(array.shape for array in inputs))
        for fixed, array in zip(plan.inputs.values(), inputs, strict=True):
            fixed.copy_(_as_tensor(array))
        return plan


class _Plan:
    def __init__(
        self, model: ir.Model, replaced: Mapping[ir.Node, Substitute], shapes: Sequence[Shape]
    ) -> None:
        self._replaced = replaced
        self.inputs = {
            name_of(value): torch.zeros(shape, dtype=torch_type(value.dtype or 0), device=DEVICE)
            for value, shape in zip(model.graph.inputs, shapes, strict=True)
        }
        self._module = GraphModule.for_shapes(model, self.inputs, replaced)
        types = {name_of(value): torch_type(value.dtype or 0) for value in model.graph.outputs}
        self.replay = Replay(partial(_outputs, self._module, self.inputs, types))

    @cached_property
    def steps(self) -> list[tuple[Placement, Replay[dict[str, Tensor]]]]:
        """Each node as a graph of its own, for timing."""
        known, steps = self._module.starting_values(self.inputs), []
        for node in self._module.nodes:
            substitute, kernel = self._replaced.get(node), f"torch {node.op_type}"
            if isinstance(substitute, WeightLayer):
                kernel = substitute.kernel(known[name_of(operand(node, 0))])
            replay = Replay(partial(self._module.run_node, node, known))
            replay.launch()
            known |= replay.result
            steps.append((Placement((name_of(node),), kernel, native=True), replay))
        return steps


def _outputs(
    module: GraphModule, inputs: Mapping[str, Tensor], types: Mapping[str, torch.dtype]
) -> list[Tensor]:
    return [tensor.to(types[name]).contiguous() for name, tensor in module(inputs).items()]


def _readable(model: ir.Model) -> ir.Model:
    if model.opset_imports.get("") in _OPSETS and not model.functions:
        return model
    from edgekit.graph.simplify import simplify  # It imports onnxscript, which no bundle needs.

    return simplify(model)


def _as_tensor(array: Any) -> Tensor:
    """torch has no read-only tensors."""
    if not isinstance(array, DeviceArray):
        return torch.from_numpy(np.require(array, requirements="W"))
    interface = {
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (array.address, False),
        "version": 2,
    }
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=DEVICE)
    if array.nbytes and tensor.data_ptr() != array.address:
        raise InputError("an array belongs to another GPU; allocate it on device 0")
    return tensor


@contextmanager
def _on_gpu() -> Iterator[None]:
    """Apart from the caller's own modes of torch, and with edgekit's errors."""
    try:
        with (
            _lock,
            torch.cuda.device(DEVICE),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(DEVICE.type, enabled=False),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise BackendError(f"the GPU is out of memory; {MEMORY_CURE}") from error
    except (ModelError, RuntimeError, IndexError) as error:
        raise BackendError(f"torch cannot run the graph: {error}; use another backend") from error
