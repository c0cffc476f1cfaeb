"""Which output of a recurrent model feeds which input."""

import re
from collections.abc import Mapping, Sequence

from edgekit.bundle import TensorSpec
from edgekit.errors import ModelError

# The input's name and the output's, round a stem that they share.
_NAMINGS = (
    *(("(.+)", output) for output in (r"\1N", r"\1_out", r"\1_next", r"\1_new", r"next_\1", r"new_\1")),
    ("(.+)_in", r"\1_out"),
    ("in_(.+)", r"out_\1"),
    ("([hc])(_?)0", r"\1\2n"),
)


def state_by_name(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], given: Mapping[str, str] | None
) -> dict[str, str]:
    """For each input that is state, the output that feeds it: as given, or else by their names."""
    by_name = {spec.name: spec for spec in outputs}

    def can_feed(output: str, spec: TensorSpec) -> bool:
        return output in by_name and _could_match(by_name[output], spec)

    if given is not None:
        for name, output in given.items():
            if not any(spec.name == name and can_feed(output, spec) for spec in inputs):
                raise ModelError(
                    f"--state {name}={output} must name an input and an output of one type and shape; the "
                    f"model takes {', '.join(map(str, inputs))} and gives {', '.join(map(str, outputs))}"
                )
        return dict(given)
    named = {
        spec.name: found.expand(output)
        for spec in inputs
        for pattern, output in _NAMINGS
        if (found := re.fullmatch(pattern, spec.name)) and can_feed(found.expand(output), spec)
    }
    # "image" to "image_out" alone is a filter, and not a memory.
    return named if len(named) < len(inputs) else {}


def _could_match(first: TensorSpec, second: TensorSpec) -> bool:
    ours, theirs = first.fixed_sizes or (), second.fixed_sizes or ()
    same_sizes = all(a is None or b is None or a == b for a, b in zip(ours, theirs, strict=False))
    return first.dtype == second.dtype and len(ours) == len(theirs) and same_sizes
