"""The graph that TensorRT is given, and reading what it says about the result."""

import json

import numpy as np
import onnx
import pytest

from edgekit import BackendError
from edgekit.bundle import LayerRecord
from edgekit.bundle.plain import bundle_of
from edgekit.runtime.tensorrt.network import prepare_network
from edgekit.runtime.tensorrt.tactics import engine_layers, layer_tactics
from tests.support.graphs import int8_classifier, run_unoptimised
from tests.support.refused import REFUSED


def test_weights_become_float_behind_q_dq_and_the_results_do_not_change():
    model = int8_classifier()
    network = prepare_network(bundle_of(model))
    rewritten = onnx.load_model_from_string(network.model)
    onnx.checker.check_model(rewritten, full_check=True)
    assert not [w.name for w in rewritten.graph.initializer if w.data_type == w.INT8 and len(w.dims) > 1]
    feed = {"image": np.random.default_rng(0).uniform(-1, 1, (1, 3, 16, 16)).astype(np.float32)}
    np.testing.assert_array_equal(run_unoptimised(rewritten, feed)["y"], run_unoptimised(model, feed)["y"])
    again = prepare_network(bundle_of(rewritten))
    assert again.layers == network.layers
    assert [layer.name for layer in again.layers if layer.sparsity != "dense"] == ["inner", "outer"]


@pytest.mark.parametrize("fault", REFUSED)
def test_a_refusal_names_the_node_the_cause_and_the_cure(fault):
    make, message = REFUSED[fault]
    with pytest.raises(BackendError, match=message):
        prepare_network(bundle_of(make()))


def test_a_fault_in_every_layer_is_named_once():
    model = int8_classifier()
    for weight in model.graph.initializer:
        if weight.data_type == weight.INT8 and not weight.dims:
            weight.raw_data = b"\x03"
    with pytest.raises(BackendError, match=r"\(and 9 more alike\)$"):
        prepare_network(bundle_of(model))


def record(name, sparsity="2:4", precision="int8"):
    return LayerRecord(name=name, op="Conv", weight_shape=(), macs=1, precision=precision, sparsity=sparsity)


def verdicts(steps, log):
    layers = [record("/conv1"), record("/conv10"), record("/fc/MatMul"), record("stem", "dense")]
    tactics = layer_tactics(layers, engine_layers(json.dumps({"Layers": steps})), log)
    return [(tactic.eligible, tactic.chosen) for tactic in tactics]


def test_the_tactic_decides_and_not_the_weights():
    steps = [
        {
            "Name": "Reformatting CopyNode to /conv10",
            "TacticName": "0x3e8",
            "Metadata": "[ONNX Layer: /conv10]",
        },
        {"Name": "w + /conv1 + /relu", "HasSparseWeights": 1, "TacticName": "sm80_xmma_fprop_implicit_gemm"},
        {
            "Name": "fused",
            "TacticName": "sm80_xmma_fprop_avdt_sparse_int8int8_tilesize128x128x64",
            "Metadata": "[ONNX Layer: /q]\x1e[ONNX Layer: /conv10]\x1f[ONNX Layer: /add]",
        },
        {"Name": "/fc/MatMul+/fc/Add_myl0_3", "TacticName": "sm80_xmma_sparse_gemm_f16f16"},
    ]
    assert verdicts(steps, []) == [(None, False), (True, True), (True, True), (False, False)]


def test_the_last_lines_of_the_log_serve_when_the_inspector_has_only_names():
    log = [
        "(Sparsity) Found 1 layer(s) eligible to use sparse tactics: /fc/MatMul",
        "(Sparsity) Chose 1 layer(s) using sparse tactics: /fc/MatMul",
        "(Sparsity) Found 2 layer(s) eligible to use sparse tactics: w + /q + /conv1, /conv10 + /relu",
        "(Sparsity) Chose 1 layer(s) using sparse tactics: /conv10 + /relu",
    ]
    assert verdicts(["/conv1", "/conv10"], log) == [
        (True, False),
        (True, True),
        (False, False),
        (False, False),
    ]


def test_what_tensorrt_does_not_say_is_unknown():
    assert verdicts([], [])[:3] == [(None, None)] * 3
    assert engine_layers("") == []
