"""A bundle that users already have must go on working. If this fails, mend the code and not the file."""

import numpy as np
import pytest

import edgekit
from tests.support.bundles import FORMAT_1


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_a_bundle_of_format_1_opens_and_runs(backend):
    frame = np.arange(24 * 32 * 3).reshape(24, 32, 3).astype(np.uint8)
    with edgekit.load(FORMAT_1, backend) as engine:
        manifest, scores = engine.manifest, engine(engine.preprocess(frame))
    assert (manifest.format_version, manifest.producer) == (1, "edgekit 0.1.0")
    assert [layer.sparsity for layer in manifest.layers] == ["dense", "2:4 paired", "2:4"]
    assert manifest.accuracy.metric == "top-1"
    np.testing.assert_allclose(scores[0, :4], [0.214, -0.607, 0.698, 0.436], atol=0.02)
