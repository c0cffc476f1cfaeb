"""What `edgekit.load` returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Manifest, TensorSpec
from edgekit.errors import BackendError, InputError, ModelError
from edgekit.runtime.affinity import OnCores
from edgekit.runtime.arguments import Port, check_named_axes, copy_into, wrong_count, wrong_names
from edgekit.runtime.session import Call, GpuSession, Placement, Session

if TYPE_CHECKING:
    from edgekit.data.preprocessing import ColorOrder, Picture
    from edgekit.runtime.pending import Pending


class Engine:
    """A model that is ready to run. Any thread may call it, and what it returns belongs to the caller."""

    def __init__(self, session: Session, manifest: Manifest, backend: str, reason: str, threads: int) -> None:
        self.manifest = manifest
        self.backend = backend
        self.backend_reason = reason
        self.threads = threads
        self.affinity: frozenset[int] | None = None
        self.path: Path | None = None
        self.load_seconds: float | None = None
        self._session = session
        self._is_on_gpu = hasattr(session, "submit")
        self._inputs = [Port(spec) for spec in manifest.inputs]
        self._outputs = [Port(spec) for spec in manifest.outputs]
        self._input_names = [spec.name for spec in manifest.inputs]
        self._output_names = [spec.name for spec in manifest.outputs]
        self._outputs_are_static = all(spec.is_static for spec in manifest.outputs)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.manifest.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.manifest.outputs

    def __call__(self, *inputs: Array, out: Array | Sequence[Array] | None = None) -> Any:
        """Like the source model: takes inputs in order, and returns an array or a tuple of them."""
        if len(inputs) != len(self._inputs):
            raise wrong_count("inputs", len(inputs), self.inputs)
        results = self._run(inputs, out if out is None or isinstance(out, tuple | list) else [out])
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Takes inputs by name, and returns outputs by name."""
        values = _in_order("inputs", inputs, self._input_names, self.inputs)
        buffers = None if out is None else _in_order("out= arrays", out, self._output_names, self.outputs)
        return dict(zip(self._output_names, self._run(values, buffers), strict=True))

    def submit(self, *inputs: Array, out: Array | Sequence[Array] | None = None) -> "Pending":
        """Starts `engine(...)`, and on a GPU returns before it ends. The result's `wait()` gives the outputs.

        Inputs on the host may be overwritten at once. Leave `out` alone until the wait.
        """
        from edgekit.runtime.pending import Finished, Pending

        if len(inputs) != len(self._inputs):
            raise wrong_count("inputs", len(inputs), self.inputs)
        buffers = out if out is None or isinstance(out, tuple | list) else [out]
        call = self._submit(inputs, buffers) if self._is_on_gpu else Finished(self._run(inputs, buffers))
        return Pending(call, self._session)

    def preprocess(self, picture: "Picture", *, order: "ColorOrder" = "bgr") -> Array:
        """Makes the model's input from a uint8 frame, a Pillow image or a file, by the bundle's own steps.

        `order` is that of a frame's channels. OpenCV gives "bgr".
        """
        from edgekit.data import image_input, preprocess  # A control loop needs no Pillow.

        spec, steps = image_input(self.inputs, self.manifest.preprocessing)
        return preprocess(picture, steps, order=order, dtype=spec.dtype)

    def time_layers(self, inputs: Mapping[str, Array]) -> list[tuple[Placement, float]]:
        """The seconds that each kernel takes, from a run of its own."""
        values = _in_order("inputs", inputs, self._input_names, self.inputs)
        with OnCores(self.affinity):
            return self._session.time_layers(list(map(Port.as_input, self._inputs, values)))

    def close(self) -> None:
        """Frees the backend's threads and memory. Closing twice does no harm."""
        session, self._session = self._session, _Closed()
        session.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<Engine on {self.backend}: {inputs} -> {outputs}>"

    def _run(self, inputs: Sequence[Array], out: Sequence[Any] | None) -> list[Array]:
        if self._is_on_gpu:
            return self._submit(inputs, out).wait()
        arrays = list(map(Port.as_input, self._inputs, inputs))
        try:
            if self.affinity is None:  # A small policy takes microseconds, so even an empty block counts.
                return self._session.run(arrays) if out is None else self._run_into(arrays, out)
            with OnCores(self.affinity):
                return self._session.run(arrays) if out is None else self._run_into(arrays, out)
        except (BackendError, ModelError):
            # Only after a failure, because some working models give one name to unrelated axes.
            check_named_axes(self.inputs, arrays)
            raise

    def _submit(self, inputs: Sequence[Array], out: Sequence[Any] | None) -> Call:
        if out is not None and len(out) != len(self._outputs):
            raise wrong_count("out= arrays", len(out), self.outputs)
        arrays = list(map(Port.as_gpu_input, self._inputs, inputs))
        buffers = None if out is None else list(map(Port.as_gpu_out, self._outputs, out))
        try:
            with OnCores(self.affinity):
                return cast(GpuSession, self._session).submit(arrays, buffers)
        except BackendError:
            check_named_axes(self.inputs, arrays)
            raise

    def _run_into(self, inputs: list[Array], out: Sequence[Any]) -> list[Array]:
        if len(out) != len(self._outputs):
            raise wrong_count("out= arrays", len(out), self.outputs)
        can_write_directly = self._outputs_are_static  # Otherwise only the run tells how large they must be.
        for port, buffer in zip(self._outputs, out, strict=True):
            port.check_out(buffer)
            for array in inputs:
                # A recurrent model's state is often both an input and an output.
                can_write_directly &= not np.may_share_memory(array, buffer)
        if can_write_directly:
            return self._session.run(inputs, out)
        return copy_into(out, self._session.run(inputs))


def _in_order(
    role: str, named: Mapping[str, Array], names: list[str], specs: Sequence[TensorSpec]
) -> list[Array]:
    if not hasattr(named, "keys"):
        raise InputError(f"run takes its {role} as a dict with the keys {names}; engine(...) takes arrays")
    arrays = [named[name] for name in names if name in named]
    if not len(arrays) == len(names) == len(named):
        raise wrong_names(role, named, specs)
    return arrays


class _Closed:
    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> NoReturn:
        raise BackendError("the engine is closed; load it again")

    submit = time_layers = run

    def close(self) -> None:
        pass
