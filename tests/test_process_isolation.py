"""Thread safety, fork safety, process-wide state, and the on-disk JIT cache."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import fastcbow
from tests.samples import PARAGRAPH, generate_clicks, measure_neighbor_accuracy

SMALL_FIT_SCRIPT = "import fastcbow; print(fastcbow.fit(list('abcabd'), dim=3).vectors.tolist())"
# One kernel, which compiles in a fraction of a fit's time.
KERNEL_SCRIPT = "import fastcbow; print(fastcbow.Vectors(['a', 'b'], [[1], [3]]).embed([['a', 'b']]))"


def test_concurrent_fits_match_sequential_fits():
    train = partial(fastcbow.fit, dim=16, epochs=3, threads=1, loss="negative")
    corpora = [generate_clicks(3000, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, corpora)) == list(map(train, corpora))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_trains_on_threads_after_its_parent_has(method):
    train = partial(fastcbow.fit, generate_clicks(100_000), threads=2, epochs=1)
    assert train().config.threads == 2
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert measure_neighbor_accuracy(pool.submit(train).result(timeout=100)) == 1


def test_fit_changes_no_global_state(python):
    script = f"""
import gc, logging, multiprocessing, os, random, signal, sys, threading, warnings
import joblib, numba, numpy as np, scipy.linalg, scipy.sparse

def get_state():
    return repr([
        random.getstate(), np.random.get_state()[1].tolist(), np.geterr(), np.float32(1e-40) * np.float32(1),
        logging.root.handlers, logging.root.level, dict(os.environ), signal.getsignal(signal.SIGINT),
        threading.enumerate(), multiprocessing.get_start_method(allow_none=True), sys.getswitchinterval(),
        numba.config.NUMBA_NUM_THREADS, numba.config.THREADING_LAYER, warnings.filters, gc.isenabled(),
    ])

before = get_state()
import fastcbow, tests.samples
fastcbow.fit({PARAGRAPH}, progress=True).most_similar("birds")
fastcbow.fit(tests.samples.generate_clicks(100_000), threads=2, epochs=1)
print(get_state() == before)
"""
    assert python("-c", script) == "True\n"


def test_a_second_process_fits_without_compiling(python):
    expected = python("-c", SMALL_FIT_SCRIPT)
    output = python("-c", SMALL_FIT_SCRIPT, NUMBA_DEBUG_CACHE="1")
    assert output.endswith(expected) and "data loaded" in output and "data saved" not in output


def test_the_jit_cache_is_shared_by_concurrent_processes_but_not_across_cpu_models(python, tmp_path):
    run = partial(python, "-c", KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: run(), range(2))
    cached_output = run(NUMBA_DEBUG_CACHE="1")
    assert first == second and cached_output.endswith(first)
    assert "data loaded" in cached_output and "data saved" not in cached_output
    assert "data loaded" not in run(NUMBA_DEBUG_CACHE="1", NUMBA_CPU_NAME="generic")


def test_kernels_run_without_a_writable_cache_directory(python, tmp_path):
    """Regular files occupy the paths of the cache directories, which blocks even root."""
    shutil.copytree(Path(fastcbow.__file__).parent, tmp_path / "fastcbow", ignore=lambda *_: ["__pycache__"])
    for package in tmp_path.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    unwritable_paths = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], "/dev/null/nowhere")
    output = python(
        "-Pc", KERNEL_SCRIPT + "; print(fastcbow.__file__)", PYTHONPATH=str(tmp_path), **unwritable_paths
    )
    assert output == f"[[2.]]\n{tmp_path}/fastcbow/__init__.py\n"
