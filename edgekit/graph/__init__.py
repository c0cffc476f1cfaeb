"""ONNX graphs: reading and simplifying them, their weight layers, and the 2:4 rule.

Nothing is imported here, because importing onnx takes over a second and a cached load needs none of it.
"""
