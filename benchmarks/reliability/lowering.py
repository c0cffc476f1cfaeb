"""Fuzzes the way from a graph to machine code, with random graphs that have one to three wrong edits.

    python -m benchmarks.reliability.lowering

Each must be refused with an `EdgekitError`, or else run inside its buffers.
"""

import warnings

import numpy as np

from benchmarks.reliability.campaign import main
from benchmarks.reliability.guards import guarded_compiles
from benchmarks.reliability.mutations import mutate_graph, pick
from benchmarks.reliability.random_graph import RandomGraph
from edgekit import EdgekitError
from edgekit.bundle.plain import bundle_of
from edgekit.data import synthetic_inputs
from edgekit.runtime import open_engine

_STEPS = 3


def case(seed: int) -> str:
    model, random = mutant(seed), np.random.default_rng(seed)
    try:
        with warnings.catch_warnings(), guarded_compiles():
            warnings.simplefilter("error")  # One clear error, and nothing beside it.
            with open_engine(
                bundle_of(model), "cpu" if random.random() < 0.9 else "onnxruntime", 1
            ) as engine:
                engine.run(synthetic_inputs(engine.inputs))
    except EdgekitError:
        return "refused"
    return "ran"


def mutant(seed: int):
    graph, random = RandomGraph(seed, _STEPS), np.random.default_rng(seed)
    model = graph.model(dict.fromkeys(graph.expected or graph.values))
    with np.errstate(all="ignore"):
        for _ in range(pick(random, (1, 1, 1, 2, 3))):
            mutate_graph(model, random)
    return model


if __name__ == "__main__":
    main(case, __doc__, cases=10_000)
