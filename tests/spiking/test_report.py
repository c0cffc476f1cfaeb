import csv
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.cli import app
from edgekit.spiking import SpikingNetwork
from tests.export.networks import pictures, resnet
from tests.support.bundles import STEPS
from tests.support.pictures import save_plain

X = pictures(1, seed=1)


@pytest.fixture(scope="module")
def report(exported):
    with edgekit.load(exported("resnet", 4).path) as engine:
        return edgekit.profile(engine, X, seconds=0.05, sensor="none")


def test_the_figures_are_those_of_the_profiled_input(exported, report, tmp_path):
    spikes, activity = report.results[0].spikes, SpikingNetwork(exported("resnet", 4).path).record(X)
    assert (spikes.latency_steps, spikes.synaptic_operations) == (20, activity.synaptic_operations)
    assert [layer.rate for layer in spikes.layers] == [layer.spikes.mean() for layer in activity.layers]
    assert "not on a CPU or GPU" in str(report)
    assert "synthetic" not in str(report)
    report.save_csv(tmp_path / "report.csv")
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert rows[0]["spikes.steps"] == "4"
    assert [row["row"] for row in rows].count("spikes.layers") == len(activity.layers)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_draws_every_spike_that_it_sampled(browser, report, tmp_path, width):
    report.save_html(tmp_path / "report.html")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    sampled = sum(train.count("1") for layer in report.results[0].spikes.layers for train in layer.trains)
    assert (
        page.get_by_role("img", name="Spike raster").locator("path").get_attribute("d").count("M") == sampled
    )
    for title in ("Spike raster", "Rates per layer", "Accuracy against steps"):
        for box in (
            page.get_by_role("img", name=title)
            .locator("path")
            .evaluate_all(
                "all => all.map(p => p.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
            )
        ):
            assert 0 <= min(box) <= max(box) <= 100
    assert page.locator(".estimates .name").all_inner_texts() == ["spiking", "INT8", "INT8 skipping zeros"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


def test_the_command_exports_and_says_so(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    onnx.save(resnet(), "net.onnx")
    np.save("calib.npy", pictures(16))
    app(["export", "net.onnx", "--calib", "calib.npy", "--spiking", "7", "--json"], standalone_mode=False)
    assert json.loads(capfd.readouterr().out)["spiking"]["steps"] == 7
    app(["inspect", "net.edgekit"], standalone_mode=False)
    assert "7 steps, in 5 layers of neurons" in capfd.readouterr().out


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    pytest.importorskip("snntorch")
    monkeypatch.chdir(tmp_path)
    edgekit.export_model(resnet(), "net.edgekit", calib=pictures(8), spiking=12, preprocessing=STEPS)
    save_plain(tmp_path / "photo.jpg")
    page = (Path(__file__).parents[2] / "docs/spiking.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
