"""The `cpu` backend: edgekit's own INT8 and 2:4 kernels, with ONNX Runtime for whatever has none."""

import sys
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.kernels.isa import host_instruction_sets
from edgekit.runtime.cache import Cache
from edgekit.runtime.cpu.session import CpuSession, cache_key, usual_shapes
from edgekit.runtime.session import Placement


def unavailable_reason() -> str | None:
    if sys.platform != "linux":
        return "edgekit's own kernels run on Linux only; use backend='onnxruntime'"
    if not host_instruction_sets():
        return "this CPU has neither AVX2 nor NEON dot products; use backend='onnxruntime'"
    return None


def open_session(bundle: Bundle, *, threads: int, cache_dir: Path | None) -> CpuSession:
    return CpuSession(bundle, host_instruction_sets()[0], threads, Cache(cache_dir))


def placements(bundle: Bundle) -> list[Placement]:
    from edgekit.runtime.cpu import compiler, stages  # Importing onnx is slow.

    isa = host_instruction_sets()[0]
    return compiler.placements(stages.stage_model(bundle.model_bytes(), usual_shapes(bundle), isa))


def poor_fit(bundle: Bundle, cache_dir: Path | None) -> str | None:
    isa, shapes = host_instruction_sets()[0], usual_shapes(bundle)
    cache, key = Cache(cache_dir), cache_key("fit", bundle, isa, shapes)
    verdict = cache.read(key)
    if verdict is None:
        from edgekit.runtime.cpu import fit, stages

        verdict = fit.why_onnxruntime_is_faster(
            stages.stage_model(bundle.model_bytes(), shapes, isa)
        ).encode()
        cache.write(key, verdict)
    return verdict.decode() or None
