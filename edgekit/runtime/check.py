"""The check that stands between a newly built engine and its first use."""

from edgekit.bundle import Bundle, compare_runs
from edgekit.errors import BackendError, BundleError, InputError
from edgekit.runtime.engine import Engine


def check_engine(engine: Engine, bundle: Bundle) -> None:
    """Runs the bundle's check inputs, and raises with the figures if an output is out of tolerance."""
    cases = bundle.checks()
    if not cases:
        return
    try:
        actual = [engine.run(case.inputs) for case in cases]
    except InputError as error:
        raise BundleError(f"{bundle.name} is damaged (its check {error}); export it again") from error
    tolerances = bundle.manifest.tolerances
    failures = [
        f"output '{name}' is off by {difference}, where {tolerances[name]:.3g} is allowed"
        for name, difference in compare_runs([case.outputs for case in cases], actual).items()
        if not difference.error <= tolerances[name]
    ]
    if failures:
        raise BackendError(
            f"its engine gives wrong results on the bundle's check inputs: {'; '.join(failures)}. "
            "Use another backend, and report this with the bundle"
        )
