import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgekit.bundle import Accuracy
from edgekit.profiling import applications, metering
from tests.profiling.benches import OrinNano
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier

QUICKLY = ("--seconds", 0.02, "--backend", "onnxruntime", "--sensor", "none")


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A steady 10 W. The wait for idle power is left out, because here it would take real seconds."""
    OrinNano(tmp_path / "host", lambda _: 10)
    monkeypatch.setattr(metering, "idle_window", lambda _: None)
    return "--host-root", tmp_path / "host"


def test_a_bundle_against_a_plain_model(edgekit):
    accuracy = Accuracy(samples=50, sources=50, metric="top-1", source_score=80, bundle_score=79.25)
    save_bundle("net.edgekit", int8_classifier(), accuracy=accuracy)
    onnx.save(int8_classifier(), "net.onnx")
    files = ("--html", "out.html", "--csv", "out.csv", "--trace", "out.json")
    result = edgekit("profile", "net.edgekit", "net.onnx", "--rate", 500, "--layers", *files, *QUICKLY)
    assert result.status == 0
    for text in (
        "top-1 79.25%, from 80.00%",
        "Speed against the first",
        "of 10 at 500 Hz",
        "not measured",
        "outer",
    ):
        assert text in result.out
        assert text in Path("out.html").read_text()
    assert "outer" in Path("out.csv").read_text()
    assert json.loads(Path("out.json").read_text())["traceEvents"]


def test_a_regression_fails_after_the_report_is_written(edgekit):
    save_bundle("net.edgekit", accumulator())
    old = edgekit("profile", "net.edgekit", "--json", *QUICKLY).json
    assert (old["format_version"], old["results"][0]["energy"]) == (1, None)
    old["results"][0]["latency"] |= {"p50_ms": 1e-6, "p99_ms": 1e6}
    Path("old.json").write_text(json.dumps(old))
    limits = ("--limit", "p50=5%", "--limit", "p99=5")
    result = edgekit("profile", "net.edgekit", "--baseline", "old.json", *limits, "--json", *QUICKLY)
    assert result.status == 1
    assert [check["passed"] for check in json.loads(result.out)["checks"]] == [False, True]
    assert "error: worse than the baseline\nFAILED: p50 of net.edgekit" in result.err


def test_a_model_that_synthetic_inputs_do_not_suit(edgekit):
    graph = GraphBuilder()
    onnx.save(
        graph.model({graph.node("Reshape", graph.input("x", ["n"]), np.int64([2, 2])): [2, 2]}), "net.onnx"
    )
    assert "--input" in edgekit("profile", "net.onnx", *QUICKLY).error
    np.save("x.npy", np.zeros(4, np.float32))
    (result,) = edgekit("profile", "net.onnx", "--input", "x.npy", "--json", *QUICKLY).json["results"]
    assert result["model"]["inputs"] == {"x": [4]}


def test_an_application_against_a_budget(edgekit, board):
    command = (sys.executable, "-c", "import time; print('hello'); time.sleep(0.3)", "--json")
    result = edgekit("profile", *board, "--budget", 15, "--battery", 40, "--json", "--", *command)
    (figures,) = result.json["results"]
    assert "hello" in result.err
    assert figures["exit_status"] == 0
    assert figures["budget"]["peak_headroom_watts"] == pytest.approx(5, rel=0.01)
    assert figures["budget"]["battery_hours"] == pytest.approx(4, rel=0.01)
    assert "carrier board" in result.json["sensor"]["leaves_out"]


def test_an_application_is_stopped_even_if_it_ignores_that(edgekit, board, monkeypatch):
    monkeypatch.setattr(applications, "_GRACE_S", 0.1)
    stubborn = ("sh", "-c", "trap '' INT TERM; exec sleep 600")
    (result,) = edgekit("profile", *board, "--seconds", 0.3, "--json", "--", *stubborn).json["results"]
    assert result["exit_status"] is None


def test_an_application_that_fails(edgekit, board):
    result = edgekit("profile", *board, "--", "sh", "-c", "exit 3")
    assert (result.status, "Mean power" in result.out, "ended with status 3" in result.err) == (1, True, True)
    assert "not a program" in edgekit("profile", "--", "./absent").error


def test_a_tegrastats_log(edgekit):
    Path("log").write_text("RAM 1/2MB VDD_IN 7000mW/1mW\n" * 11)
    result = edgekit("profile", "--tegrastats", "log", "--interval", 500, "--html", "out.html", "--json")
    assert result.json["results"][0]["energy"]["joules"] == 35


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a.onnx", "--", "true"],
        ["--rate", 10, "--", "true"],
        ["a.onnx", "--rate", 0],
        ["a.onnx", "--seconds", "nan"],
        ["a.onnx", "--limit", "p50"],
        ["a.onnx", "--sensor", "wall"],
        ["a.onnx", "--interval", 5],
        ["a.onnx", "--html", "absent/out.html"],
        ["a.onnx", "--baseline", "old.json", "--trace", "old.json"],
    ],
)
def test_wrong_usage(edgekit, arguments):
    assert edgekit("profile", *arguments).status == 2


def test_profiling_needs_no_torch(tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", accumulator())
    code = (
        "import sys, edgekit; edgekit.profile(edgekit.load(sys.argv[1]), seconds=0.01, sensor='none')"
        ".save_html(sys.argv[2]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path, tmp_path / "out.html"], check=True)
