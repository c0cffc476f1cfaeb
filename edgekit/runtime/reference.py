"""What a graph means: ONNX Runtime running it with no rewriting and no optimisation."""

from edgekit.bundle import Bundle
from edgekit.runtime.engine import Engine
from edgekit.runtime.onnxruntime_backend import OnnxRuntimeSession
from edgekit.runtime.threads import default_threads


def reference_engine(bundle: Bundle) -> Engine:
    """Slow, and the source of a bundle's expected outputs."""
    threads = default_threads()
    session = OnnxRuntimeSession(bundle.model_bytes(), threads=threads, optimise=False)
    return Engine(session, bundle.manifest, "onnxruntime", "the unoptimised reference", threads)
