"""The benchmarks' flags, and the alternating timer that they share. docs/performance.md has the commands."""

import statistics
import time
from pathlib import Path

import pytest

from bench import report
from bench.corpora import Corpora


def pytest_addoption(parser):
    add_option = parser.getgroup("fastcbow").addoption
    add_option("--data", type=Path, help="the directory of data sets that docs/quality.md describes")
    add_option("--quick", action="store_true", help="only the cases that together take under ten minutes")
    add_option("--rounds", type=int, default=3, help="the runs of each side, whose median is reported")
    add_option("--pecanpy", help="a Python that has PecanPy, which needs an environment of its own")
    add_option("--fasttext-python", help="a Python that has fastText's module, for the latency of one text")
    add_option("--publish", action="store_true", help="write the results into the manual's tables")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --quick")


def pytest_runtest_setup(item):
    if item.config.option.quick and item.get_closest_marker("slow"):
        pytest.skip("--quick")


@pytest.fixture(scope="session")
def corpora(request, tmp_path_factory):
    return Corpora(tmp_path_factory.mktemp("corpora"), request.config.option.data)


@pytest.fixture
def record_row(request, capsys):
    """Shows a row of one of the page's tables, and with --publish writes it there."""

    def add_row(table, row):
        with capsys.disabled():
            print("\n" + " | ".join(row.values()))
        if request.config.option.publish:
            report.publish_row(table, row)

    return add_row


@pytest.fixture
def time_alternately(benchmark, request):
    """Runs the baseline before each round of ours, and returns the median seconds of each: ours first."""

    def run_rounds(run_fastcbow, run_baseline, rounds=request.config.option.rounds, between=lambda: None):
        times = []

        def time_baseline():
            start = time.perf_counter()
            run_baseline()
            times.append(time.perf_counter() - start)
            between()

        benchmark.pedantic(run_fastcbow, setup=time_baseline, rounds=rounds)
        benchmark.extra_info["baseline"] = statistics.median(times)
        return benchmark.stats.stats.median, statistics.median(times)

    return run_rounds
