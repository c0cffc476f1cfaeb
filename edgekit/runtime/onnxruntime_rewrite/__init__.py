"""Turns symmetric int8 Q/DQ into the uint8 operators that ONNX Runtime has fast kernels for.

As stored, its optimiser fuses nothing: biases are float, and no Q follows a convolution that feeds an Add.

1. An activation's codes become uint8. A Relu or Clip before its Q becomes a Clip of the codes.
2. Conv -> Q becomes QLinearConv, and Conv -> Add -> Q becomes QLinearConv -> QLinearAdd.
3. Gemm and MatMul become MatMulIntegerToFloat.
4. Any other quantised weight becomes a float constant, so that it is not dequantised in every run.

Inputs and outputs keep their names and types. Steps 1, 3 and 4 are exact. Step 2 rounds the bias to the
accumulator's unit, and before an Add it rounds the convolution's result once more.
"""

import numpy as np
from onnx_ir.passes import common as passes

from edgekit.graph.io import read_model, serialize
from edgekit.graph.layers import weight_layers
from edgekit.graph.nodes import output_by_copy
from edgekit.runtime.onnxruntime_rewrite.activations import unsign_dequantize, unsign_quantize
from edgekit.runtime.onnxruntime_rewrite.fusion import CONTRIB, fuse_convolution, fuse_matrix_product
from edgekit.runtime.onnxruntime_rewrite.weights import settle_weight

LEAST_OPSET = 13  # Per-channel scales, and Clip on integers.


@np.errstate(all="ignore")  # Wild constants give the infinities here that they give in the stored graph.
def rewrite_bytes(stored: bytes) -> bytes | None:
    """A model, or a piece of one, in the form that runs fastest here. None if there is nothing to rewrite."""
    if b"DequantizeLinear" not in stored:
        return None
    model = read_model(stored)
    if model.opset_imports.get("", 0) < LEAST_OPSET:
        return None
    for step in (unsign_quantize, unsign_dequantize, fuse_convolution, fuse_matrix_product):
        for node in list(model.graph):
            step(node)
    model.opset_imports[CONTRIB] = 1
    passes.RemoveUnusedNodesPass()(model)
    for layer in weight_layers(model.graph):
        settle_weight(layer)
    passes.RemoveUnusedNodesPass()(model)
    for value in list(model.graph.outputs):
        # ONNX Runtime moves a Q back across a Transpose without looking whether it passes an output.
        if value.producer() and value.consumers():
            output_by_copy(model.graph, value)
    passes.NameFixPass()(model)
    return serialize(model)
