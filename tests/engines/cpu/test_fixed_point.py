"""Training in 16-bit fixed point matches float32, or falls back to it."""

import numpy as np
import pytest

import fastcbow
from fastcbow._support.lanes import HAS_FIXED_POINT
from fastcbow.engines.cpu.fixed_point import Precision
from tests.samples import convert_to_words, generate_clicks, measure_neighbor_accuracy

pytestmark = pytest.mark.skipif(not HAS_FIXED_POINT, reason="this processor trains in float32")

SESSIONS = generate_clicks(25_000, groups=100)
OPTIONS = {"dim": 24, "loss": "negative", "epochs": 4, "threads": 1}


def fit_sessions(**options):
    return fastcbow.fit(SESSIONS, **OPTIONS | options)


@pytest.fixture
def quantized_epochs(monkeypatch):
    """A list that records, for each trained epoch, whether the weights were quantized."""
    recorded = []
    select_format = Precision.select_format
    monkeypatch.setattr(
        Precision,
        "select_format",
        lambda self, *args: select_format(self, *args) or recorded.append(self.is_quantized),
    )
    return recorded


def set_fixed_point_range(monkeypatch, max_weight):
    monkeypatch.setattr("fastcbow.planning.defaults.get_fixed_point_range", lambda *_: max_weight)
    monkeypatch.setattr("fastcbow.planning.defaults.FIXED_POINT_FINAL_LR", 0)


@pytest.mark.parametrize("options", [{}, {"loss": "hierarchical"}, {"architecture": "skipgram"}], ids=str)
def test_the_default_is_int16_with_losses_close_to_float32(quantized_epochs, options):
    model = fit_sessions(**options)
    float32_model = fit_sessions(precision="float32", **options)
    assert quantized_epochs == [True] * 4 + [False] * 4 and model.vectors.dtype == np.float32
    assert (
        model.losses == pytest.approx(float32_model.losses, rel=0.03)
        and measure_neighbor_accuracy(model) == 1
    )


@pytest.mark.parametrize(
    "options", [{"lr": 1e-3}, {"window": 50}, {"combine": "sum"}, {"max_vocab": 50}], ids=str
)
def test_options_unsuited_to_int16_use_float32(quantized_epochs, options):
    fit_sessions(**options)
    assert quantized_epochs == [False] * 4


def test_rounding_does_not_bias_the_end_of_a_run(quantized_epochs):
    """Uninformative contexts give the smallest updates."""
    tokens = np.random.default_rng(0).zipf(1.1, 300_000) % 2000
    model = fastcbow.fit(tokens, dim=32, epochs=12)
    float32_model = fastcbow.fit(tokens, dim=32, epochs=12, precision="float32")
    assert quantized_epochs == [True] * 12 + [False] * 12
    assert model.losses[-1] < 1.01 * float32_model.losses[-1]


def test_words_that_the_corpus_lacks_keep_their_exact_vectors():
    init_vectors = fastcbow.Vectors([0, 5000], np.random.default_rng(0).normal(size=(2, 24)))
    assert (fit_sessions(init=init_vectors)[5000] == init_vectors[5000]).all()


def test_an_overflow_retrains_in_float32(monkeypatch, quantized_epochs):
    set_fixed_point_range(monkeypatch, 1)
    model = fit_sessions(callback=(recorded := []).append)
    float32_model = fit_sessions(precision="float32")
    assert quantized_epochs[:2] == [True, False] and len(recorded) == 4
    assert (model.vectors == float32_model.vectors).all() and model.losses == float32_model.losses


@pytest.mark.parametrize("max_weight", [1, 2, 4, 8])
def test_no_weight_saturates_and_resuming_is_deterministic(monkeypatch, tmp_path, max_weight):
    set_fixed_point_range(monkeypatch, max_weight)
    options = {"weight_decay": 0, "lr": 0.03, "epochs": 6}
    uninterrupted = fit_sessions(**options)
    assert abs(uninterrupted.vectors - fit_sessions(precision="float32", **options).vectors).max() < 0.05
    for _ in range(6):
        resumed = fit_sessions(checkpoint=tmp_path / "run.npz", callback=lambda model: True, **options)
    assert resumed == uninterrupted and resumed.losses == uninterrupted.losses


def test_hot_row_overflow_is_detected_within_an_epoch(monkeypatch, quantized_epochs):
    set_fixed_point_range(monkeypatch, 1)
    monkeypatch.setattr(Precision, "check_all_rows", lambda self: None)
    fit_sessions(epochs=1)
    assert quantized_epochs == [True, False]


def test_a_second_overflow_during_the_replay_starts_it_again(monkeypatch):
    """Subwords train an epoch in rounds, so the replay of one round is followed by another in int16."""
    check_overflow = Precision._check_overflow
    overflow_times = []

    def force_overflow(precision, saturations):
        overflow_times.append(precision._epoch)
        check_overflow(precision, [1.0])

    monkeypatch.setattr(Precision, "_check_overflow", force_overflow)
    monkeypatch.setattr("fastcbow.planning.defaults.COMPOSITION_ROUNDS", 2)
    monkeypatch.setattr("fastcbow.planning.defaults.FIXED_POINT_FINAL_LR", 0)
    options = OPTIONS | {"epochs": 1, "subwords": True}
    model = fastcbow.fit(convert_to_words(SESSIONS), **options)
    assert overflow_times == [0, 0.5]
    assert (
        model.vectors == fastcbow.fit(convert_to_words(SESSIONS), precision="float32", **options).vectors
    ).all()
