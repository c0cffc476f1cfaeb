"""Settling a model's preprocessing from what the model states and what the user gives. Nothing is guessed."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.bundle.record import first_problem
from edgekit.errors import DataError

_OPTIONS = {"height": "--size", "fit": "--fit", "color": "--color", "scale": "--scale"}
"""The fields that have no default, and the options that give them."""


def resolve_preprocessing(
    given: Preprocessing | Mapping[str, Any] | None,
    stated: Preprocessing | None,
    inputs: Sequence[TensorSpec],
) -> Preprocessing | None:
    """Fields that are `given` replace those `stated`. The input's shape supplies the size and the layout."""
    if not given:
        return stated
    if isinstance(given, Preprocessing):
        return image_input(inputs, given)[1]
    fields = (stated.model_dump() if stated else _fixed_geometry(_only(inputs))) | dict(given)
    if missing := [option for field, option in _OPTIONS.items() if field not in fields]:
        raise DataError(f"the preprocessing is incomplete; also give {', '.join(missing)}")
    try:
        return image_input(inputs, Preprocessing.model_validate(fields))[1]
    except ValidationError as error:
        raise DataError(f"the preprocessing is wrong: {first_problem(error)}") from error


def image_input(
    inputs: Sequence[TensorSpec], steps: Preprocessing | None
) -> tuple[TensorSpec, Preprocessing]:
    """The input that pictures feed and the steps that lead to it, or an error that says what is missing."""
    spec = _only(inputs)
    if steps is None:
        raise DataError(
            "the model does not say how to preprocess pictures, and a guess would spoil accuracy; export it "
            "with --fit, --color and --scale (and any --mean and --std), or give preprocessed arrays"
        )
    if not spec.allows((batch_size(spec), *steps.shape[1:])):
        raise DataError(
            f"preprocessing gives the shape {list(steps.shape)} and the model takes {spec}; "
            "correct the size, colour or layout"
        )
    return spec, steps


def batch_size(spec: TensorSpec) -> int:
    """The fewest samples that one call takes."""
    first = spec.shape[0] if spec.shape else 1
    return max(first if isinstance(first, int) else first.least, 1)


def picture_axes(shape: Sequence[int | None]) -> tuple[Literal["nchw", "nhwc"], int, int, int] | None:
    """The layout, and the axes of channels, height and width, if the shape can hold a batch of pictures."""
    if len(shape) == 4 and shape[1] in (1, 3):
        return "nchw", 1, 2, 3
    if len(shape) == 4 and shape[3] in (1, 3):
        return "nhwc", 3, 1, 2
    return None


def _only(inputs: Sequence[TensorSpec]) -> TensorSpec:
    if len(inputs) != 1:
        raise DataError(
            f"pictures can only feed a model with one input, and this one has {len(inputs)}; "
            "give an .npz file with an array for each input"
        )
    return inputs[0]


def _fixed_geometry(spec: TensorSpec) -> dict[str, Any]:
    sizes = spec.fixed_sizes or ()
    axes = picture_axes(sizes)
    if axes is None:
        return {}
    layout, _, height, width = axes
    is_fixed = sizes[height] and sizes[width]
    return {"layout": layout} | ({"height": sizes[height], "width": sizes[width]} if is_fixed else {})
