"""Random graphs on the `cpu` backend, between guard pages, against unoptimised ONNX Runtime.

    python -m benchmarks.reliability.graphs

The cases take turns with the instruction sets that this CPU has, and with NEON in QEMU if that is installed,
where there are no guard pages. In half of them layers run on bands of rows, as otherwise only those with
large tensors do. Each graph must also survive export's simplifier.
"""

from collections.abc import Iterable
from contextlib import closing
from unittest import mock

import numpy as np

from benchmarks.reliability.campaign import main
from benchmarks.reliability.emulation import EmulatedProgram, emulated_instruction_sets
from benchmarks.reliability.guards import guarded_compiles
from benchmarks.reliability.random_graph import RandomGraph
from edgekit.bundle.plain import bundle_of
from edgekit.graph.io import read_model, serialize
from edgekit.graph.simplify import simplify
from edgekit.kernels.isa import InstructionSet, host_instruction_sets
from edgekit.runtime.cache import Cache
from edgekit.runtime.cpu import chains
from edgekit.runtime.cpu.session import CpuSession
from tests.support.graphs import run_unoptimised

STEPS = 9


def case(seed: int) -> str:
    graph, sets = RandomGraph(seed, STEPS), [*host_instruction_sets(), *emulated_instruction_sets()]
    if not graph.expected:
        return "empty"
    isa = sets[seed % len(sets)]
    run = _run_natively if isa in host_instruction_sets() else _run_emulated
    thin_bands = dict.fromkeys(("LEAST_CHAIN_BYTES", "LEAST_LAYER_BYTES", "BAND_BYTES"), 1)
    limits = (thin_bands if graph.chance(0.5) else {}) | {"LEAST_BAND_ROWS": graph.pick(1, 2, 5)}
    with mock.patch.multiple(chains, **limits):
        results, has_kernels = run(graph, isa)
    _compare(graph, results, isa.name)
    simplified = serialize(simplify(read_model(graph.finished().SerializeToString())))
    _compare(graph, run_unoptimised(simplified, graph.feed).values(), "simplified")
    return f"agreed, with {isa.name} kernels" if has_kernels else "agreed, with no kernel"


def _run_natively(graph: RandomGraph, isa: InstructionSet) -> tuple[list[np.ndarray], bool]:
    with guarded_compiles():
        session = CpuSession(bundle_of(graph.finished()), isa, 1, Cache(None))
    inputs = list(graph.feed.values())
    with closing(session):
        # Another run comes first, so that what it leaves in the arena matters.
        steps = [placement for placement, _ in session.time_layers([-array for array in inputs])]
        return session.run(inputs), any(step.native for step in steps)


def _run_emulated(graph: RandomGraph, isa: InstructionSet) -> tuple[list[np.ndarray], bool]:
    inputs = list(graph.feed.values())
    program = EmulatedProgram(graph.finished().SerializeToString(), [array.shape for array in inputs], isa)
    program.run([-array for array in inputs])
    return program.run(inputs), program.has_kernels


def _compare(graph: RandomGraph, results: Iterable[np.ndarray], label: str) -> None:
    for result, (name, expected) in zip(results, graph.expected.items(), strict=True):
        assert result.shape == expected.shape, f"{label} {name}"
        slack = 1e-4 * (1 + np.abs(expected).max()) if name in graph.rough else 0
        np.testing.assert_allclose(result, expected, rtol=0, atol=slack, err_msg=f"{label} {name}")


if __name__ == "__main__":
    main(case, __doc__, cases=2000)
