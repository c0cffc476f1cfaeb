"""Fusing a dark colour frame with a near-infrared one."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import open_bundle
from edgekit.errors import InputError, ModelError
from edgekit.runtime import load
from edgekit.runtime.tensorrt.options import TensorRTOptions
from edgekit.streaming.exposure import metered_gain, sparse_grid
from edgekit.streaming.tiles import Span, fewest_spans, stock_spans

SHIPPED = Path(__file__).parent / "weights" / "fusion.edgekit"
MOST_GAIN = 255

Mode = Literal["fused", "colour", "nir"]

_INPUTS = [("colour", "uint8"), ("nir", "uint8"), ("gain", "float32")]
_LARGEST_TILE = (2176, 2048)
_LARGEST_TENSORRT_TILE = (1216, 2048)
"""A plan holds the memory for its largest size, however small the frames are."""
TENSORRT_OPTIONS = TensorRTOptions(
    axes={"height": (1, 480, _LARGEST_TENSORRT_TILE[0]), "width": (1, 640, _LARGEST_TENSORRT_TILE[1])}
)
_RECENT_FRAMES, _STEADY_FRAMES = 8, 3
"""A size that has come this often among the latest frames is taken for a camera's."""
_BLACK_MEAN = 1.5
_BLANK_RANGE = 2
_NO_NIR = 128

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fused:
    image: Array
    mode: Mode
    """It is "colour" if NIR was absent or blank, and "nir" if colour was black and this is NIR in grey."""
    gain: float

    @property
    def used_nir(self) -> bool:
        return self.mode != "colour"


class Fuser:
    """Runs the shipped network, or a model from `edgekit train fusion`. Other options go to `edgekit.load`.

    A result depends on no earlier frame. For a stream, take the gain from an `Exposure`.
    """

    def __init__(
        self,
        model: str | PathLike[str] | None = None,
        *,
        backend: str | Sequence[str] = "auto",
        threads: int | None = None,
        **options: Any,
    ) -> None:
        path = SHIPPED if model is None else model
        _check_model(path)
        self.engine = load(path, backend, threads, **{"tensorrt": TENSORRT_OPTIONS, **options})
        self._largest = _LARGEST_TENSORRT_TILE if self.engine.backend == "tensorrt" else _LARGEST_TILE
        # Only the cpu backend compiles for each size, and other weights may see further than tiles overlap.
        self._spares_compiling = self.engine.backend == "cpu" and Path(path) == SHIPPED
        self._steady_sizes: set[Shape] = set()
        self._recent_sizes: deque[Shape] = deque(maxlen=_RECENT_FRAMES)
        self._was_black = False

    def __call__(self, bgr: Array, nir: Array | None = None, gain: float | None = None) -> Array:
        """`fuse`, for the picture alone. It logs a warning when that becomes the NIR picture."""
        fused = self.fuse(bgr, nir, gain)
        if fused.mode == "nir" and not self._was_black:
            _log.warning("the colour frame is black, so the output is the NIR picture in grey")
        self._was_black = fused.mode == "nir"
        return fused.image

    def fuse(
        self, bgr: Array, nir: Array | None = None, gain: float | None = None, *, still: bool = False
    ) -> Fused:
        """Takes uint8 HxWx3 and HxW. `gain` multiplies the 8-bit colour values; None meters this frame.

        For a `still`, no program is compiled for its very size. The result is the same either way.
        """
        _check_frame("colour", bgr, "HxWx3", isinstance(bgr, np.ndarray) and bgr.shape[2:] == (3,))
        nir = np.full((*bgr.shape[:2], 1), _NO_NIR, np.uint8) if nir is None else _one_channel(nir, bgr)
        gain = metered_gain(bgr) if gain is None else _checked_gain(gain)
        is_blank = np.ptp(sparse_grid(nir)) <= _BLANK_RANGE
        if not is_blank and sparse_grid(bgr).mean() < _BLACK_MEAN:
            return Fused(nir.repeat(3, axis=2), "nir", gain)
        if not still:
            self._note_size(bgr.shape[:2])
        return Fused(self._run(bgr, nir, gain), "colour" if is_blank else "fused", gain)

    def prepare(self, height: int, width: int) -> None:
        """Gets ready for frames of this size, which the first such frame would otherwise wait for."""
        self._steady_sizes.add((height, width))
        self.fuse(np.zeros((height, width, 3), np.uint8))

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> "Fuser":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _note_size(self, size: Shape) -> None:
        """The first is taken for a camera's at once, so that a stream does not stall on its third frame."""
        self._recent_sizes.append(size)
        if not self._steady_sizes or self._recent_sizes.count(size) >= _STEADY_FRAMES:
            self._steady_sizes.add(size)

    def _spans(self, size: Shape) -> list[list[Span]]:
        if self._spares_compiling and size not in self._steady_sizes:
            return stock_spans(size, self._largest)
        return list(map(fewest_spans, size, self._largest))

    def _run(self, bgr: Array, nir: Array, gain: float) -> Array:
        def run(colour: Array, nir: Array) -> Array:
            feed = {"colour": colour[None], "nir": nir[None], "gain": np.full((1, 1, 1, 1), gain, np.float32)}
            result: Array = self.engine.run(feed)["fused"][0]
            return result

        tiles = list(product(*self._spans(bgr.shape[:2])))
        if tuple(span.read.stop for span in tiles[0]) == bgr.shape[:2]:
            return run(bgr, nir)
        fused = np.empty(bgr.shape, np.uint8)
        for rows, columns in tiles:
            result = run(_tile(bgr, rows.read, columns.read), _tile(nir, rows.read, columns.read))
            fused[rows.written, columns.written] = result[rows.kept, columns.kept]
        return fused


def _tile(frame: Array, rows: slice, columns: slice) -> Array:
    """Past the frame's end its last pixels repeat, as they do inside the graph."""
    below, right = (max(run.stop - size, 0) for run, size in zip((rows, columns), frame.shape, strict=False))
    return np.pad(frame[rows, columns], ((0, below), (0, right), (0, 0)), "edge")


def _check_model(path: str | PathLike[str]) -> None:
    manifest = open_bundle(path).manifest
    inputs = [(spec.name, spec.dtype) for spec in manifest.inputs]
    if inputs != _INPUTS or [spec.name for spec in manifest.outputs] != ["fused"]:
        raise ModelError(
            f"{path} is not a fusion model: it takes {', '.join(map(str, manifest.inputs))}; "
            "give one from `edgekit train fusion`, or none for the shipped weights"
        )


def _check_frame(name: str, frame: Array, form: str, has_form: bool) -> None:
    if not isinstance(frame, np.ndarray):
        raise InputError(f"the {name} frame is {type(frame).__name__}, expected a uint8 {form} NumPy array")
    if frame.dtype != np.uint8:
        raise InputError(
            f"the {name} frame is {frame.dtype}, expected uint8; scale it to 0-255 and convert it"
        )
    if not has_form or frame.size == 0:
        raise InputError(f"the {name} frame has the shape {list(frame.shape)}, expected {form}")


def _one_channel(nir: Array, bgr: Array) -> Array:
    """Many cameras and `cv2.imread` give grey as three equal channels."""
    has_form = isinstance(nir, np.ndarray) and nir.ndim > 1 and nir.shape[2:] in ((), (1,), (3,))
    _check_frame("NIR", nir, "HxW", has_form)
    if nir.shape[:2] != bgr.shape[:2]:
        raise InputError(
            f"the NIR frame is {nir.shape[1]}x{nir.shape[0]} and colour is {bgr.shape[1]}x{bgr.shape[0]}; "
            "resize NIR to the colour frame, or align the cameras with `edgekit register`"
        )
    return nir[..., 1:2] if nir.shape[2:] == (3,) else np.atleast_3d(nir)


def _checked_gain(gain: float) -> float:
    if not isinstance(gain, Real) or not 0 < gain <= MOST_GAIN:
        raise InputError(f"the gain is {gain!r}, expected None or a number above 0 and at most {MOST_GAIN}")
    return float(gain)
