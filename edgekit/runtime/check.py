"""The checks that stand between a file and the first use of its engine."""

from pathlib import Path

from edgekit.bundle import Bundle, compare_runs
from edgekit.errors import BackendError, BundleError, InputError
from edgekit.runtime.cache import Cache
from edgekit.runtime.engine import Engine


def check_graph(bundle: Bundle, cache_dir: Path | None) -> None:
    """Calls are checked against the manifest and run on the graph, so the two must agree."""
    cache, key = Cache(cache_dir), f"sound graph {bundle.digest}"
    if cache.read(key) is None:
        from edgekit.bundle.soundness import graph_problem  # Importing onnx is slow.

        if problem := graph_problem(bundle):
            raise BundleError(f"{bundle.name} is damaged ({problem}); export it again")
        cache.write(key, b"")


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
