"""The shipped weights, on made-up scenes. benchmarks/fusion_quality.py scores them on real ones."""

import subprocess
import sys

import numpy as np
import pytest

from edgekit.bundle import open_bundle
from edgekit.errors import InputError, ModelError
from edgekit.models.fusion.protocol import darken, psnr
from edgekit.streaming import fuser as fuser_module
from edgekit.streaming.fuser import SHIPPED, Fuser
from edgekit.streaming.tiles import REACH, STRIDE, fewest_spans, spans
from tests.runtime.cpu.networks import needs_kernels
from tests.support.bundles import save_bundle
from tests.support.graphs import int8_classifier
from tests.support.scenes import scene

BGR, NIR = scene(192, 192)
DARK, GAIN = darken(BGR, 4, np.random.default_rng(0))


@pytest.fixture(scope="module")
def fuser():
    with Fuser(threads=1) as opened:
        yield opened


@pytest.fixture(scope="module")
def any_size():
    """ONNX Runtime compiles nothing for a new size."""
    with Fuser(backend="onnxruntime", threads=1) as opened:
        yield opened


def test_nir_helps(fuser):
    fused, alone = fuser.fuse(DARK, NIR, GAIN), fuser.fuse(DARK, None, GAIN)
    assert (fused.mode, fused.used_nir, alone.mode, alone.used_nir) == ("fused", True, "colour", False)
    assert psnr(alone.image, BGR) > psnr((DARK * GAIN).clip(0, 255), BGR) + 9
    assert psnr(fused.image, BGR) > psnr(alone.image, BGR) + 1
    assert np.abs((fused.image - BGR.astype(float)).mean((0, 1))).max() < 3


@pytest.mark.parametrize(
    "nir",
    [np.roll(NIR, 6, 1), np.roll(NIR, 24, 0), scene(192, 192, 1)[1], 0 * NIR, 0 * NIR + 255],
    ids=["6 px", "24 px", "another scene", "black", "white"],
)
def test_wrong_nir_does_little_harm(fuser, nir):
    assert psnr(fuser(DARK, nir, GAIN), BGR) > psnr(fuser(DARK, None, GAIN), BGR) - 0.5


def test_daylight_passes_through(fuser):
    fused = fuser.fuse(BGR, NIR)
    assert fused.gain == 1
    assert psnr(fused.image, BGR) > 35


def test_automatic_exposure_makes_a_dark_frame_viewable(fuser):
    assert DARK.mean() < 25
    assert 90 < fuser(DARK, NIR).mean() < 140


def test_black_colour_gives_nir_in_grey_and_says_so_once(fuser, caplog):
    assert fuser.fuse(0 * BGR, NIR).mode == "nir"
    for _ in range(2):
        np.testing.assert_array_equal(fuser(0 * BGR, NIR), np.dstack([NIR] * 3))
    assert caplog.text.count("NIR picture in grey") == 1
    both_dead = fuser.fuse(0 * BGR, 0 * NIR)
    assert both_dead.mode == "colour"
    assert both_dead.image.mean() < 8


def test_frames_as_they_really_come(fuser):
    expected = fuser(DARK, NIR, 8)
    flipped = np.ascontiguousarray(DARK[..., ::-1])[..., ::-1]
    for bgr, nir in [(flipped, np.asfortranarray(NIR)), (DARK, NIR[..., None]), (DARK, np.dstack([NIR] * 3))]:
        result = fuser(bgr, nir, np.float32(8))
        np.testing.assert_array_equal(result, expected)
        assert not np.shares_memory(result, expected)


@pytest.mark.parametrize("size", [(1, 1), (2, 33), (17, 15), (101, 190)])
def test_any_size_is_as_if_its_edges_were_repeated(any_size, size):
    bgr, nir = DARK[: size[0], : size[1]] | 8, NIR[: size[0], : size[1]]
    spare = [(0, -side % STRIDE) for side in size]
    padded = any_size(np.pad(bgr, [*spare, (0, 0)], "edge"), np.pad(nir, spare, "edge"), GAIN)
    assert psnr(any_size(bgr, nir, GAIN), padded[: size[0], : size[1]]) > 60


@needs_kernels
def test_the_kernels_take_the_whole_graph_and_agree_at_an_odd_size(fuser, any_size):
    frames = DARK[:45, :71], NIR[:45, :71], GAIN
    assert fuser.engine.backend == "cpu"
    fuser.prepare(45, 71)
    assert psnr(fuser(*frames), any_size(*frames)) > 42


@pytest.mark.parametrize("size", [(40, 715), (715, 40)])
def test_tiles_equal_the_whole_frame(any_size, monkeypatch, size):
    bgr, nir = scene(*size)
    dark, gain = darken(bgr, 4, np.random.default_rng(0))
    whole = any_size(dark, nir, gain)
    monkeypatch.setattr(fuser_module, "_LARGEST_TILE", (400, 400))
    with Fuser(backend="onnxruntime", threads=1) as tiled:
        np.testing.assert_array_equal(tiled(dark, nir, gain), whole)


@needs_kernels
def test_a_still_in_stock_tiles_equals_a_cameras_frame(fuser):
    bgr, nir = scene(333, 407)
    dark, gain = darken(bgr, 4, np.random.default_rng(0))
    still = fuser.fuse(dark, nir, gain, still=True).image
    fuser.prepare(*nir.shape)
    np.testing.assert_array_equal(still, fuser(dark, nir, gain))


@needs_kernels
def test_only_a_size_that_keeps_coming_gets_a_program_of_its_own(monkeypatch):
    def sizes_run(size, **options):
        fed.clear()
        fuser.fuse(np.full((*size, 3), 20, np.uint8), **options)
        return {colour.shape[1:3] for colour in fed}

    fed = []
    with Fuser(threads=1) as fuser:
        monkeypatch.setattr(
            fuser.engine, "run", lambda feed: fed.append(feed["colour"]) or {"fused": fed[-1]}
        )
        assert sizes_run((500, 700), still=True) == {(448, 448)}
        assert sizes_run((480, 640)) == {(480, 640)}
        assert [sizes_run((720, 1280)) for _ in range(3)] == [{(448, 448)}, {(448, 448)}, {(720, 1280)}]
        assert [sizes_run((330, 900), still=True) for _ in range(3)] == [{(320, 320)}] * 3
        assert sizes_run((99, 3000)) == {(112, 1632)}
        fuser.prepare(600, 800)
        assert (sizes_run((600, 800), still=True), sizes_run((480, 640))) == ({(600, 800)}, {(480, 640)})


@pytest.mark.parametrize("cut", [fewest_spans, spans])
@pytest.mark.parametrize("length", [512, 513, 768, 769, 2000, 4001])
def test_tiles_are_of_one_size_and_cover_each_pixel_once_from_well_inside(cut, length):
    tiles, places = cut(length, 512), np.arange(length + -length % STRIDE)
    assert len({len(places[tile.read]) for tile in tiles}) == 1
    assert np.concatenate([places[tile.read][tile.kept] for tile in tiles]).tolist() == list(range(length))
    for read, kept, written in tiles:
        assert places[read][kept].tolist() == places[written].tolist()
        assert read.start % STRIDE == 0
        assert read.stop - read.start <= 512
        assert read.start == 0 or written.start - read.start >= REACH
        assert read.stop >= length or read.stop - written.stop >= REACH


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, NIR), "colour frame is NoneType"),
        ((DARK / 255, NIR), "float64, expected uint8"),
        ((NIR, NIR), r"shape \[192, 192\], expected HxWx3"),
        ((DARK[:0], NIR[:0]), r"shape \[0, 192, 3\]"),
        ((DARK, NIR.astype(np.uint16)), "NIR frame is uint16"),
        ((DARK, NIR[0]), r"NIR frame has the shape \[192\]"),
        ((DARK, NIR[:100]), "192x100 and colour is 192x192"),
        *(((DARK, NIR, gain), "the gain is") for gain in (0, -1, 256, float("nan"), "auto")),
    ],
)
def test_bad_input_is_refused(any_size, arguments, message):
    with pytest.raises(InputError, match=message):
        any_size(*arguments)


def test_another_kind_of_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a fusion model"):
        Fuser(save_bundle(tmp_path / "net.edgekit", int8_classifier()))


def test_the_shipped_bundle_is_small_int8_and_mostly_sparse():
    layers = open_bundle(SHIPPED).manifest.layers
    assert SHIPPED.stat().st_size < 3e6
    assert 1 < sum(layer.macs for layer in layers) * 640 * 480 / 192**2 / 1e9 < 5, "GMAC at 640x480"
    assert {layer.precision for layer in layers} == {"int8"}
    assert sum(layer.macs for layer in layers if layer.sparsity != "dense") > 0.75 * sum(
        layer.macs for layer in layers
    )


def test_it_needs_neither_torch_nor_opencv():
    code = """
import sys
sys.modules["torch"] = sys.modules["cv2"] = None
import edgekit.streaming, numpy
edgekit.streaming.Fuser(backend="onnxruntime", threads=1)(numpy.full((9, 9, 3), 20, "uint8"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
