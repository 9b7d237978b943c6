"""The shipped CUDA kernels against the oracle: on a GPU, or else in the simulator (see test_without_gpu)."""

import os
import threading

import numpy as np
import pytest

import fastcbow
from tests import reference
from tests.samples import generate_clicks, measure_neighbor_accuracy

pytest.importorskip("numba_cuda")
from numba import cuda

if not cuda.is_available():
    pytest.skip("no GPU; test_without_gpu.py runs these in the simulator", allow_module_level=True)

from fastcbow.engines.cuda import engine as cuda_engine
from fastcbow.engines.cuda import trainers
from fastcbow.engines.cuda.negative_sampling import SAMPLE_BATCH_SIZE

DISTINCT = [list(range(23)), [30], [31, 32], list(range(12, 3, -1))]
REPEATED = [[0, 1, 0, 0, 2, 1, 1, 3, 0], [2, 2]]
SIMULATED = "NUMBA_ENABLE_CUDASIM" in os.environ
requires_gpu = pytest.mark.skipif(SIMULATED, reason="too slow to simulate")


@pytest.fixture(autouse=SIMULATED)
def reduce_simulator_polling(monkeypatch):
    """Its manager polls without rest, which keeps the GIL from the threads that it waits for."""

    def is_alive(thread):
        if not thread.syncthreads_blocked:
            thread.join(1e-4)
        return threading.Thread.is_alive(thread)

    monkeypatch.setattr("numba.cuda.simulator.kernel.BlockThread.is_alive", is_alive)


def replay_job(oracle, engine, job):
    """The oracle takes a job's examples in the engine's order, and returns its loss and their number."""
    config = oracle.config
    key = job.sampling_key
    span = engine.schedule.span_length
    left = oracle.plan.sides[0]
    kept = oracle.subsample_corpus(job.subsampling_key)
    slots = sum(oracle.plan.sides) + 1
    batches = {}
    for i, start in enumerate(job.starts):
        offsets = [
            offset
            for offset in range(start, min(start + span, len(oracle.ids)))
            if offset in kept or oracle.ids[offset] < 0
        ]
        samples = []
        made = 0
        for step, offset in enumerate(offsets):
            counter = i * (span + slots + 1) + left + 1 + step
            context = (
                sorted(oracle.get_context(kept, offset, oracle.sample_radius(key, counter)))
                if offset in kept
                else []
            )
            for pairs in filter(
                None, [[p] for p in context] if config.architecture == "skipgram" else [context]
            ):
                if len(samples) < config.negative:
                    serial = (i * (span + slots + 1) * slots + made) * SAMPLE_BATCH_SIZE
                    samples = [oracle.sample_negative(key, serial + j) for j in range(SAMPLE_BATCH_SIZE)]
                negatives = samples[: config.negative]
                samples = samples[config.negative :]
                made = made + 1
                when = step if config.loss == "softmax" else (i, made)
                batches.setdefault(when, ([], negatives))[0].append((pairs, kept[offset]))
    lr_caps = trainers.compute_lr_caps(oracle.plan, cuda_engine.get_concurrency(oracle.plan))
    lr_scales = {"input": oracle.plan.lr_scales["input"] * lr_caps[0], "output": lr_caps[1]}
    loss = sum(oracle.train_batch(*batches[when], job, lr_scales) for when in sorted(batches))
    return loss, sum(len(examples) for examples, _ in batches.values())


def assert_matches_oracle(sentences, tolerance=2e-4, **options):
    engine, oracle = reference.create_engine_and_oracle(sentences, device="cuda", **options)
    for result, job in zip(list(engine.run_epoch(0)), engine.schedule.iter_jobs(0), strict=True):
        loss, predictions = replay_job(oracle, engine, job)
        assert result.example_count == predictions
        assert result.loss == pytest.approx(loss, rel=tolerance)
    reference.assert_weights_match(engine, oracle, tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 1, "window": (0, 2), "negative": 1},
        {"dim": 7, "combine": "sum", "negative": 13, "shrink_window": True, "sample": 0.005},
        {"dim": 300},
        {"dim": 7, "architecture": "skipgram", "window": (2, 1), "shrink_window": True},
    ],
    ids=str,
)
def test_negative_sampling_agrees_with_the_oracle(options):
    is_slow_to_simulate = options["dim"] == 300 or "architecture" in options
    assert_matches_oracle(
        [range(5), [9]] if SIMULATED and is_slow_to_simulate else DISTINCT, loss="negative", **options
    )


def test_a_word_repeated_in_the_ring_gets_every_update():
    """Its copies do not see each other's changes, so the agreement is to first order in the rate."""
    assert_matches_oracle(REPEATED, tolerance=1e-2, loss="negative", dim=7, lr=1e-3)


@pytest.mark.parametrize("options", [{"negative": 7}, {"loss": "softmax"}], ids=str)
def test_decay_wide_contexts_and_outliers_agree_with_the_oracle(options):
    sentences = [range(5 if SIMULATED and "loss" in options else 22)]
    assert_matches_oracle(
        sentences, 5e-3, dim=3, window=(21, 0), weight_scale=10, **reference.HIGH_DECAY_OPTIONS, **options
    )


def test_rings_beyond_shared_memory(monkeypatch):
    monkeypatch.setattr(trainers, "_SHARED_FLOATS", 0)
    assert_matches_oracle([range(6)], loss="negative", dim=7)


@pytest.mark.parametrize(
    "options", [{"dim": 1, "combine": "sum"}, {"dim": 40, "shrink_window": True}], ids=str
)
def test_softmax_agrees_with_the_oracle(options, monkeypatch):
    monkeypatch.setattr(cuda_engine, "get_concurrency", lambda plan: 3)
    sentences = [[0, 1, 0, 0, 2], [3], [4, 1]] if SIMULATED else DISTINCT[:2] + REPEATED
    assert_matches_oracle(sentences, loss="softmax", **options)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"loss": "softmax"}, marks=requires_gpu),
        {"negative": 2},
        {"architecture": "skipgram", "negative": 2},
    ],
    ids=str,
)
def test_fit_lowers_the_loss(options):
    seen = []
    model = fastcbow.fit(
        list("abcd"), window=1, dim=4, epochs=4, lr=0.5, device="auto", callback=seen.append, **options
    )
    assert model.config.device == "cuda"
    assert model.losses[-1] < model.losses[0]
    assert seen[-1] == model != seen[0]


def test_too_little_memory_raises(monkeypatch):
    monkeypatch.setattr("fastcbow.engines.cuda.gpu.get_free_bytes", lambda: 2**27 + 1000)
    with pytest.raises(MemoryError, match=r"bytes on the GPU.*max_vocab"):
        fastcbow.fit(DISTINCT, device="cuda")
    assert fastcbow.fit(DISTINCT, epochs=1, device="auto").config.device == "cpu"


@requires_gpu
def test_softmax_over_many_tiles(monkeypatch):
    monkeypatch.setattr(cuda_engine, "get_concurrency", lambda plan: 300)
    assert_matches_oracle(
        [np.random.default_rng(0).integers(300, size=4000)], loss="softmax", dim=70, lr=0.01
    )


@requires_gpu
@pytest.mark.parametrize(
    "options", [{}, {"architecture": "skipgram"}, {"loss": "softmax"}, {"dim": 2000}], ids=str
)
def test_many_positions_in_flight_find_planted_groups(options):
    model = fastcbow.fit(generate_clicks(10_000 if "loss" in options else 333_000), device="cuda", **options)
    assert measure_neighbor_accuracy(model) == 1


@requires_gpu
def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="lr"):
        fastcbow.fit(DISTINCT * 50, loss="negative", lr=1e6, device="cuda")
