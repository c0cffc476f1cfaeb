"""The first cases of each long run in benchmarks/reliability."""

import pytest

from benchmarks.reliability import bundles, conformance, graphs, lowering, soak
from tests.runtime.cpu.networks import needs_kernels
from tests.support.bundles import FORMAT_1

pytestmark = needs_kernels


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_agrees_with_onnxruntime(seed):
    graphs.case(seed)


def test_a_spoilt_graph_runs_inside_its_buffers_or_is_refused():
    assert set(map(lowering.case, range(60))) == {"ran", "refused"}


def test_a_spoilt_bundle_runs_or_is_refused():
    assert {"damaged file: refused", "edited member: refused", "edited member: ran"} <= set(
        map(bundles.case, range(90))
    )


@pytest.mark.parametrize(
    ("fuzzer", "seed"),
    [(bundles, seed) for seed in (101, 638, 1082, 1901, 3613, 3638, 4382)]
    + [(lowering, seed) for seed in (1147, 1252, 1556, 2286, 2869, 3018, 3089, 3480)],
)
def test_a_case_that_once_failed_does_not(fuzzer, seed):
    fuzzer.case(seed)


def test_onnx_node_cases_pass():
    chosen = conformance.node_cases()[::40]
    found = [outcome for case in chosen for outcome in conformance.outcomes(case)]
    assert ("kernels", "passed") in found
    assert not [outcome for outcome in found if outcome[1].startswith("FAILED")]


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
@pytest.mark.parametrize(("kind", "count"), [(soak.calls, 4000), (soak.cycles, 20)])
def test_calls_and_loads_give_nothing_wrong_and_keep_no_thread_or_file(kind, count, backend):
    found = kind(FORMAT_1, backend, 2, count)
    assert max(found["wrong"], found["threads"], found["files"]) <= 0
