"""The examples in the manual and in the docstrings run, and the manual's links resolve."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import fastcbow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "fastcbow").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def list_examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))


def run_examples(examples, page):
    namespace = {"__name__": "__main__"}
    for example in examples:
        exec(compile(example, page.name, "exec"), namespace)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_without_pytorch_run_in_order(page):
    run_examples([example for example in list_examples(page) if "import torch" not in example], page)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "import torch" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_with_pytorch_run_in_order(page):
    pytest.importorskip("torch", reason="PyTorch is in the bench extra, since it takes gigabytes")
    run_examples(list_examples(page), page)


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_their_output(name):
    result = doctest.testmod(import_module(name), extraglobs={"fastcbow": fastcbow, "np": np})
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
