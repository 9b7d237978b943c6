"""Warm starts with `init=`, from a model or from plain vectors."""

import copy
import inspect

import numpy as np
import pytest

from fastcbow import Vectors, fit, load
from tests.samples import (
    PARAGRAPH,
    create_unreadable_source,
    generate_clicks,
    generate_topic_sessions,
    measure_neighbor_accuracy,
    measure_topic_purity,
)


@pytest.mark.parametrize("as_vectors", [False, True])
@pytest.mark.parametrize("options", [{"loss": "negative"}, {"loss": "hierarchical"}, {"hidden": 16}], ids=str)
def test_new_words_are_trained_and_absent_words_are_unchanged(options, as_vectors):
    sessions = generate_clicks(20_000, length=4)
    old = fit(sessions[(sessions % 10 != 9).all(axis=1)], dim=24, **options)
    before = copy.deepcopy(old)
    new = fit(sessions[sessions[:, 0] < 100], init=Vectors(old.words, old.vectors) if as_vectors else old)

    assert old == before and dict(old.predict([1, 2])) == pytest.approx(dict(before.predict([1, 2])))
    assert new.words[: len(old)] == old.words and set(new) - set(old) == set(range(9, 100, 10))
    assert measure_neighbor_accuracy(new, range(9, 100, 10)) == 1
    absent = [item for item in old if item >= 100]
    assert (new[absent] == old[absent]).all()


@pytest.mark.parametrize("loss", ["softmax", "negative", "hierarchical"])
def test_upper_layers_and_architecture_options_are_inherited(loss):
    old = fit(PARAGRAPH, dim=16, window=(2, 1), combine="concat", loss=loss)
    new = fit(PARAGRAPH, init=old, epochs=1, lr=1e-4)
    assert (new.config.window, new.config.combine, new.config.loss) == ((2, 1), "concat", loss)
    assert new.losses[0] < 0.5 * old.losses[0]
    assert (new.counts == 2 * old.counts).all()


@pytest.mark.parametrize("loss", ["softmax", "negative", "hierarchical"])
def test_a_disjoint_vocabulary_trains_under_any_loss(loss):
    old = fit(PARAGRAPH, dim=8, epochs=1, loss="hierarchical")
    new = fit(list("uvwxyz"), init=old, loss=loss)
    assert len(new) == len(old) + 6 and new.losses[-1] < new.losses[0]


def test_an_incompatible_init_raises():
    old = Vectors(["a", "b"], np.eye(2))
    with pytest.raises(ValueError, match="dim=3, but init has dim=2"):
        fit(create_unreadable_source(), init=old, dim=3)
    with pytest.raises(TypeError, match="load"):
        fit(create_unreadable_source(), init="model.npz")
    with pytest.raises(TypeError, match="both str or both int"):
        fit([1, 2, 3], init=old)


def test_the_full_softmax_is_not_inherited_by_a_large_vocabulary():
    old = fit(list(range(30)), dim=64)
    assert old.config.loss == fit(list(range(600)), init=old, epochs=1).config.loss == "softmax"
    assert fit(generate_clicks(200_000, 5000), init=old).config.loss == "negative"


def test_blend_does_not_change_untrained_words():
    old = Vectors(["x", "y"], np.eye(2))
    assert (fit(list("abcab"), init=old, negative=2).blend()[["x", "y"]] == old.vectors).all()


@pytest.fixture(scope="module")
def trained():
    return fit(generate_topic_sessions(100_000, 2000, 20), dim=32)


def compute_cosines(old, new):
    return np.vecdot(old.normalized().vectors, new.normalized()[old.words])


@pytest.mark.parametrize("loss", ["negative", "hierarchical", "softmax"])
def test_many_small_updates_keep_what_was_learned(loss):
    old = model = fit(generate_topic_sessions(30_000, 200, 20), dim=16, loss=loss)
    for daily_sessions in np.split(generate_topic_sessions(3000, 200, 20, seed=1), 10):
        model = fit(daily_sessions, init=model)
    assert model.config.loss == loss and model != old
    assert (
        np.median(compute_cosines(old, model)) > 0.95
        and measure_topic_purity(model, 20) >= measure_topic_purity(old, 20) - 0.02
    )


@pytest.mark.parametrize("norm", [1e-20, 1e-3, 1, 1e6])
def test_vectors_of_any_norm_are_preserved_and_new_words_match_it(trained, norm, tmp_path):
    old = model = Vectors(trained.words, trained.normalized().vectors * norm)
    for seed in 1, 2:
        sessions = generate_topic_sessions(3000, 200, 20, seed=seed)
        fit(np.where(sessions < 20, sessions + 2000 * seed, sessions), init=model).save(tmp_path / "m.npz")
        model = load(tmp_path / "m.npz")
    new = model.words[len(old) :]
    assert np.quantile(compute_cosines(old, model), 0.01) > 0.95
    assert np.mean([(model.most_similar(word, among=old.words)[0][0] - word) % 20 == 0 for word in new]) > 0.9
    assert 0.3 * norm < np.median(np.linalg.norm(model[new].astype(float), axis=1)) < 3 * norm
    assert (model[list(range(200, 400))] == old[list(range(200, 400))]).all()
    assert model.predict([21, 41, 61])[0][0] % 20 == 1


def test_much_new_text_outweighs_the_old():
    old = fit(generate_clicks(500, 3), dim=16)
    new = fit(generate_clicks(50_000, 3).T.reshape(-1, 3) % 10 * 3 + np.arange(50_000)[:, None] % 3, init=old)
    assert all((new.most_similar(item)[0][0] - item) % 3 == 0 for item in range(30))


@pytest.mark.parametrize(
    "options",
    [{}, {"threads": 2}, {"loss": "hierarchical"}, {"optimizer": "adam", "weight_decay": 0.1}],
    ids=str,
)
def test_frozen_vectors_are_bitwise_unchanged(trained, options, monkeypatch):
    monkeypatch.setattr("fastcbow.planning.plan._THREAD_WORK", 1)  # or this corpus gets only one thread
    options = {"threads": 1} | options
    old = trained.normalized()
    sessions = generate_topic_sessions(60_000, 2000, 20, seed=1)
    new = fit(np.where(sessions < 20, sessions + 2000, sessions), init=old, freeze=True, epochs=3, **options)
    assert new.config.threads == options["threads"]
    assert (new[old.words] == old.vectors).all()
    assert all((new.most_similar(word)[0][0] - word) % 20 == 0 for word in range(2000, 2020))


@pytest.mark.parametrize("sentences", [[["a"]], [["a"], ["b"]], [["a", "a"]], [["a", "rare"]]], ids=str)
@pytest.mark.parametrize("options", [{}, {"loss": "negative"}, {"loss": "hierarchical"}], ids=str)
@pytest.mark.parametrize("as_vectors", [False, True])
def test_freeze_with_nothing_to_learn_returns_the_old_vectors(sentences, options, as_vectors, tmp_path):
    old = fit([list("abcdef")] * 9, dim=8, epochs=2, **options)
    init = Vectors(old.words, old.vectors) if as_vectors else old
    fit(
        sentences,
        init=init,
        freeze=True,
        min_count=1 + len(set(sentences[0]) - set(old)),
        epochs=2,
        **options,
    ).save(tmp_path / "m.npz")
    new = load(tmp_path / "m.npz")
    assert new.words == old.words
    assert (new.vectors == old.vectors).all()


def test_freeze_with_only_rare_unknown_words_returns_the_old_vectors(trained):
    new = fit([[5000, 5001]], init=trained, freeze=True, min_count=2)
    assert new.top(len(new)) == trained.top(len(trained))


def test_old_weights_that_contradict_the_new_corpus_are_not_divergence():
    old = fit(PARAGRAPH)
    assert fit(sorted(PARAGRAPH) * 3, init=old, freeze=True, epochs=2).losses[-1] > 1.5 * np.log(2 * len(old))


def test_a_tiny_update_that_diverges_within_its_first_job_raises():
    sessions = generate_clicks(300)
    old = fit(sessions[:100], dim=16, loss="negative", epochs=1)
    with pytest.raises(FloatingPointError, match="lr=4"):
        fit(sessions, init=old, lr=4, weight_decay=0, sample=0, epochs=1)


def test_a_checkpoint_of_rescaled_vectors_loads_and_resumes(trained, tmp_path):
    sessions = generate_topic_sessions(3000, 200, 20)
    options = {"init": trained.normalized(), "epochs": 4}
    stopped = fit(sessions, checkpoint=tmp_path / "run.npz", callback=lambda model: True, **options)
    assert load(tmp_path / "run.npz") == stopped
    assert fit(sessions, checkpoint=tmp_path / "run.npz", **options) == fit(sessions, **options)


def test_none_equals_an_omitted_option():
    old = fit(PARAGRAPH, dim=8, window=3, hidden=6, epochs=2)
    unset_options = dict.fromkeys(list(inspect.signature(fit).parameters)[1:])
    for options in {}, {"init": old}:
        explicit = fit(PARAGRAPH, **unset_options | options)
        omitted = fit(PARAGRAPH, **options)
        assert explicit == omitted and explicit.config == omitted.config


def test_vocabulary_and_memory_limits_include_the_words_of_init(trained, monkeypatch):
    assert len(fit(list(range(1990, 2050)), init=trained, max_vocab=len(trained) + 5)) == len(trained) + 5
    with pytest.raises(ValueError, match=r"max_vocab=10, but init has .*top\(n\)"):
        fit(create_unreadable_source(), init=trained, max_vocab=10)
    with pytest.raises(ValueError, match="freeze=True"):
        fit(create_unreadable_source(), freeze=True)
    with pytest.raises(ValueError, match=r"init=.*'vectors' has .* in row 2"):
        fit(list("abab"), init=Vectors(list("abc"), np.diag([1, 1, 1e30])))
    monkeypatch.setattr("fastcbow._support.resources.get_memory_limit", lambda: 50_000)
    with pytest.raises(MemoryError, match=r"come from init=.*top\(n\)"):
        fit([1, 2, 3], init=trained)
