"""`make gpu-check`, rehearsed on stand-ins and tiny models."""

import json
import os
from functools import partial

import pytest

from benchmarks import gpu_check

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from benchmarks import gpu_sections  # noqa: E402

TINY = partial(
    timm.models.VisionTransformer, img_size=8, patch_size=4, embed_dim=16, depth=1, num_heads=2, num_classes=4
)


@pytest.mark.parametrize(("section", "count"), [("layers", 2), ("vit-b", 1), ("training", 4)])
def test_a_section_writes_its_rows(cusparselt, monkeypatch, tmp_path, section, count):
    small = {
        "DEVICE": torch.device("cpu"),
        "TIMED_SECONDS": 0.001,
        "METERED_SECONDS": 0.001,
        "LAYERS": [(16, 32, 0, 2, 3), (8, 8, 3, 1, 4)],
        "MODELS": {"vit-b": TINY},
        "TRAINED": {"vit-b": TINY},
        "BATCHES": [2],
        "SIDE": 8,
    }
    for name, value in small.items():
        monkeypatch.setattr(gpu_sections, name, value)
    assert gpu_sections.main([section, tmp_path / "rows"]) == 0
    rows = list(map(json.loads, (tmp_path / "rows").read_text().splitlines()))
    assert len(rows) == count
    assert all({"p50_ms", "mj"} <= row.get("sparse", row).keys() for row in rows)


def test_a_section_that_hangs_is_stopped_and_the_limits_add_up_to_under_8_minutes(tmp_path):
    result, _ = gpu_check.run_section("layers", 0.01, tmp_path, dict(os.environ))
    assert (result["status"], result["rows"]) == ("out of time", [])
    assert sum(gpu_check.SECONDS.values()) < 8 * 60
    assert set(gpu_check.SECONDS) == {"tests", *gpu_sections.SECTIONS}
