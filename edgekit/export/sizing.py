"""Running the source once, to learn the usual size of each free axis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgekit.arrays import Array, Shape
from edgekit.bundle import Axis, TensorSpec
from edgekit.calibration.running import Slice, Values
from edgekit.data import Dataset, synthetic_inputs
from edgekit.errors import ModelError
from edgekit.export.examples import Example, example_by_name
from edgekit.export.sources import Source

_LIKELY_SIZES = (64, 224, 256, 512, 640, 1024)
_MOST_GUESSED_AXES = 2


def sized(source: Source, data: Dataset | None, example: Example | None) -> tuple[Source, list[str]]:
    """Also returns a note, if a size had to be guessed."""
    run = source.runner()
    if data is not None:
        return _as_run(source, data[0].inputs, run), []
    if example is not None:
        return _as_run(source, example_by_name(source.inputs, example), run), []
    steps = source.preprocessing
    if steps is not None and source.inputs[0].allows(steps.shape):
        inputs = [_with_usual_shape(source.inputs[0], steps.shape), *source.inputs[1:]]
        return _as_run(source, synthetic_inputs(inputs, steps), run), []

    failures = []
    for size, inputs in _guesses(source.inputs):
        try:
            found = _as_run(source, synthetic_inputs(inputs, steps), run)
        except ModelError as error:
            failures.append(error)
        else:
            note = f"Free axes were given a usual size of {size}; --shape or --calib says what yours is."
            return found, [note] if size > 1 else []
    raise failures[-1]


def _guesses(inputs: Sequence[TensorSpec]) -> Iterator[tuple[int, list[TensorSpec]]]:
    """Lengths and picture sizes come last in a shape. Other free axes are taken for batches of one."""

    def guessed(spec: TensorSpec, size: int) -> TensorSpec:
        sizes, shape = spec.fixed_sizes or (), list(spec.usual_shape)
        is_nhwc = len(sizes) == 4 and sizes[3] in (1, 3)
        for axis in range(len(sizes) - 1 - is_nhwc, 0, -1)[:_MOST_GUESSED_AXES]:
            if sizes[axis] is not None:
                break
            shape[axis] = size
        return _with_usual_shape(spec, tuple(shape))

    for size in _LIKELY_SIZES:
        specs = [guessed(spec, size) for spec in inputs]
        if [spec.usual_shape for spec in specs] != [spec.usual_shape for spec in inputs]:
            yield size, specs
    yield 1, list(inputs)


def _as_run(source: Source, feed: Values, run: Slice) -> Source:
    results = run(feed)
    return replace(
        source,
        inputs=tuple(_like(spec, feed[spec.name]) for spec in source.inputs),
        outputs=tuple(_with_usual_shape(spec, results[spec.name].shape) for spec in source.outputs),
    )


def _like(spec: TensorSpec, array: Array) -> TensorSpec:
    is_setting = array.ndim == 0 and array.dtype.kind in "iu"
    usual = {"usual_value": int(array)} if is_setting else {}
    return _with_usual_shape(spec, array.shape).model_copy(update=usual)


def _with_usual_shape(spec: TensorSpec, shape: Shape) -> TensorSpec:
    axes = [Axis()] * len(shape) if spec.shape is None else spec.shape
    sizes = [
        axis if isinstance(axis, int) else Axis(name=axis.name, least=min(size, 1), usual=size)
        for axis, size in zip(axes, shape, strict=True)
    ]
    return spec.model_copy(update={"shape": tuple(sizes)})
