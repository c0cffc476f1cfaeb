"""An ONNX graph as a torch module, through which gradients flow."""

from edgekit.torchgraph.module import GraphModule

__all__ = ["GraphModule"]
