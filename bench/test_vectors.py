"""Queries and files beside gensim, at 90,000 x 300: `pytest bench/test_vectors.py`.

The vectors are random and the analogies made up, unless FASTCBOW_BENCH_VECTORS and
FASTCBOW_BENCH_ANALOGIES name files.
"""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from gensim.models import KeyedVectors

import fastcbow
from bench import report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vectors():
    if path := os.environ.get("FASTCBOW_BENCH_VECTORS"):
        return fastcbow.load(path)
    matrix = np.random.default_rng(0).standard_normal((90_000, 300), np.float32) / 5
    return fastcbow.Vectors([f"w{row}" for row in range(len(matrix))], matrix)


@pytest.fixture(scope="module")
def baseline(vectors):
    keyed_vectors = KeyedVectors(vectors.vectors.shape[1])
    keyed_vectors.add_vectors(vectors.words, vectors.vectors)
    keyed_vectors.fill_norms()
    return keyed_vectors


@pytest.fixture
def compare_speed(time_alternately, record_row, request):
    def run_comparison(run_baseline, run_fastcbow, target, rounds=3):
        run_fastcbow()  # kernels compile here
        # Without the sync our save, which waits for the disk, would wait for gensim's bytes too.
        seconds = time_alternately(run_fastcbow, run_baseline, rounds, between=os.sync)
        name = request.node.name.removeprefix("test_").replace("_", " ").split("-")[0].replace("[a", " ")
        record_row("vectors", report.format_comparison(name, *seconds, target))

    return run_comparison


def sample_words(vectors, count):
    return [vectors.words[row] for row in np.random.default_rng(1).integers(len(vectors), size=count)]


def test_batch_of_1000(compare_speed, vectors, baseline):
    words = sample_words(vectors, 1000)
    compare_speed(
        lambda: list(map(baseline.most_similar, words)),
        lambda: vectors.most_similar_batch(words),
        6,
    )


def test_single_queries_repeated(compare_speed, vectors, baseline):
    words = sample_words(vectors, 200)
    compare_speed(
        lambda: list(map(baseline.most_similar, words)),
        lambda: list(map(vectors.most_similar, words)),
        2,
        5,
    )


def test_single_queries_unscreened(compare_speed, vectors, baseline, monkeypatch):
    """What the first few queries cost, and every query of a mapped file."""
    monkeypatch.setattr("fastcbow.vectors.ranking.PREFILTER_AFTER_QUERIES", -1)
    words = sample_words(vectors, 100)
    copy = vectors.top(len(vectors))
    compare_speed(
        lambda: list(map(baseline.most_similar, words)), lambda: list(map(copy.most_similar, words)), 1, 9
    )


@pytest.mark.parametrize(("name", "target", "rounds"), [("a.txt", 5, 2), ("a.bin", 2, 7)])
def test_write(compare_speed, vectors, baseline, tmp_path, name, target, rounds):
    baseline_path = str(tmp_path / f"baseline-{name}")
    compare_speed(
        lambda: baseline.save_word2vec_format(baseline_path, binary=name == "a.bin"),
        lambda: vectors.save(tmp_path / name),
        target,
        rounds,
    )


@pytest.mark.parametrize(("name", "target", "rounds"), [("a.txt", 5, 2), ("a.bin", 2, 7)])
def test_read(compare_speed, vectors, tmp_path, name, target, rounds):
    vectors.save(path := str(tmp_path / name))
    compare_speed(
        lambda: KeyedVectors.load_word2vec_format(path, binary=name == "a.bin"),
        lambda: fastcbow.load(path),
        target,
        rounds,
    )


def test_analogies(compare_speed, vectors, baseline, tmp_path):
    if not (path := os.environ.get("FASTCBOW_BENCH_ANALOGIES")):
        questions = np.reshape(sample_words(vectors, 4 * 5000), (-1, 4))
        np.savetxt(path := str(tmp_path / "questions.txt"), questions, "%s", header=": made-up", comments="")
    compare_speed(
        lambda: baseline.evaluate_word_analogies(path),
        lambda: fastcbow.evaluate_analogies(vectors, path),
        5,
        1,
    )


def test_similar_command_against_importing_gensim(compare_speed, vectors, tmp_path):
    vectors.save(path := tmp_path / "model.npz")

    def build_python_call(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    compare_speed(
        build_python_call("-c", "import gensim"),
        build_python_call("-m", "fastcbow", "similar", path, vectors.words[100]),
        2,
        7,
    )


def test_memory_of_100_000_queries(vectors, capsys):
    words = sample_words(vectors, 100_000)
    tracemalloc.start()
    results = vectors.most_similar_batch(words)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with capsys.disabled():
        print(f"\n{len(results):,} queries: {(peak - kept) / 1e6:.0f} MB beyond the results (target 500)")
    assert peak - kept < 500e6
