import numpy as np
import pytest
from PIL import Image

from edgekit.errors import DataError
from edgekit.models.fusion.pairs import Pair, hold_out, read_pairs
from edgekit.models.fusion.protocol import darken, psnr
from tests.support.scenes import save_pairs, scene


def test_the_protocols_noise_has_the_stated_mean_and_variance():
    """In a bright patch of a dark picture, where nothing clips."""
    picture = np.zeros((1000, 400, 3), np.uint8)
    picture[:50] = 255
    frame, gain = darken(picture, 4, np.random.default_rng(0))
    raw = 1023 * (frame[:50] / 255) ** (1 / 0.45)
    assert gain == pytest.approx((1023 / 100) ** 0.45)
    assert raw.mean() == pytest.approx(100, rel=0.01)
    assert raw.var() == pytest.approx(4 * 100 + 4**2, rel=0.02)


def test_psnr_does_not_wrap_round():
    assert psnr(np.uint8([0, 51]), np.uint8([51, 0])) == pytest.approx(20 * np.log10(5))


def test_pairs_are_matched_by_name_whatever_the_format(tmp_path):
    save_pairs(tmp_path / "train", 2)
    bgr, nir = scene(96, 112, 1)
    (tmp_path / "train/nir/1.png").unlink()
    Image.fromarray(nir.astype(np.uint16) * 257).save(tmp_path / "train/nir/1.tif")
    pair = read_pairs(tmp_path)[1]
    np.testing.assert_array_equal(pair.colour, bgr)
    np.testing.assert_array_equal(pair.nir, nir)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda nir: (nir / "1.png").unlink(), "1.png has no partner"),
        (lambda nir: nir.rename(nir.with_name("ir")), "no pictures in .*nir"),
        (lambda nir: Image.new("L", (9, 9)).save(nir / "1.png"), "112x96 and .* is 9x9"),
        (lambda nir: Image.new("L", (9, 9)).save(nir / "1.bmp"), "the same name"),
        (lambda nir: (nir / "1.png").write_text("no"), "cannot read the image"),
    ],
)
def test_bad_folders_are_refused(tmp_path, spoil, message):
    spoil(save_pairs(tmp_path, 2) / "nir")
    with pytest.raises(DataError, match=message):
        read_pairs(tmp_path)


def test_too_little_data_is_refused(tmp_path):
    with pytest.raises(DataError, match="needs 128 pixels a side"):
        read_pairs(save_pairs(tmp_path, 1), 128)
    with pytest.raises(DataError, match="at least two pairs"):
        hold_out(read_pairs(tmp_path))


@pytest.mark.parametrize(("count", "held"), [(2, 1), (127, 13), (1000, 16)])
def test_held_out_pairs_are_not_trained_on(count, held):
    kept, out = hold_out(range(count))
    assert (sorted(kept + out), len(out)) == (list(range(count)), held)


def test_the_simulation_spans_daylight_to_darkness_and_good_nir_to_dead():
    pytest.importorskip("cv2")
    from edgekit.models.fusion.simulation import draw_sample

    pairs = [Pair("", *scene(128, 128, seed), green_mean=0.2) for seed in range(4)]
    random = np.random.default_rng(0)
    samples = [draw_sample(pairs, 32, random) for _ in range(400)]
    assert all(part.dtype == np.float32 and np.isfinite(part).all() for sample in samples for part in sample)
    scores = [psnr(255 * colour, 255 * truth) for colour, _, truth in samples]
    assert np.percentile(scores, 20) < 13
    assert np.percentile(scores, 99) > 45
    assert abs(np.median([(colour - truth).mean() for colour, _, truth in samples])) < 0.08
    live = [sample for sample in samples if np.ptp(sample.nir)]
    likeness = np.array([np.corrcoef(nir.ravel(), truth.mean(2).ravel())[0, 1] for _, nir, truth in live])
    assert 0.02 < 1 - len(live) / len(samples) < 0.12
    assert 0.5 < np.mean(likeness > 0.8) < 0.8
