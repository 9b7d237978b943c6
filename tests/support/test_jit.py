"""The kernel disk cache, tested on a copy of the package with a small kernel added."""

import re
import shutil
from collections import namedtuple
from functools import partial
from pathlib import Path

import numba
import pytest

import fastcbow

KERNEL = """
from fastcbow._support.jit import jit_kernel
from fastcbow.number import NUMBER

@jit_kernel
def get_number():
    return NUMBER
"""
IMPORT = "from fastcbow.probe import get_number\n"
CALL = "print(get_number(), 'loaded' if get_number.stats.cache_hits else 'compiled')\n"
EDIT = "open(fastcbow.number.__file__, 'w').write('NUMBER = 22')\n"


@pytest.fixture
def run_script(python, tmp_path):
    package = tmp_path / "fastcbow"
    shutil.copytree(Path(fastcbow.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "probe.py").write_text(KERNEL)
    (package / "number.py").write_text("NUMBER = 1")
    return partial(python, "-Pc", PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(tmp_path / "cache"))


def test_a_corrupt_cache_file_is_recompiled_and_rewritten(run_script):
    """Each `reload_kernel()` creates a new dispatcher, which must read the disk cache."""
    script = """
import os, pathlib
from fastcbow._support.jit import jit_kernel

def reload_kernel():
    kernel = jit_kernel(get_number.py_func)
    return kernel(), bool(kernel.stats.cache_hits)

def zero_middle(data):
    eighth = len(data) // 8
    return data[: 2 * eighth] + bytes(eighth) + data[3 * eighth :]

get_number()
for file in sorted(pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nb?")):
    for corrupt in lambda data: b"", lambda data: data[:-9], lambda data: bytes(len(data)), zero_middle:
        file.write_bytes(corrupt(file.read_bytes()))
        print(reload_kernel(), reload_kernel())
"""
    assert run_script(IMPORT + script) == "(1, False) (1, True)\n" * 8


@pytest.mark.parametrize(
    "prelude",
    [
        IMPORT + EDIT,
        "import fastcbow._support.jit, fastcbow.number\n" + EDIT + IMPORT,
        "import fastcbow.number\n" + EDIT + IMPORT,
    ],
    ids=["after the imports", "between two imports", "before Numba is imported"],
)
def test_old_code_is_not_kept_for_edited_sources(run_script, prelude):
    assert run_script("import fastcbow\n" + prelude + CALL) == "1 compiled\n"
    assert run_script(IMPORT + CALL) == "22 compiled\n"


def test_an_edit_replaces_the_old_files(run_script, tmp_path):
    assert run_script(IMPORT + CALL) == "1 compiled\n"
    old = set(tmp_path.rglob("*.nb?"))
    (tmp_path / "fastcbow" / "number.py").write_text("NUMBER = 22")
    assert run_script(IMPORT + CALL) == "22 compiled\n"
    new = set(tmp_path.rglob("*.nb?"))
    assert len(new) == len(old) == 2 and not new & old


def test_methods_leave_other_tuples_fields_alone():
    fastcbow.fit(list("abc"), epochs=1)
    foreign_tuple = namedtuple("Foreign", "backward forward")(1.5, 2)
    assert numba.njit(lambda pair: pair.backward + pair.forward)(foreign_tuple) == 3.5


def test_only_one_module_imports_numbas_private_api():
    paths = Path(fastcbow.__file__).parent.rglob("*.py")
    pattern = re.compile(r"(from|import) numba\.(core|cpython|np|misc)\b")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == ["jit.py"]
