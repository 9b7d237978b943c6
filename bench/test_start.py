"""What a new process pays before its first vectors, and the memory that it needs."""

import os
import re
import statistics
import subprocess
import sys
import time

import pytest

from bench import report
from bench.corpora import PARAGRAPH
from bench.trainers import SETTINGS

FIT = f"import fastcbow; fastcbow.fit({PARAGRAPH!r}.split())"


def time_python(script, **environment):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | environment)
    return time.perf_counter() - start


def test_a_new_process_fits_a_paragraph(time_alternately, record_row):
    baseline_run = (
        f"import gensim; gensim.models.Word2Vec([{PARAGRAPH!r}.split()], vector_size=300, min_count=1)"
    )
    time_python(FIT)
    seconds = time_alternately(lambda: time_python(FIT), lambda: time_python(baseline_run), rounds=7)
    record_row("start", report.format_comparison("a new process imports and fits 60 tokens", *seconds, 1))


@pytest.mark.parametrize("corpus", ["paragraph", "chinese"])
def test_compiling(corpus, corpora, record_row, request, tmp_path):
    script = f"import fastcbow; fastcbow.fit({str(corpora.get_path(corpus))!r}, epochs=1)"
    times = []
    for number in range(request.config.option.rounds):
        cold, warm = (time_python(script, NUMBA_CACHE_DIR=str(tmp_path / str(number))) for _ in range(2))
        times.append(cold - warm)
    record_row("compiling", report.format_duration(f"first fit: {corpus} file", statistics.median(times), 6))


@pytest.mark.parametrize("corpus", ["chinese", "english"])
def test_peak_memory(corpus, corpora, record_row):
    script = f"import fastcbow; fastcbow.fit({str(corpora.get_path(corpus))!r}, **{SETTINGS})"
    time_python(script)  # so that the kernels are cached
    script += "; print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", script], text=True)
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    record_row("memory", {"Case": f"{corpus}: file", "Peak MB": f"{kilobytes * 1024 / 1e6:.0f}"})
