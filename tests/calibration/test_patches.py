import numpy as np
import pytest

from edgekit.calibration.patches import input_rows, output_rows, position_count
from edgekit.graph.io import read_model
from edgekit.graph.layers import weight_layers
from tests.export.networks import Net
from tests.support.graphs import run_unoptimised

CASES = [
    ("Conv", (2, 4, 7, 6), (6, 4, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ("Conv", (1, 4, 9, 9), (6, 2, 3, 2), {"dilations": [2, 3], "group": 2}),
    ("Conv", (1, 4, 6, 6), (8, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", (1, 4, 6, 6), (2, 4, 2, 2), {"auto_pad": "SAME_LOWER"}),
    ("Conv", (2, 3, 9), (5, 3, 3), {"pads": [1, 1]}),
    ("Conv", (1, 2, 4, 5, 6), (3, 2, 2, 3, 1), {"auto_pad": "VALID"}),
    ("Gemm", (3, 4), (5, 4), {"transB": 1}),
    ("Gemm", (4, 3), (4, 5), {"transA": 1}),
    ("MatMul", (2, 3, 4), (4, 5), {}),
    ("MatMul", (4,), (4, 5), {}),
]


@pytest.mark.parametrize(("op_type", "input_shape", "weight_shape", "attributes"), CASES)
def test_rows_times_the_matrix_give_what_onnx_runtime_does(op_type, input_shape, weight_shape, attributes):
    net = Net()
    y = net.node(op_type, "x", net.weight(*weight_shape, fan_in=2), **attributes)
    model, x = net.model({"x": input_shape}, {y: None}), net.weight(*input_shape, fan_in=2)
    output = run_unoptimised(model, {"x": x})[y]
    (layer,) = weight_layers(read_model(model.SerializeToString()).graph)
    positions = np.arange(position_count(layer, output))[::-2]
    rows = input_rows(layer, x, positions)
    product = np.einsum("pgk,gok->pgo", rows, layer.matrix.reshape(layer.groups, -1, rows.shape[2]))
    np.testing.assert_allclose(
        product.reshape(len(rows), -1), output_rows(layer, output, positions), atol=1e-5
    )
