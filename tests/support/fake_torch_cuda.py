"""Stand-ins on the CPU for CUDA graphs and cuSPARSELt, which refuse what the real ones refuse."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.sparse import SparseSemiStructuredTensorCUSPARSELT
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edgekit.runtime import cuda_backend
from edgekit.runtime.cuda_backend import layers, replay, session
from edgekit.torchgraph import sparse
from edgekit.training.sparse import products

LIMITS = SparseSemiStructuredTensorCUSPARSELT._DTYPE_SHAPE_CONSTRAINTS
REAL_PRODUCT = torch._cslt_sparse_mm
ON_THE_HOST = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default)


class Graph(TorchDispatchMode):
    """Repeats the operators that it saw, on the same memory. Until then their results are rubbish."""

    capturing = None

    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator in ON_THE_HOST:
            raise RuntimeError(f"{operator} is not permitted when the stream is capturing")
        result = operator(*arguments, **keywords or {})
        read = {tensor.untyped_storage().data_ptr() for tensor in tensors_in((arguments, keywords))}
        fresh = [tensor.untyped_storage().data_ptr() not in read for tensor in tensors_in(result)]
        self._calls.append((operator, arguments, keywords or {}, tensors_in(result), fresh))
        return result

    @contextmanager
    def capture(self, stream, capture_error_mode):
        synchronize()
        Graph.capturing = self
        try:
            with self:
                yield
        finally:
            Graph.capturing = None
        for *_, results, fresh in self._calls:
            for result, is_fresh in zip(results, fresh, strict=True):
                if is_fresh and result.is_floating_point():
                    result.data.fill_(torch.nan)

    @torch.no_grad()
    def replay(self):
        for operator, arguments, keywords, results, fresh in self._calls:
            again = tensors_in(operator(*arguments, **keywords))
            for result, new, is_fresh in zip(results, again, fresh, strict=True):
                if is_fresh:
                    result.data.copy_(new)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def synchronize():
    if Graph.capturing:
        raise RuntimeError("synchronising is not permitted when the stream is capturing")


class Library:
    """cuSPARSELt, as torch calls it."""

    def __init__(self):
        self.products = self.searches = 0

    def compress(self, matrix):
        limits = LIMITS[matrix.dtype]
        assert matrix.is_contiguous()
        assert matrix.shape[0] % limits.sparse_min_rows == matrix.shape[1] % limits.sparse_min_cols == 0
        groups = matrix.view(-1, 4)
        # The real one does not check the pattern either: it drops what does not fit.
        return (groups * ((groups != 0).cumsum(1) <= 2)).view_as(matrix)

    def multiply(self, packed, dense, bias=None, **keywords):
        limits, on_meta = (
            LIMITS[dense.dtype],
            [t if t is None else t.to("meta") for t in (packed, dense, bias)],
        )
        expected = REAL_PRODUCT(*on_meta, **keywords)
        assert dense.shape[0] % limits.dense_min_rows == dense.shape[1] % limits.dense_min_cols == 0
        assert dense.is_contiguous() or dense.T.is_contiguous()
        assert dense.data_ptr() % 16 == 0
        assert bias is None or bias.dtype == dense.dtype
        self.products += 1
        with torch.autocast("cpu", enabled=False):
            product = packed.float() @ dense.float() + (0 if bias is None else bias[:, None])
        product = (product.T if keywords.get("transpose_result") else product).to(dense.dtype).contiguous()
        assert product.shape == expected.shape
        return product

    def search(self, *operands, **keywords):
        synchronize()
        assert keywords.keys() <= {
            a.name for a in torch.ops.aten._cslt_sparse_mm_search.default._schema.arguments
        }
        self.multiply(*operands, **keywords)
        self.searches += 1
        return 0


def install(monkeypatch):
    """Makes the cuda backend and the sparse product run on the CPU."""
    library, stream = Library(), SimpleNamespace(wait_stream=lambda _: None, synchronize=synchronize)
    monkeypatch.setattr(torch, "_cslt_compress", library.compress)
    monkeypatch.setattr(torch, "_cslt_sparse_mm", library.multiply)
    monkeypatch.setattr(torch, "_cslt_sparse_mm_search", library.search)
    for name, value in {
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "device": nullcontext,
        "synchronize": synchronize,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    for module in (sparse, layers, products):
        monkeypatch.setattr(module, "has_sparse_cores", lambda _: True)
    monkeypatch.setattr(replay, "_side_stream", lambda: stream)
    monkeypatch.setattr(session, "DEVICE", torch.device("cpu"))
    monkeypatch.setattr(cuda_backend, "unavailable_reason", lambda: None)
    return library
