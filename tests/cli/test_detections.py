import pytest
from PIL import Image

from edgekit import export_model
from tests.export.test_metrics import square_finder, squares


@pytest.fixture
def truths(edgekit, tmp_path):
    export_model(square_finder(), "net.edgekit")
    (tmp_path / "val").mkdir()
    frames, truths = zip(*map(squares, range(6)), strict=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"val/{index}.png")
    return truths


def test_run_gives_boxes_in_the_pictures_own_pixels(edgekit, truths):
    (result,) = edgekit("run", "net.edgekit", "val/0.png", "--json").json["results"]
    assert sorted((box["index"], box["box"]) for box in result["boxes"]) == [
        (label, [left, top, left + 16, top + 16]) for label, left, top in sorted(truths[0])
    ]
    _, left, top = truths[0][0]
    assert f"(1.00) at {left} {top} {left + 16} {top + 16}" in edgekit("run", "net.edgekit", "val/0.png").out


def test_eval_gives_a_detectors_map(edgekit, truths, tmp_path):
    assert "has no boxes" in edgekit("eval", "net.edgekit", "val").error
    (tmp_path / "val/0.txt").touch()
    assert "no box of any class that the model knows" in edgekit("eval", "net.edgekit", "val").error
    for index, truth in enumerate(truths):
        # A pixel off is an overlap of 15/17, which passes 8 of the 10 thresholds.
        lines = [f"{label} {(left + 9) / 64} {(top + 8) / 32} 0.25 0.5\n" for label, left, top in truth]
        (tmp_path / "val" / f"{index}.txt").write_text("".join(lines))
    scores = edgekit("eval", "net.edgekit", "val", "--json").json
    assert (scores["map50_95"], scores["map50"]) == pytest.approx((80, 100))
