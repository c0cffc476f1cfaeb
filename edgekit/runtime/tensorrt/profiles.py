"""The range of input shapes that a plan is built for. TensorRT needs every axis bounded."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from edgekit.arrays import Shape
from edgekit.bundle import Axis, Manifest, TensorSpec
from edgekit.errors import BackendError

DEFAULT_BATCH = 8

Sizes: TypeAlias = tuple[int, int, int]
"""Least, usual and greatest."""


def free_axes(spec: TensorSpec) -> Iterator[tuple[int, str, Axis]]:
    """Each with its position and the name that users give it."""
    for position, axis in enumerate(spec.shape or ()):
        if isinstance(axis, Axis):
            yield position, axis.name if axis.is_named else f"{spec.name}.{position}", axis


def axis_ranges(manifest: Manifest, asked: Mapping[str, int | Sizes]) -> dict[str, Sizes]:
    """For every dynamic axis of the inputs."""
    axes: dict[str, tuple[int, Axis]] = {}
    for spec in manifest.inputs:
        if spec.shape is None:
            raise BackendError(f"input '{spec.name}' states no shape; export the model with one")
        for position, name, axis in free_axes(spec):
            axes.setdefault(name, (position, axis))
    if unknown := [name for name in asked if name not in axes]:
        raise BackendError(f"the model has no dynamic axis '{unknown[0]}'; it has {list(axes) or 'none'}")

    # A plain ONNX model has no checks, and its "usual" sizes are only placeholders.
    is_sized = bool(manifest.tolerances or manifest.producer)
    ranges = {}
    for name, (position, axis) in axes.items():
        sizes = _range(name, axis, asked.get(name), is_batch=position == 0, is_sized=is_sized)
        if manifest.tolerances and not sizes[0] <= axis.usual <= sizes[2]:
            raise BackendError(
                f"the range of axis '{name}' must include {axis.usual}, the size of the bundle's checks"
            )
        ranges[name] = sizes
    return ranges


def _range(name: str, axis: Axis, asked: int | Sizes | None, *, is_batch: bool, is_sized: bool) -> Sizes:
    if asked is not None and not isinstance(asked, int):
        return asked[0], asked[1], asked[2]
    if is_batch or axis.greatest is not None:
        greatest = asked or axis.greatest or max(axis.usual, DEFAULT_BATCH)
        return min(axis.least, greatest), min(axis.usual, greatest), greatest
    # A picture one pixel wide would not survive the model's strides, so such an axis starts at a known size.
    usual = axis.usual if is_sized else asked
    if usual is None:
        raise BackendError(
            f"TensorRT needs the sizes of the dynamic axis '{name}'; "
            f"run edgekit build with --axis {name}=LEAST:USUAL:GREATEST"
        )
    greatest = asked or usual
    return min(usual, greatest), min(usual, greatest), greatest


def shape_range(spec: TensorSpec, ranges: Mapping[str, Sizes]) -> tuple[Shape, Shape, Shape]:
    least, usual, greatest = (list(spec.usual_shape) for _ in range(3))
    for position, name, _ in free_axes(spec):
        least[position], usual[position], greatest[position] = ranges[name]
    return tuple(least), tuple(usual), tuple(greatest)


def why_outside(spec: TensorSpec, shape: Shape, ranges: Mapping[str, Sizes]) -> str | None:
    for position, name, _ in free_axes(spec):
        (least, usual, greatest), size = ranges[name], shape[position]
        if not least <= size <= greatest:
            wider = f"{min(least, size)}:{usual}:{max(greatest, size)}"
            return (
                f"axis '{name}' of input '{spec.name}' is {size}, and the engine was built for {least} to "
                f"{greatest}; run edgekit build with --axis {name}={wider}"
            )
    return None


def at_usual_sizes(manifest: Manifest, asked: Mapping[str, int | Sizes]) -> list[TensorSpec]:
    """The inputs, fixed at the shapes that the plan is tuned for."""
    ranges = axis_ranges(manifest, asked)
    return [spec.model_copy(update={"shape": shape_range(spec, ranges)[1]}) for spec in manifest.inputs]
