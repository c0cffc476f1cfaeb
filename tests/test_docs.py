"""The manual's examples run, and its links lead somewhere."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

from edgekit import load
from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import int8_classifier
from tests.support.pictures import save_plain

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


API = re.findall(r"^## `(.*?)`(.*?)(?=^## |\Z)", (ROOT / "docs/api.md").read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("name", "section"), API, ids=[name for name, _ in API])
def test_the_reference_has_each_public_name_with_its_real_arguments(name, section):
    module = importlib.import_module(name)
    assert set(module.__all__) <= set(re.findall(r"`(\w+)[`(]", section))
    for called, arguments in re.findall(r"`(\w+)\((.*?)\)`", section):
        if called != "close":
            real = inspect.signature(getattr(module, called)).parameters
            assert set(re.findall(r"\w+", arguments)) <= set(real)


def test_the_jetson_examples_run(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load(save_bundle("net.edgekit", int8_classifier(), preprocessing=STEPS), "tensorrt").close()
    photo, names = save_plain(tmp_path / "photo.jpg"), {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/jetson.md").read_text(), re.DOTALL):
        exec(textwrap.dedent(example), names)
    with load("net.edgekit", "tensorrt") as engine:
        assert list(names["classify"](engine, [photo] * 3)) == [names["scores"].argmax()] * 3


@pytest.mark.parametrize("name", ["README.md", "docs/runtime.md", "docs/bundle.md", "docs/profiling.md"])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_bundle("net.edgekit", int8_classifier(), preprocessing=STEPS)
    save_plain(tmp_path / "photo.jpg")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
