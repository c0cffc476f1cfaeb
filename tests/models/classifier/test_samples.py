import io

import numpy as np
import pytest

from edgekit.data import preprocess
from edgekit.errors import DataError
from edgekit.progress import ProgressDisplay

pytest.importorskip("torch")

from edgekit.models.classifier.network import USUAL_STEPS
from edgekit.models.classifier.samples import Listing, Samples

PICTURES = np.random.default_rng(0).integers(0, 256, (20, 32, 40, 3), np.uint8)


def samples_of(tmp_path, **changes):
    np.savez(tmp_path / "data.npz", images=PICTURES, labels=np.arange(20))
    steps = USUAL_STEPS.model_copy(update=changes)
    return Samples.read(Listing.of([tmp_path / "data.npz"]), steps, ProgressDisplay(shown=False))


@pytest.mark.parametrize(
    "changes", [{"color": "bgr"}, {"color": "gray", "mean": (0.5,), "std": (0.2,), "height": 9}]
)
def test_training_sees_what_an_engine_will(tmp_path, changes):
    samples = samples_of(tmp_path, **changes)
    expected = np.concatenate([preprocess(picture, samples.steps, order="rgb") for picture in PICTURES])
    np.testing.assert_allclose(samples.part(0, 20)[0], expected, atol=1e-6)


@pytest.mark.parametrize("flip", [True, False])
def test_batches_are_shifted_pictures_that_were_not_held_out(tmp_path, flip):
    samples, held_out = samples_of(tmp_path, width=40).hold_out()
    values, labels = samples.draw(18, flip, np.random.default_rng(0))
    assert sorted([*labels.tolist(), *held_out.part(0, 9)[1].tolist()]) == list(range(20))
    middles = np.lib.stride_tricks.sliding_window_view(PICTURES[labels], (24, 30, 3), (1, 2, 3))
    found = [
        (middles == middle[:, None, None, None]).all((4, 5, 6)).any((1, 2, 3))
        for middle in (values.numpy()[:, 4:-4, 5:-5], values.numpy()[:, 4:-4, -6:4:-1])
    ]
    assert (found[0] | found[1]).all()
    assert found[1].any() == flip


def test_a_full_disk_is_one_error(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def flush(self):
            raise OSError("No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", Full)
    with pytest.raises(DataError, match="to a larger disk"):
        samples_of(tmp_path)
