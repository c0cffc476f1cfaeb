"""The node cases of the ONNX backend test suite, through edgekit's kernels and rewrites.

    python -m benchmarks.reliability.conformance

The suite gives weights as inputs, and an operator that no layer precedes is left to ONNX Runtime. So each
case is also tried with constant weights, and behind a Conv or a MatMul that changes nothing. A form counts
only if one of the case's own nodes reached our code. Tolerances are the suite's.
"""

import functools
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase

from edgekit import EdgekitError
from edgekit.bundle.plain import bundle_of
from edgekit.graph.io import read_model
from edgekit.graph.simplify import simplify
from edgekit.kernels.isa import host_instruction_sets
from edgekit.runtime import open_engine
from edgekit.runtime.cpu.rules import _RULES
from edgekit.runtime.cpu.stages import stage_model
from edgekit.runtime.onnxruntime_rewrite import rewrite_bytes
from tests.support.graphs import run_unoptimised

_FRONT = "front"
_NEAR_MISS = 2e-6
"""The suite allows 1e-7 near zero, which is less than an approximate erf or tanh gives."""
Feed = dict[str, np.ndarray]


@functools.cache
def node_cases() -> list[TestCase]:
    """Those of plain tensors, whose outputs are not random."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [case for case in cases if _is_plain(case) and "bernoulli" not in case.name]


def _is_plain(case: TestCase) -> bool:
    inputs, outputs = case.data_sets[0]
    arrays = [_as_array(value) for value in (*inputs, *outputs)]
    return bool(inputs) and all(array is not None and array.dtype.kind in "biuf" for array in arrays)


def _as_array(value: object) -> np.ndarray | None:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def outcomes(case: TestCase) -> Iterator[tuple[str, str]]:
    """For each form and each part of edgekit that it reaches, the part and the outcome."""
    expected = list(map(_as_array, case.data_sets[0][1]))

    def problem(results: Sequence[np.ndarray], atol: float = case.atol) -> str:
        try:
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, case.rtol, atol, strict=True)
        except AssertionError as error:
            return " ".join(str(error).split())[:300]
        return ""

    def library_alone(model: onnx.ModelProto, feed: Feed) -> str:
        try:
            return "FAILED" if problem(list(run_unoptimised(model, feed).values())) else "passed"
        except Exception:  # Its errors have no narrower base class.
            return "refused"

    for number, (model, feed) in enumerate(_forms(case)):
        parts = {"kernels": _on_kernels, "INT8 rewrite": _rewritten}
        for part, run in (parts if number else parts | {"simplify": _simplified}).items():
            try:
                results = run(model, feed)
                verdict, detail = "FAILED", None if results is None else problem(results)
            except EdgekitError as error:
                verdict, detail = "refused", str(error)
            if detail and library_alone(model, feed) in (verdict, "FAILED"):
                yield part, f"{verdict.lower()} in ONNX Runtime alone too"
            elif detail and verdict == "FAILED" and not problem(results, _NEAR_MISS):
                yield part, f"missed by under {_NEAR_MISS}: {detail}"
            elif detail is not None:
                yield part, f"{verdict}: {detail}" if detail else "passed"


def _forms(case: TestCase) -> Iterator[tuple[onnx.ModelProto, Feed]]:
    names = [value.name for value in case.model.graph.input]
    arrays = dict(zip(names, map(_as_array, case.data_sets[0][0]), strict=True))
    alike = [name for name in names if arrays[name].dtype == arrays[names[0]].dtype and arrays[name].ndim > 1]
    for fed in dict.fromkeys([(names[0],), tuple(alike or names[:1])]):
        for front in (None, _identity_conv, _identity_matmul):
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            graph = model.graph
            graph.initializer.extend(numpy_helper.from_array(arrays[n], n) for n in names if n not in fed)
            kept = [value for value in graph.input if value.name in fed]
            del graph.input[:]
            graph.input.extend(kept)
            if front is None or all(
                _put_in_front(graph, value, arrays[value.name], front) for value in graph.input
            ):
                yield model, {value.name: arrays[name] for value, name in zip(graph.input, fed, strict=True)}


def _put_in_front(graph: onnx.GraphProto, value: onnx.ValueInfoProto, array: np.ndarray, front) -> bool:
    found = front(array) if array.dtype == np.float32 and array.size else None
    if found:
        operator, weights, attributes = found
        given, weight = f"{value.name} given", f"{value.name} weight"
        graph.initializer.append(numpy_helper.from_array(np.float32(weights), weight))
        node = helper.make_node(operator, [given, weight], [value.name], f"{_FRONT} {given}", **attributes)
        graph.node.insert(0, node)
        value.name = given
    return bool(found)


def _identity_conv(array: np.ndarray):
    if array.ndim not in (3, 4):
        return None
    return "Conv", np.ones((array.shape[1], *[1] * (array.ndim - 1))), {"group": array.shape[1]}


def _identity_matmul(array: np.ndarray):
    return ("MatMul", np.eye(array.shape[-1]), {}) if array.ndim > 1 and np.isfinite(array).all() else None


def _on_kernels(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray] | None:
    if not any(node.op_type in _RULES and not node.name.startswith(_FRONT) for node in model.graph.node):
        return None
    shapes = [array.shape for array in feed.values()]
    staged = stage_model(model.SerializeToString(), shapes, host_instruction_sets()[0])
    native = [node for node in staged.model.graph if node not in staged.reasons]
    return None if all(node.name.startswith(_FRONT) for node in native) else _run(model, feed, "cpu")


def _rewritten(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray] | None:
    return _run(model, feed, "onnxruntime") if rewrite_bytes(model.SerializeToString()) else None


def _simplified(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray] | None:
    """What export starts with."""
    return _run(
        ir.serde.serialize_model(simplify(read_model(model.SerializeToString()))), feed, "onnxruntime"
    )


def _run(model: onnx.ModelProto, feed: Feed, backend: str) -> list[np.ndarray]:
    with open_engine(bundle_of(model), backend, 1) as engine:
        return list(engine.run(feed).values())


def main() -> None:
    counts: Counter[tuple[str, str]] = Counter()
    cases: dict[tuple[str, str], set[str]] = {}
    for case in node_cases():
        for part, outcome in outcomes(case):
            verdict, _, detail = outcome.partition(": ")
            counts[part, verdict] += 1
            if detail and case.name not in cases.get((part, verdict), ()):
                print(f"{case.name}, {part}, {outcome}", flush=True)
            cases.setdefault((part, verdict), set()).add(case.name)
    print(f"onnx {onnx.__version__} has {len(node_cases())} node cases of plain tensors")
    for (part, verdict), count in sorted(counts.items()):
        print(f"{part:14}{len(cases[part, verdict]):5} cases in {count:4} forms: {verdict}")
    sys.exit(any(verdict == "FAILED" for _, verdict in counts))


if __name__ == "__main__":
    main()
