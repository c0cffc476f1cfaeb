"""Every kind of bundle that edgekit writes, through a real TensorRT. A new kind joins `KINDS`.

Without a GPU that is TensorRT for RTX, which parses and builds but cannot run, and chooses no kernels.
$EDGEKIT_TEST_BUNDLES may name a folder of further bundles.
"""

import os
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit import BackendError
from edgekit.bundle import open_bundle
from edgekit.bundle.plain import bundle_of
from edgekit.runtime.probe import probe_bundle
from edgekit.runtime.tensorrt.builder import Request, build_plan
from edgekit.runtime.tensorrt.network import Network, prepare_network
from edgekit.runtime.tensorrt.profiles import axis_ranges, shape_range
from edgekit.streaming.fuser import SHIPPED, TENSORRT_OPTIONS
from tests.export import networks
from tests.support import scene_graphs
from tests.support.crowds import INPUTS, edge_graph
from tests.support.graphs import GraphBuilder
from tests.support.patients import FINDINGS, untrained_graph
from tests.support.refused import REFUSED

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations:DeprecationWarning")

PICTURES, TOKENS = networks.pictures(32), networks.correlated(32, 6, 16)
SPARSE = {"sparse24": True, "max_error": 0.9}
FRAMES = {"uint8_input": True, "preprocessing": {"fit": "stretch", "color": "rgb", "scale": 1 / 255}}


def attention():
    net = networks.Net()
    x = net.node("LayerNormalization", "x", np.ones(16, np.float32))
    query, key, value = (net.node("MatMul", x, net.weight(16, 16, fan_in=64)) for _ in range(3))
    scores = net.node("Softmax", net.node("MatMul", query, net.node("Transpose", key, perm=[0, 2, 1])))
    y = net.node("MatMul", net.node("MatMul", scores, value), net.weight(16, 16, fan_in=16))
    return net.model({"x": [1, 6, 16]}, {net.node("Add", y, "x"): [1, 6, 16]})


def any_size():
    net = networks.Net()
    return net.model({"x": ["n", 3, "h", "w"]}, {net.conv("x", "y", 3, 8): ["n", 8, "h", "w"]})


def policy():
    pytest.importorskip("torch")
    from tests.support.policies import graph_of, random_controller

    return graph_of(random_controller(9, [-1], [1], width=64))


# The model, how it is exported, and the precision and sparsity that some layer must then have.
KINDS = {
    "fp32": (networks.resnet, {}, ("fp32", "dense")),
    "fp16": (networks.resnet, {"precision": "fp16"}, ("fp16", "dense")),
    "int8": (networks.resnet, {"calib": PICTURES}, ("int8", "dense")),
    "2:4 fp16": (networks.resnet, {"calib": PICTURES, "precision": "fp16", **SPARSE}, ("fp16", "2:4")),
    "2:4 int8": (networks.resnet, {"calib": PICTURES, **SPARSE}, ("int8", "2:4")),
    "2:4 int8 tokens": (
        networks.token_mixer,
        {"calib": TOKENS, "precision": "int8", **SPARSE},
        ("int8", "2:4"),
    ),
    "int8 attention": (attention, {"calib": TOKENS, "precision": "int8"}, ("int8", "dense")),
    "8 spiking steps": (networks.resnet, {"calib": PICTURES, "spiking": 8}, ("int8", "dense")),
    "4 spiking steps": (networks.resnet, {"calib": PICTURES, "spiking": 4, **SPARSE}, ("int8", "2:4")),
    "16 spiking steps": (networks.resnet, {"calib": PICTURES, "spiking": 16}, ("fp32", "dense")),
    "uint8 frames": (networks.resnet, {"precision": "fp16", **FRAMES}, ("fp16", "dense")),
    "free sizes": (any_size, {}, ("fp32", "dense")),
    "2:4 int8 crowd": (edge_graph, {"calib": INPUTS, "max_drop": 100}, ("int8", "2:4")),
    "policy": (policy, {}, ("fp32", "dense")),
    "diagnosis": (untrained_graph, {}, ("fp32", "dense")),
    "2:4 int8 diagnosis": (untrained_graph, {"calib": FINDINGS, **SPARSE}, ("int8", "2:4")),
    **scene_graphs.KINDS,
}
FOLDER = os.environ.get("EDGEKIT_TEST_BUNDLES")
FURTHER = {path.name: path for path in [SHIPPED, *sorted(Path(FOLDER).glob("*.edgekit") if FOLDER else ())]}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(kind):
        if kind in FURTHER:
            return FURTHER[kind]
        pytest.importorskip("edgekit.export", reason="the export extra is not installed")
        make, options, form = KINDS[kind]
        report = edgekit.export_model(make(), tmp_path_factory.mktemp("kinds") / "net.edgekit", **options)
        assert form in {(layer.precision, layer.sparsity) for layer in report.layers}
        return report.path

    return export


@pytest.fixture
def rtx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_rtx"))


def build(bundle, report=lambda share: None):
    is_fusion = [spec.name for spec in bundle.manifest.outputs] == ["fused"]
    axes = axis_ranges(bundle.manifest, TENSORRT_OPTIONS.axes if is_fusion else {})
    shapes = {spec.name: shape_range(spec, axes) for spec in bundle.manifest.inputs if not spec.is_static}
    network = prepare_network(bundle)
    return network, build_plan(Request(network, shapes, workspace_mb=1024), report)


def product_input_types(log):
    """By node, the type that its convolution or matrix product takes, from the builder's list of layers."""
    listing = next(message for message in reversed(log) if message.startswith("Layers:"))
    types = {}
    for line in listing.splitlines():
        if found := re.search(
            r"LayerType: (?:correlation|gemm|CaskConvolution), Inputs: .*?Datatype: (\w+)", line
        ):
            types |= dict.fromkeys(re.findall(r"\[ONNX Layer: (.*?)\]", line), found[1])
    return types


@pytest.mark.parametrize("kind", [*KINDS, *FURTHER, "the doctor's"])
def test_it_builds_and_convolutions_take_the_graphs_precision(rtx, exported, kind):
    shares = []
    network, built = build(
        probe_bundle() if kind == "the doctor's" else open_bundle(exported(kind)), shares.append
    )
    assert built.plan
    assert built.weak_typing_reason is None
    assert shares == sorted(shares)
    assert shares[-1] > 0.5

    types = product_input_types(built.log)
    names = {"int8": "Int8", "fp16": "Half", "fp32": "Float"}
    # A Gemm as small as a classifier's head is compiled into other code, and has no line of its own.
    layers = [layer for layer in network.layers if layer.op == "Conv" or layer.name in types]
    assert layers or kind == "policy"
    assert {layer.name: types.get(layer.name) for layer in layers} == {
        layer.name: names[layer.precision] for layer in layers
    }


@pytest.mark.parametrize("kind", [*KINDS, *FURTHER])
def test_it_passes_its_checks_on_the_board(board, exported, kind):
    assert open_bundle(exported(kind)).checks()
    edgekit.load(exported(kind), "tensorrt").close()
    edgekit.load(exported(kind), "tensorrt", build=False).close()


@pytest.mark.parametrize(
    "fault",
    ["zero point", "zero scale", "int32 bias", "integer operator", "absent operator", "uint8 arithmetic"],
)
def test_tensorrt_itself_refuses_what_the_check_refuses(rtx, fault):
    model = REFUSED[fault][0]().SerializeToString()
    with pytest.raises(BackendError, match="TensorRT could not"):
        build_plan(Request(Network(model, (), False, False), {}, 64))


def test_the_parsers_own_refusal_names_the_node(rtx):
    graph = GraphBuilder()
    graph.node("MelWeightMatrix", *map(np.int64, (4, 8, 800)), *map(np.float32, (0, 400)), name="culprit")
    model = graph.model({graph.node("Relu", graph.input("x", [8])): None, "culprit": None})
    with pytest.raises(BackendError, match=r"node 'culprit' \(MelWeightMatrix\).*your own code"):
        build(bundle_of(model))


def test_an_input_that_is_a_shape_is_refused(rtx):
    graph = GraphBuilder()
    model = graph.model(
        {graph.node("Reshape", graph.input("x", [4, 4]), graph.input("to", [2], "int64")): None}
    )
    with pytest.raises(BackendError, match="input 'to' decide the shapes"):
        build(bundle_of(model))
