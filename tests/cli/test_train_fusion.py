from pathlib import Path

import numpy as np
import pytest

from edgekit.bundle import open_bundle
from edgekit.models.fusion.protocol import darken, psnr
from edgekit.streaming.fuser import Fuser
from tests.support.scenes import save_pairs, scene

torch = pytest.importorskip("torch")
pytest.importorskip("cv2")

from edgekit.models.fusion.edge import EdgeNetwork  # noqa: E402
from edgekit.models.fusion.network import pack, unpack  # noqa: E402


def test_from_pairs_to_a_bundle_that_matches_the_network(edgekit):
    save_pairs(Path("pairs"), 3)
    result = edgekit("train", "fusion", "--data", "pairs", "-o", "own.edgekit", "--steps", 4, "--json").json
    assert (result["bundle"], result["onnx"], result["resumed_from"]) == ("own.edgekit", "own.onnx", 0)

    network, weights = EdgeNetwork(), torch.load("own.finish.ckpt")["record"][-1]
    network.load_state_dict({name: weights[f"network.{name}"] for name in network.state_dict()})
    sparse = {layer.name for layer in open_bundle("own.edgekit").manifest.layers if layer.sparsity != "dense"}
    assert sparse >= {name.removesuffix(".weight") for name in network.sparse_weights()}

    bgr, nir = scene(48, 80, seed=9)
    dark, gain = darken(bgr, 4, np.random.default_rng(0))
    inputs = (
        torch.tensor(part).float().permute(2, 0, 1)[None] / 255 for part in (dark * gain, nir[..., None])
    )
    with torch.no_grad():
        expected = 255 * unpack(network(*map(pack, inputs)))[0].permute(1, 2, 0).clamp(0, 1).numpy()
    with (
        Fuser("own.onnx", backend="onnxruntime") as exact,
        Fuser("own.edgekit", backend="onnxruntime") as int8,
    ):
        np.testing.assert_allclose(exact(dark, nir, gain), expected, atol=0.51)
        assert psnr(int8(dark, nir, gain), expected) > 40

    changed = edgekit("train", "fusion", "--data", "pairs", "-o", "own.edgekit", "--steps", 5)
    assert "steps was 4 and is now 5" in changed.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "no pictures in"),
        (("--preset", "huge"), "choose from edge"),
        (("--device", "tpu"), "no device 'tpu'"),
        (("-o", "net.pt"), "expected a file such as"),
        (("-o", "absent/net.onnx"), "missing or read-only"),
        (("-o", "mine.edgekit"), "would replace mine.onnx"),
    ],
)
def test_mistakes_are_found_before_training(edgekit, options, message):
    Path("mine.onnx").touch()
    assert message in edgekit("train", "fusion", "--data", "absent", *options).error
