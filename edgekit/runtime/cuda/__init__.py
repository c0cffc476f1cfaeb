"""GPU memory, streams and graphs, through the CUDA driver. Nothing here knows about TensorRT."""
