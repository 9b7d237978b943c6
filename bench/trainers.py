"""One side of a training benchmark, in a process of its own."""

import gzip
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice
from multiprocessing import get_context
from pathlib import Path

import fastcbow

SETTINGS = {
    "window": 2,
    "dim": 300,
    "architecture": "cbow",
    "loss": "negative",
    "negative": 5,
    "epochs": 5,
    "lr": 0.05,
    "min_count": 5,
    "sample": 1e-4,  # gensim's best on text
    "threads": 2,
}


def time_call(function):
    """Return the result and the seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def convert_to_gensim_options(options):
    names = {"dim": "vector_size", "lr": "alpha", "threads": "workers"}
    converted = {names.get(name, name): value for name, value in options.items()}
    converted["sg"] = converted.pop("architecture") == "skipgram"
    converted.pop("subwords", None)  # FastText's n-grams are those of 3 to 6 as well
    return converted | ({"hs": 1, "negative": 0} if converted.pop("loss") == "hierarchical" else {})


class Trainer:
    """`tool` trains on the text at `path`, which it is handed in the given `form`."""

    def __init__(self, tool, path, form, options):
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        self._pool.submit(_prepare_run, tool, path, form, SETTINGS | options).result()

    def train(self):
        self._pool.submit(_run_training).result()

    def score_last_run(self, corpora, name):
        """The quality of the last vectors."""
        with self._pool:
            return self._pool.submit(_score_result, corpora, name).result()


_state = {}


def _prepare_run(tool, path, form, options):
    """Everything that is not timed: imports, the input's lists, and a small run to load the kernels."""
    _state["output"] = path.with_name(f"{tool}-vectors")
    _state["subwords"] = "subwords" in options
    if form == "command":
        command = _build_command(tool, path, options, _state["output"])
        _state["train"] = lambda: subprocess.check_call(command, stderr=subprocess.DEVNULL) or None
        return
    train = {"fastcbow": _train_fastcbow, "gensim": _train_gensim}[tool]
    with path.open("rb") as lines:
        (head := path.with_name("head.txt")).write_bytes(b"".join(islice(lines, 5000)))
    train(_build_source(head, form), options | {"min_count": 1})
    source = _build_source(path, form)
    _state["train"] = lambda: train(source, options)


def _build_source(path, form):
    """A function that gives the input afresh."""
    if form == "gzip":
        (packed := path.with_suffix(".txt.gz")).write_bytes(gzip.compress(path.read_bytes(), 1))
        return lambda: packed
    if form == "file":
        return lambda: path
    tokens = [line.split() for line in path.read_text("utf-8").splitlines()]
    if form == "flat list":
        tokens = list(chain.from_iterable(tokens))
    return lambda: iter(tokens) if form == "generator" else tokens


def _train_fastcbow(source, options):
    return fastcbow.fit(source(), **options)


def _train_gensim(source, options):
    """gensim takes neither a flat list nor a generator, so its user makes sentences of them."""
    from gensim.models import FastText
    from gensim.models.word2vec import LineSentence, Word2Vec

    source_value = source()
    if isinstance(source_value, Path):
        source_value = (
            {"sentences": LineSentence(source_value)}
            if source_value.suffix == ".gz"
            else {"corpus_file": str(source_value)}
        )
    elif isinstance(source_value, list) and isinstance(source_value[0], str):
        source_value = {
            "sentences": [
                source_value[offset : offset + 10_000] for offset in range(0, len(source_value), 10_000)
            ]
        }
    else:
        source_value = {"sentences": list(source_value)}
    return (FastText if "subwords" in options else Word2Vec)(
        **source_value, **convert_to_gensim_options(options)
    ).wv


def _build_command(tool, path, options, output):
    if tool == "fastcbow":
        flags = [
            f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in options.items()
        ]
        flags.append("--format=npz" if "subwords" in options else "--format=binary")
        return [sys.executable, "-m", "fastcbow", "train", path, "-o", output, *flags]
    if tool == "gensim":
        model = f"gensim.models.Word2Vec(corpus_file={str(path)!r}, **{convert_to_gensim_options(options)})"
        script = f"import gensim; {model}.wv.save_word2vec_format({str(output)!r}, binary=True)"
        return [sys.executable, "-c", script]
    names = {"window": "ws", "negative": "neg", "epochs": "epoch", "min_count": "minCount", "sample": "t"}
    names |= {"threads": "thread", "dim": "dim", "lr": "lr"}
    flags = [text for name, flag in names.items() for text in (f"-{flag}", str(options[name]))]
    _state["output"] = output.with_suffix(".bin" if "subwords" in options else ".vec")
    flags += [] if "subwords" in options else ["-maxn", "0"]
    return ["fasttext", options["architecture"], "-input", path, "-output", output, *flags]


def _run_training():
    _state["result"] = None  # two models at once would take twice the memory
    _state["result"] = _state["train"]()


def _score_result(corpora, name):
    vectors = trained = fastcbow.load(_state["output"]) if _state["result"] is None else _state["result"]
    if not isinstance(trained, fastcbow.Vectors):
        vectors = fastcbow.Vectors(trained.index_to_key, trained.vectors)
    oov_scores = [corpora.score_oov_words(name, vectors, trained.__getitem__)] if _state["subwords"] else []
    return corpora.score_quality(name, vectors) + oov_scores
