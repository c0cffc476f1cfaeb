"""Each form in which a model can be given, read as an ONNX graph. Torch is imported only if needed."""
