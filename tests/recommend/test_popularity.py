import pickle

import numpy as np
import pandas as pd
import pytest

import fastcbow
from fastcbow.formats import npz
from fastcbow.recommend.popularity import DEFAULT_WEIGHT, HALF_LIVES
from fastcbow.training import recency
from tests.samples import generate_clicks

OPTIONS = {"dim": 16, "epochs": 6, "threads": 1}


def create_corpus(log):
    return fastcbow.Corpus.from_events(log, by="user", item="item", time="time")


def generate_trending_log(size=12_000, start=0):
    """Users have no taste. Ten items trend at a time, and the next ten replace them every 3,000 events."""
    rng = np.random.default_rng(start)
    times = np.arange(start, start + size)
    trending = (times + 1000) // 3000 * 10 + rng.integers(10, size=size)
    items = np.where(rng.random(size) < 0.5, trending, rng.integers(300, size=size))
    return pd.DataFrame({"user": rng.integers(size // 4, size=size), "item": items, "time": times})


def list_popular_groups(model):
    return {item // 10 for item, _ in model.recommend([[]])[0]}


@pytest.fixture(scope="module")
def model():
    return fastcbow.fit(create_corpus(generate_trending_log(13_000)), **OPTIONS)


def test_a_log_of_trends_gets_a_high_weight_and_a_short_half_life(model):
    assert model.popularity_weight >= 0.2 and HALF_LIVES[model.recency.best_indices[0]] <= 0.05
    assert list_popular_groups(model) == {4}
    assert {item // 10 for item, _ in model.recommend([[5, 200]])[0]} == {4}


def test_a_log_of_tastes_gets_a_low_weight():
    rng = np.random.default_rng(0)
    groups = np.minimum(rng.geometric(0.15, size=(4000, 1)), 20)
    items = (groups * 10 + rng.integers(10, size=(4000, 3))).ravel()
    log = {"user": np.arange(12_000) // 3, "item": items, "time": rng.permutation(12_000)}
    assert fastcbow.fit(create_corpus(log), **OPTIONS).popularity_weight < 0.15


def test_the_pilot_never_trains_on_the_validation_events(monkeypatch):
    sizes = []
    validate_grid = recency._validate_grid

    def record_sizes(pilot, ids, rows, is_held_out):
        sizes.extend([pilot.counts.sum(), is_held_out.sum(), np.count_nonzero(ids >= 0)])
        return validate_grid(pilot, ids, rows, is_held_out)

    monkeypatch.setattr(recency, "_validate_grid", record_sizes)
    monkeypatch.setattr(recency, "_MAX_PILOT_EVENTS", 10_000)
    assert fastcbow.fit(create_corpus(generate_trending_log(13_000)), **OPTIONS).popularity_weight >= 0.2
    trained, held_out, total = sizes
    assert trained + held_out == total < 10_000 and held_out == pytest.approx(total / 10, rel=0.02)


def test_times_leave_the_vectors_unchanged(model):
    untimed = fastcbow.fit(list(create_corpus(generate_trending_log(13_000)).sentences()), **OPTIONS)
    assert untimed == model and untimed.popularity_weight == DEFAULT_WEIGHT


def test_updates_follow_the_trend_as_one_fit_does(model):
    days = [generate_trending_log(1000, start) for start in (13_000, 14_000, 15_000)]
    updated = model
    for day in days:
        updated = fastcbow.fit(create_corpus(day), init=updated, epochs=2)
    assert list_popular_groups(updated) == {5} and updated.popularity_weight >= 0.2
    assert not np.array_equal(updated.recency.gains, model.recency.gains)
    np.testing.assert_allclose(updated.recency.counts.sum(axis=0), 16_000, rtol=0.15)


def test_events_that_init_was_trained_on_are_not_validated_on(model):
    repeated = fastcbow.fit(create_corpus(generate_trending_log(13_000)), init=model, epochs=1)
    assert np.array_equal(repeated.recency.gains, model.recency.gains)


def test_a_corpus_without_times_counts_as_later_than_init(model):
    sessions = (generate_clicks(700, groups=1) + 290).tolist()
    assert list_popular_groups(fastcbow.fit(sessions, init=model, epochs=1)) == {29}


@pytest.mark.parametrize("times", [[5] * 3000, range(3000)], ids=["equal", "one user in the last tenth"])
def test_a_log_that_cannot_train_a_pilot_gets_the_default_weight(times):
    log = {"user": np.minimum(np.arange(3000), 2800), "item": np.arange(3000) % 50, "time": list(times)}
    assert fastcbow.fit(create_corpus(log), **OPTIONS).popularity_weight == DEFAULT_WEIGHT


def test_recency_survives_save_pickle_and_selection(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    for restored in fastcbow.load(path), pickle.loads(pickle.dumps(model)):
        assert restored.recommend([[], [7]]) == model.recommend([[], [7]])
    assert list_popular_groups(model.without_words(range(30)).top(100)) == {4}
    arrays, meta = model.get_saved_state()
    npz.write_npz(path, model.words, model.vectors, arrays | {"recency_counts": np.zeros(3, "f4")}, meta)
    with pytest.raises(ValueError, match="'recency_counts' must be float32"):
        fastcbow.load(path)
