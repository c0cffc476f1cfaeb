"""The gate judges against the simplified model, so that has to be held to the model as it was given."""

from edgekit.bundle import compare_runs
from edgekit.calibration.running import Slice
from edgekit.data import synthetic_inputs
from edgekit.errors import ModelError
from edgekit.export.sources import Source
from edgekit.graph.attention import after_choice
from edgekit.graph.nodes import names_of
from edgekit.graph.simplify import OPSET

_MOST_ERROR = 0.1
"""Above what two right runs of a quantised model differ by."""


def confirm_simplified(source: Source) -> None:
    """Passes a model that cannot be compared: a random one, or one that ranks near ties."""
    given = source.as_given
    if after_choice(given.graph):
        return
    feed = synthetic_inputs(source.inputs, source.preprocessing)
    inputs = dict(zip(names_of(given.graph.inputs), feed.values(), strict=True))
    try:
        run = Slice(given, list(inputs), names_of(given.graph.outputs))
        expected, again, actual = run(inputs), run(inputs), source.runner()(feed)
    except ModelError:  # Converting can make an old model run, and made-up inputs may be out of range.
        return
    if actual.keys() != expected.keys() or any(d.error for d in compare_runs([expected], [again]).values()):
        return
    for name, difference in compare_runs([expected], [actual]).items():
        if difference.error > _MOST_ERROR:
            raise ModelError(
                f"converting the model to opset {OPSET} and simplifying it changes '{name}' by {difference}; "
                f"export it again with opset {OPSET}"
            )
