"""Many cores and the CUDA engine, beside one thread and beside gensim on all the cores."""

import statistics
import time

import pytest

import fastcbow
from bench import report
from bench.trainers import Trainer, time_call
from fastcbow._support.resources import get_cpu_count

pytestmark = pytest.mark.slow

CUDA_CASES = {
    "default options": ("english", {}),
    "default options, tenfold": ("tenfold", {"min_count": 50}),
    "float32": ("english", {"precision": "float32"}),
    "skip-gram": ("english", {"architecture": "skipgram"}),
    "softmax, 4,960 words, 2 epochs": ("english", {"loss": "softmax", "max_vocab": 4960, "epochs": 2}),
}


def test_thread_scaling(corpora, record_row, request):
    """The main job, from the raw file to vectors. The thread counts and gensim take turns."""
    path = corpora.get_path("english")
    cpu_count = get_cpu_count()
    thread_counts = sorted({count for count in (1, 2, 4, 8, 16, 32, 64) if count < cpu_count} | {cpu_count})
    trainers = {f"threads={n}": Trainer("fastcbow", path, "file", {"threads": n}) for n in thread_counts}
    trainers[baseline := f"gensim, workers={cpu_count}"] = Trainer(
        "gensim", path, "file", {"threads": cpu_count}
    )
    rounds = [
        {name: time_call(trainer.train)[1] for name, trainer in trainers.items()}
        for _ in range(request.config.option.rounds)
    ]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in trainers}
    for name, trainer in trainers.items():
        row = {
            "Case": name,
            "Seconds": f"{seconds[name]:.3g}",
            "Against one thread": f"{seconds['threads=1'] / seconds[name]:.1f}x",
            "Against gensim": f"{seconds[baseline] / seconds[name]:.1f}x",
            "Quality": report.format_scores(trainer.score_last_run(corpora, "english")),
        }
        record_row("threads", row)


@pytest.mark.parametrize("name", CUDA_CASES)
def test_cuda_throughput(name, corpora, record_row, request, monkeypatch):
    """Words a second count the corpus's tokens over the epochs, with the upload of the weights."""
    if not pytest.importorskip("numba.cuda").is_available():
        pytest.skip("no GPU")
    from fastcbow.engines.cuda.engine import CudaEngine

    corpus_name, options = CUDA_CASES[name]
    path = corpora.get_path(corpus_name)
    options = options | {"device": "cuda"}
    fastcbow.fit(corpora.get_path("tenth"), **options | {"epochs": 1, "min_count": 1})  # compiles the kernels
    run_epoch = CudaEngine.run_epoch
    timestamps = []

    def run_timed_epoch(*arguments):
        timestamps.append(time.perf_counter())
        yield from run_epoch(*arguments)
        timestamps.append(time.perf_counter())

    monkeypatch.setattr(CudaEngine, "run_epoch", run_timed_epoch)
    throughputs = []
    total_seconds = []
    for _ in range(request.config.option.rounds):
        timestamps.clear()
        start = time.perf_counter()
        corpus = fastcbow.Corpus(path)
        model = fastcbow.fit(corpus, **options)
        total_seconds.append(time.perf_counter() - start)
        throughputs.append(len(corpus) * len(model.losses) / (timestamps[-1] - timestamps[0]))
    row = {
        "Case": name,
        "Million words a second": f"{statistics.median(throughputs) / 1e6:.3g}",
        "From file to vectors, s": f"{statistics.median(total_seconds):.3g}",
        "Quality": report.format_scores(corpora.score_quality("english", model)),
    }
    record_row("gpu", row)
