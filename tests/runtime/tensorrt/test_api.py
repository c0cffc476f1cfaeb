"""typings/tensorrt.pyi, to which mypy holds the code, against what TensorRT's bindings really have.

$EDGEKIT_TENSORRT_API may name a folder of listings: for each version, a JSON object that maps every public
name, such as "Builder.create_network", to the first line of its docstring or to its value.
"""

import ast
import importlib
import json
import os
import re
import sys
from pathlib import Path

import pytest

from edgekit.runtime.tensorrt import log

STUB = (Path(__file__).parents[3] / "typings/tensorrt.pyi").read_text()
LISTINGS = os.environ.get("EDGEKIT_TENSORRT_API")

# The bindings' types for which the stub states what the code passes or gets. They convert by themselves.
SPELLINGS = {
    r"[\w.]*tensorrt(_rtx)?\.|nvonnxparser::I| \| None": "",
    r"typing\.SupportsInt": "int",
    r"typing\.SupportsFloat": "float",
    r"^(typing_extensions\.|collections\.abc\.)?[Bb]uffer$": "bytes",
    r"^tuple(\[int, \.\.\.\])?$": "Dims",
    r"^ILogger\.Severity$": "Any",
}


def members():
    """Each name in the stub, with its node and whether version 11 has it too."""
    lines = STUB.splitlines()
    for owner in ast.parse(STUB).body:
        if isinstance(owner, ast.ClassDef):
            yield owner.name, owner, True
            for node in owner.body:
                target = getattr(node, "target", None) or getattr(node, "targets", [node])[0]
                if name := getattr(target, "id", None) or getattr(target, "name", None):
                    yield f"{owner.name}.{name}", node, "10.x only" not in lines[node.lineno - 1]


def plain(spelling):
    for pattern, replacement in SPELLINGS.items():
        spelling = re.sub(pattern, replacement, spelling)
    return spelling


def accepts(signature, function):
    """Whether a pybind11 signature takes the stub's arguments, by position, and returns its type."""
    listed, _, returned = re.sub(r"<[^>]*>", "", signature).partition("(")[2].rpartition(") -> ")
    parameters = [
        parameter.partition(": ")[2].partition(" =") for parameter in re.split(r", (?=\w+: )", listed)
    ][1:]
    ours = [plain(ast.unparse(argument.annotation)) for argument in function.args.posonlyargs[1:]]
    return (
        [plain(kind) for kind, _, _ in parameters[: len(ours)]] == ours
        and all(has_default for _, has_default, _ in parameters[len(ours) :])
        and plain(returned) == plain(ast.unparse(function.returns))
    )


def mismatches(describe, *, is_10, stub_members=None):
    """`describe` gives a name's docstring, or None if there is no such name."""
    found = []
    for name, node, is_in_11 in stub_members or members():
        text = describe(name)
        if not (is_10 or is_in_11):
            found += [] if text is None else [f"{name} is not only in 10.x"]
        elif text is None:
            found += [] if "__" in name else [f"{name} is missing"]  # Special methods are not listed.
        elif isinstance(node, ast.FunctionDef):
            signatures = re.findall(rf"^(?:\d+\. )?({node.name}\(self: .*)", text, re.MULTILINE)
            if signatures and not any(accepts(signature, node) for signature in signatures):
                found.append(f"{name} is {signatures}")
    return found


def docstrings_of(module):
    def describe(name):
        value = module
        for part in name.split("."):
            value = getattr(value, part, None)
        return None if value is None else str(value.__doc__)

    return describe


def test_against_tensorrt_rtx():
    """Its API is that of version 11. Unlike a listing, it also shows constructors and every overload."""
    describe = docstrings_of(pytest.importorskip("tensorrt_rtx"))
    assert mismatches(describe, is_10=False) == []
    documented = describe("IOutputAllocator")
    assert "reallocate_output_async(self, tensor_name, memory, size, alignment, stream)" in documented
    assert "notify_shape(self, tensor_name, shape)" in documented


def test_tensorrt_rtx_registers_plugins_with_the_logger_that_edgekit_has(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", module := pytest.importorskip("tensorrt_rtx"))
    assert isinstance(module.init_libnvinfer_plugins(log.logger(), ""), bool)


@pytest.mark.tensorrt
@pytest.mark.parametrize("board", ["real"], indirect=True)
def test_against_the_installed_tensorrt(board):
    module = importlib.import_module("tensorrt")
    assert mismatches(docstrings_of(module), is_10=module.__version__.startswith("10.")) == []


@pytest.mark.skipif(not LISTINGS, reason="$EDGEKIT_TENSORRT_API is not set")
@pytest.mark.parametrize("version", ["10.3", "10.16", "11.4"])
def test_against_the_listings(version):
    listing = {
        name: str(text) for name, text in json.loads(Path(LISTINGS, f"{version}.json").read_text()).items()
    }
    assert mismatches(listing.get, is_10=version.startswith("10.")) == []
    assert "init_libnvinfer_plugins" in listing


@pytest.mark.parametrize(
    "listed",
    [
        None,
        "create_network(self: tensorrt.Builder) -> tensorrt.INetworkDefinition",
        "create_network(self: tensorrt.Builder, flags: str) -> tensorrt.INetworkDefinition",
        "create_network(self: tensorrt.Builder, flags: int, more: int) -> tensorrt.INetworkDefinition",
        "create_network(self: tensorrt.Builder, flags: int = 0) -> bool",
    ],
)
def test_a_difference_is_noticed(listed):
    one = [member for member in members() if member[0] == "Builder.create_network"]
    right = "create_network(self: tensorrt.Builder, flags: int = 0) -> tensorrt.INetworkDefinition"
    assert not mismatches(lambda name: right, is_10=True, stub_members=one)
    assert mismatches(lambda name: listed, is_10=True, stub_members=one)
