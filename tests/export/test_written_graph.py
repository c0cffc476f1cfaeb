"""Reads the written model.onnx with onnx and NumPy alone."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgekit
from tests.export import networks
from tests.support.graphs import run_unoptimised


class Written:
    def __init__(self, path):
        self.model = networks.stored_graph(path)
        graph = self.model.graph
        self.nodes = {node.name: node for node in graph.node}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def of_type(self, *op_types):
        return [node for node in self.nodes.values() if node.op_type in op_types]

    def source_op(self, node, index=0):
        return self.producers[node.input[index]].op_type

    def reader_ops(self, node):
        return [other.op_type for other in self.nodes.values() if node.output[0] in other.input]

    def weight(self, layer):
        name = self.nodes[layer].input[1]
        return self.constants[name if name in self.constants else self.producers[name].input[0]]

    def nonzeros(self, layer):
        """[outputs, groups, 4, ...], with the groups along the axis that TensorRT sums over."""
        node, weight = self.nodes[layer], self.weight(layer)
        is_transposed = any(item.name == "transB" and item.i for item in node.attribute)
        if node.op_type != "Conv" and not is_transposed:
            weight = weight.T
        return weight.reshape(len(weight), -1, 4, *weight.shape[2:]) != 0


def export(folder, model, calib, **options):
    path = folder / "model.edgekit"
    report = edgekit.export_model(model, path, calib=calib, sparse24=True, max_drop=None, **options)
    return Written(path), report


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    return export(tmp_path_factory.mktemp("any"), networks.resnet(), networks.pictures(96), max_error=0.5)


PRUNABLE = ["a1", "a2", "b1", "b2", "shortcut", "head"]


@pytest.mark.parametrize("layer", PRUNABLE)
def test_every_four_input_channels_hold_at_most_two_weights(sparse, layer):
    counts = sparse[0].nonzeros(layer).sum(axis=2)
    assert counts.max() == 2
    assert counts.mean() > 1.5


def test_the_manifest_counts_the_sparse_multiply_adds(sparse):
    written, report = sparse
    positions = {"stem": 256, "a1": 64, "a2": 64, "b1": 16, "b2": 16, "shortcut": 16, "head": 1}
    macs = {name: written.weight(name).size * count for name, count in positions.items()}
    assert {layer.name: layer.macs for layer in report.layers} == macs
    assert report.sparse_share == pytest.approx(1 - macs["stem"] / sum(macs.values()))
    assert "3 input channels" in report.layers[0].sparsity_reason


def test_matmul_weights_are_grouped_along_their_first_axis(tmp_path):
    written, _ = export(tmp_path, networks.token_mixer(), networks.correlated(64, 6, 16), max_error=0.5)
    assert written.weight("up").shape == (16, 32)
    assert all(written.nonzeros(layer).sum(axis=2).max() == 2 for layer in ("up", "down"))
    assert len(written.of_type("QuantizeLinear")) == 2, "the residual stream stays in float"


def test_the_cpu_target_gives_neighbouring_outputs_one_mask(tmp_path):
    written, _ = export(tmp_path, networks.resnet(), networks.pictures(64), max_error=1, target="cpu")
    for layer in PRUNABLE:
        nonzeros = written.nonzeros(layer)
        assert (nonzeros[0::2] | nonzeros[1::2]).sum(axis=2).max() == 2


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("fp32", np.float32)])
def test_float_weights_are_pruned_too(tmp_path, precision, dtype):
    model, x = networks.resnet(), networks.pictures(8, seed=1)
    written, _ = export(tmp_path, model, networks.pictures(64), max_error=0.5, precision=precision)
    onnx.checker.check_model(written.model, full_check=True)
    assert written.weight("b2").dtype == dtype
    assert written.nonzeros("b2").sum(axis=2).max() == 2
    (expected,), (actual,) = (run_unoptimised(each, {"x": x}).values() for each in (model, written.model))
    assert actual.dtype == np.float32
    assert networks.relative_error(expected, actual) < 0.1


def test_the_graph_is_standard_onnx_that_jetpack_reads(sparse):
    model = sparse[0].model
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(item.domain, item.version) for item in model.opset_import]) == (
        10,
        [("", 20)],
    )


def test_quantisation_is_symmetric_int8_with_float_biases(sparse):
    written = sparse[0]
    for node in written.of_type("QuantizeLinear", "DequantizeLinear"):
        scale, zero_point = (written.constants[name] for name in node.input[1:])
        assert (scale.dtype, zero_point.dtype) == (np.float32, np.int8)
        assert scale.min() > 0
        assert not zero_point.any()
        assert scale.shape == written.constants.get(node.input[0], np.zeros(())).shape[:1]
    for node in written.of_type("Conv", "Gemm"):
        assert written.source_op(node, 0) == written.source_op(node, 1) == "DequantizeLinear"
        assert written.weight(node.name).dtype == np.int8
        assert written.weight(node.name).min() >= -127
        assert written.constants[node.input[2]].dtype == np.float32


def test_nothing_comes_between_a_layer_and_its_residual_add(sparse):
    written = sparse[0]
    for add in written.of_type("Add"):
        assert (written.source_op(add, 0), written.source_op(add, 1)) == ("Conv", "DequantizeLinear")
    assert written.reader_ops(written.nodes["shortcut"]) == ["QuantizeLinear"]
    quantised = [node.input[0] for node in written.of_type("QuantizeLinear")]
    assert len(quantised) == len(set(quantised))


def test_pooling_reads_codes_and_max_pooling_keeps_their_scale(sparse):
    written = sparse[0]
    (pool,), (mean,) = written.of_type("MaxPool"), written.of_type("GlobalAveragePool")
    (after,) = (node for node in written.of_type("QuantizeLinear") if node.input[0] == pool.output[0])
    before = written.producers[pool.input[0]]
    assert written.constants[before.input[1]] == written.constants[after.input[1]]
    assert written.source_op(mean) == "DequantizeLinear"


def test_it_is_close_to_the_source_on_new_inputs_of_any_batch_size(sparse):
    x = networks.pictures(32, seed=1)
    (expected,), (actual,) = (
        run_unoptimised(m, {"x": x}).values() for m in (networks.resnet(), sparse[0].model)
    )
    assert networks.relative_error(expected, actual) < 0.1
