"""A first run that needs no download: training on the prose in Python's own standard library."""

import re
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from fastcbow.corpus import Corpus
from fastcbow.training.fitting import fit

QUERY_WORDS = ["file", "error", "integer", "three", "tuple", "socket", "thread", "windows", "month", "larger"]
_EXCLUDED_DIRECTORIES = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}


def iter_paragraphs() -> Iterator[str]:
    """Yield the paragraphs of the docstrings, the comments and the language reference of `help`."""
    library = Path(sysconfig.get_path("stdlib"))
    packages = [
        path for path in library.iterdir() if path.is_dir() and path.name not in _EXCLUDED_DIRECTORIES
    ]
    files = [*library.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    for file in sorted(
        file for file in files if _EXCLUDED_DIRECTORIES.isdisjoint(file.relative_to(library).parts)
    ):
        source = file.read_text("utf-8", "replace")
        if file.parent.name == "pydoc_data":  # all prose, in string literals
            texts = [re.sub(r"\\n", "", source.replace("'\\n'", ""))]
        else:
            texts = re.findall(r'(?s:""".*?""")|# .*(?:\n *#.*)*', source)
        for text in texts:
            yield from (part for part in re.split(r"\n[ #]*\n", text) if ">>>" not in part)


def run_demo() -> Iterator[str]:
    """Train, and yield each line of output as soon as it is available."""
    corpus = Corpus(re.findall(r"\b[a-z]+\b", text.lower()) for text in dict.fromkeys(iter_paragraphs()))
    yield f"Training on {len(corpus):,} words of prose from Python's standard library."
    start = time.perf_counter()
    model = fit(corpus, dim=100)
    seconds = time.perf_counter() - start
    yield f"Learned {len(model):,} words in {seconds:.1f} s, including any compilation. Nearest neighbors:\n"
    for word in QUERY_WORDS:
        if word in model:
            yield f"  {word:<9}" + ", ".join(neighbor for neighbor, _ in model.most_similar(word, topn=6))
    yield "\nNow on your own text:  fastcbow train text.txt -o model.npz --tokenizer words --lowercase"
