import onnx_ir as ir

from edgekit.graph.attention import after_choice


def test_only_what_follows_a_top_k_is_marked():
    model = ir.from_onnx_text("""
        <ir_version: 10, opset_import: ["": 20]>
        net (float[6] x, int64[1] k) => (float[n] y, float[6] z) {
            before = Relu(x)
            values, places = TopK(before, k)
            y = Gather(x, places)
            z = Neg(before)
        }
    """)
    assert {node.op_type for node in after_choice(model.graph)} == {"TopK", "Gather"}
