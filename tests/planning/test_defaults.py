"""The automatic hyperparameters, on small synthetic corpora with planted structure."""

from dataclasses import replace

import numpy as np
import pytest

from fastcbow import fit
from tests.samples import (
    PARAGRAPH,
    generate_clicks,
    generate_language,
    generate_topic_sessions,
    measure_neighbor_accuracy,
    measure_topic_purity,
    spell_number,
)

FAST_OPTIONS = {"dim": 8, "epochs": 1}
SESSIONS_WITH_ISOLATED_ITEMS = [*generate_clicks(400, 3).tolist(), [99], [99], [98, 1000], [98, 1001]]


@pytest.mark.parametrize(
    "format_id", [int, "85{}A".format, spell_number], ids=["integers", "codes", "letters"]
)
def test_rare_items_are_kept_in_any_id_format(format_id):
    sessions = np.random.default_rng(0).zipf(1.2, (30_000, 10)) % 50_000
    model = fit([list(map(format_id, row)) for row in sessions.tolist()], **FAST_OPTIONS)
    integer_model = fit(sessions, **FAST_OPTIONS)
    assert model.config == integer_model.config and model.config.min_count == 1
    assert len(model) == len(np.unique(sessions))


def test_text_gets_a_higher_min_count_and_less_weight_decay_than_items():
    text = generate_language(1_000_000)
    config = fit([list(map(spell_number, row)) for row in text.tolist()], dim=8).config
    assert (config.loss, config.epochs, config.negative, config.min_count) == ("negative", 10, 5, 5)
    assert config.sample < 1e-3 and config.shrink_window and 0 < config.weight_decay < 0.015
    integer_config = fit(text, dim=8).config
    assert integer_config.min_count == 1 and integer_config.weight_decay < 0.015
    assert fit(np.random.default_rng(0).permuted(text, axis=1), dim=8).config.weight_decay > 0.02


def test_walks_on_a_directed_graph_are_items():
    steps = np.random.default_rng(0).integers(1, 4, (3000, 20))
    assert fit((np.arange(3000)[:, None] + steps.cumsum(axis=1)) % 500, dim=8).config.weight_decay == 0.04


def test_default_lr_and_weight_decay_adapt_to_explicit_options():
    sessions = generate_clicks(2000)
    default = fit(sessions, dim=8).config
    assert 0 < fit(sessions, dim=8, lr=0.025).config.weight_decay < default.weight_decay
    assert fit(sessions, dim=8, weight_decay=0).config.lr < default.lr / 2
    assert fit(sessions, dim=8, epochs=4 * default.epochs).config.lr == default.lr / 2
    assert fit(PARAGRAPH).config.weight_decay == 0


def test_one_long_sentence_changes_no_default():
    sessions = generate_topic_sessions(30_000, 500, 10, length=3).tolist()
    options = {"window": 10_000, "combine": "sum"}
    long_session = [item for session in sessions[-100:] for item in session]
    baseline, with_long_session = (
        fit(source, dim=32, **options) for source in (sessions, [*sessions[:-100], long_session])
    )
    assert with_long_session.config.weight_decay == pytest.approx(
        baseline.config.weight_decay, rel=0.1
    )  # it is measured
    assert replace(with_long_session.config, weight_decay=0) == replace(baseline.config, weight_decay=0)
    assert measure_topic_purity(with_long_session, 10) > 0.95


@pytest.mark.parametrize(
    ("sessions", "options"),
    [
        (generate_topic_sessions(8000, 200, 10, on_topic=0.6), {}),
        (generate_topic_sessions(8000, 200, 10, on_topic=0.6), {"epochs": 280}),
        (generate_topic_sessions(8000, 200, 10), {"loss": "hierarchical"}),
        (generate_topic_sessions(8000, 200, 10), {"architecture": "skipgram"}),
        (generate_topic_sessions(8000, 200, 10), {"negative": 500, "dim": 16}),
        (generate_topic_sessions(20_000, 500, 10, length=50), {"window": 10}),
        (generate_topic_sessions(20_000, 500, 10, length=300), {"window": 300, "shrink_window": False}),
        (generate_topic_sessions(20_000, 500, 10, length=300), {"window": 300, "combine": "sum"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_planted_topics_are_found_under_any_options(sessions, options):
    assert measure_topic_purity(fit(sessions, **{"dim": 64} | options), 10) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"window": 5},
        {"window": 300, "combine": "sum", "sample": 0},
        {"negative": 500, "noise_exponent": 3},
        {"loss": "softmax", "hidden": 256},
    ],
    ids=str,
)
def test_the_default_lr_is_stable_when_a_few_items_fill_every_window(options):
    five_items = np.random.default_rng(0).zipf(2, 3000) % 5
    for tokens in five_items, np.repeat(five_items[:100], 30):
        losses = fit(tokens, dim=4, **options).losses
        assert losses[-1] < 1.1 * losses[0] < 30


def test_rare_items_of_short_sessions_get_neighbors_from_their_cluster():
    rng = np.random.default_rng(0)
    rare = rng.integers(1000, size=(60_000, 1)) * 10 + rng.integers(1, 10, (60_000, 1))
    model = fit(np.hstack([rare // 1000 * 1000, rare]), dim=32)
    neighbors = model.most_similar_batch(items := np.unique(rare)[::20].tolist(), topn=1)
    assert (
        np.mean(
            [item // 1000 == nearest[0][0] // 1000 for item, nearest in zip(items, neighbors, strict=True)]
        )
        > 0.95
    )


def test_predict_beats_the_unigram_baseline_on_three_thousand_tokens():
    text = generate_language(6000)
    model = fit([list(map(spell_number, row)) for row in text[:300].tolist()])
    windows = [list(map(spell_number, row)) for row in text[300:, :5].tolist()]
    windows = [window for window in windows if set(window) <= set(model)]
    mean_log_probability = np.mean(
        [np.log(dict(model.predict(w[:2] + w[3:], len(model)))[w[2]]) for w in windows]
    )
    assert mean_log_probability > np.mean([np.log(model.counts[model.index[w[2]]] / 3000) for w in windows])


@pytest.mark.parametrize("options", [{}, {"loss": "hierarchical"}, {"hidden": 8}, {"epochs": 1}], ids=str)
def test_a_word_with_no_context_keeps_a_zero_vector(options):
    model = fit(SESSIONS_WITH_ISOLATED_ITEMS, dim=8, min_count=2, **options)
    assert not model[[98, 99]].any() and model[list(range(30))].any(axis=1).all()
    with pytest.raises(ValueError, match="99"):
        model.most_similar(99)


@pytest.mark.parametrize("options", [{}, {"loss": "hierarchical"}, {"hidden": 8}], ids=str)
def test_zero_vectors_do_not_disturb_the_neighbors_of_trained_words(options):
    model = fit(SESSIONS_WITH_ISOLATED_ITEMS, dim=8, min_count=2, **options)
    assert measure_neighbor_accuracy(model, range(30)) == 1


def test_a_corpus_of_one_token_sentences_warns_at_the_call_site():
    with pytest.warns(UserWarning, match="from_events") as records:
        fit([["a", "b"], *[["c"]] * 500], dim=4, epochs=1)
    assert records[0].filename == __file__
