"""The weight decay follows the measured signal, so that noisy logs do not collapse."""

import numpy as np
import pytest

from fastcbow import Corpus, fit
from fastcbow.config import Config
from fastcbow.planning import cooccurrence, defaults
from fastcbow.planning.corpus_stats import CorpusStats
from tests.samples import compute_mean_cosine, generate_topic_sessions, measure_topic_purity

TOPIC_COUNT = 10
NOISY_LOG = generate_topic_sessions(150_000, 200, TOPIC_COUNT, on_topic=0.2)


def measure_signal(sessions, **options):
    stats = CorpusStats.from_corpus(Corpus(sessions))
    config = Config(**{"sample": 0, "shrink_window": False} | options)
    return cooccurrence.measure_signal(
        config, stats.counts, stats.sketcher, defaults.MAX_UNSCALED_CONTEXT_SIZE
    )


@pytest.mark.parametrize(
    "options", [{}, {"architecture": "skipgram"}, {"loss": "hierarchical"}, {"window": 5}], ids=str
)
def test_a_noisy_log_keeps_its_topics(options):
    model = fit(NOISY_LOG, dim=32, threads=1, **options)
    assert compute_mean_cosine(model) < 0.85
    assert measure_topic_purity(model, TOPIC_COUNT) > 0.75


def test_string_ids_get_the_same_decay_as_integers():
    sessions = [[f"sku-{item}" for item in session] for session in NOISY_LOG.tolist()]
    assert fit(sessions, dim=8, epochs=2).config == fit(NOISY_LOG, dim=8, epochs=2).config


def add_singletons(sessions):
    is_replaced = np.random.default_rng(1).random(sessions.shape) < 0.03
    return np.where(is_replaced, 1000 + np.arange(sessions.size).reshape(sessions.shape), sessions)


def add_isolated_cliques(sessions):
    cliques = 1000 + np.arange(1000)[:, None] % 50 * 4 + np.random.default_rng(1).integers(4, size=(1000, 10))
    return np.vstack([sessions, cliques])


def split_into_two_markets(sessions):
    return sessions + 1000 * (np.arange(len(sessions))[:, None] % 2)


@pytest.mark.parametrize("modify_log", [add_singletons, add_isolated_cliques, split_into_two_markets])
def test_a_few_strong_patterns_do_not_inflate_the_signal(modify_log):
    assert measure_signal(modify_log(NOISY_LOG)) < 1.5 * measure_signal(NOISY_LOG)


def test_the_signal_approximates_the_exact_row_norm():
    sessions = np.arange(50_000)[:, None] % 200 * 5 + np.random.default_rng(0).integers(5, size=(50_000, 2))
    exact_norm = 5**-0.5 * 3 / 4  # a row is uniform over 5 items, and the regularizer adds a third
    assert measure_signal(sessions) == pytest.approx(exact_norm, rel=0.25)


def test_chunks_and_threads_do_not_change_the_signal(monkeypatch):
    expected = measure_signal(NOISY_LOG, window=(3, 1))
    monkeypatch.setattr(cooccurrence, "_CHUNK_SIZE", 999)
    assert measure_signal(NOISY_LOG, window=(3, 1), threads=3) == pytest.approx(expected)


def test_an_explicit_decay_is_used_without_measuring(monkeypatch):
    monkeypatch.delattr(cooccurrence, "_accumulate_windows")
    assert fit(NOISY_LOG, dim=8, epochs=1, weight_decay=0.04).config.weight_decay == 0.04


def test_a_checkpoint_resumes_with_the_measured_decay(tmp_path):
    options = {"dim": 8, "epochs": 3, "threads": 1}
    stopped = fit(NOISY_LOG, checkpoint=tmp_path / "run.npz", callback=lambda model: True, **options)
    assert stopped.config.weight_decay < 0.02
    assert fit(NOISY_LOG, checkpoint=tmp_path / "run.npz", **options) == fit(NOISY_LOG, **options)


@pytest.mark.parametrize("on_topic", [0.2, 0.8])
def test_small_updates_keep_the_decay_of_the_whole_log(on_topic):
    old = model = fit(
        generate_topic_sessions(150_000, 200, TOPIC_COUNT, on_topic=on_topic), dim=32, threads=1
    )
    for seed in range(1, 6):
        model = fit(generate_topic_sessions(3000, 200, TOPIC_COUNT, on_topic=on_topic, seed=seed), init=model)
    assert model.config.weight_decay == old.config.weight_decay
    assert measure_topic_purity(model, TOPIC_COUNT) > 0.75
