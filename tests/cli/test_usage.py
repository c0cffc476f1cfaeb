from importlib.metadata import version

import pytest


def test_the_version_is_the_distributions(edgekit):
    assert edgekit("--version").out == f"edgekit {version('edgekit-sdk')}\n"


@pytest.mark.parametrize(
    "line",
    [
        "unknown",
        "run net.edgekit",
        "run net.edgekit x.npy --threads 0",
        "run net.edgekit x.npy --threads 999",
        "run net.edgekit x.npy --backend gpu",
        "run net.edgekit x.npy -o net.edgekit",
        "export net.onnx --precision int4",
        "export net.onnx --min-sparse 70",
        "export net.onnx --scale 1/0",
        "export net.onnx --mean a,b",
        "export net.onnx --size 1x2x3",
    ],
)
def test_wrong_usage_exits_with_2(edgekit, line):
    result = edgekit(*line.split())
    assert (result.status, result.out) == (2, "")
    assert "Usage: edgekit" in result.err


@pytest.mark.parametrize("line", ["inspect {}", "run {} x.npy", "eval {} photos", "export {}"])
@pytest.mark.parametrize("name", ["[red]absent.edgekit", "[/]absent.onnx"])
def test_a_missing_file_exits_with_1_and_is_named(edgekit, line, name):
    assert name in edgekit(*line.format(name).split()).error
