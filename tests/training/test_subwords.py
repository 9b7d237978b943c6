import pickle
import random

import numpy as np
import pytest

import fastcbow
from fastcbow import fit
from fastcbow.planning import defaults
from fastcbow.training.composition import CompositionEngine
from tests.formats.test_fasttext import compute_reference_hashes

STEMS = ["garden", "harvest", "blossom", "engine", "piston", "turbine"]  # two topics of three
SUFFIXES = ["", "s", "ing", "ed", "er"]
OPTIONS = {"dim": 16, "loss": "negative", "epochs": 4, "sample": 0, "subwords": True, "threads": 1}


def generate_sentences(count=1500, suffixes=SUFFIXES):
    rng = random.Random(0)
    topics = [STEMS[:3], STEMS[3:]] * (count // 2)
    return [[rng.choice(stems) + rng.choice(suffixes) for _ in range(5)] for stems in topics]


@pytest.fixture(scope="module")
def model():
    return fit(generate_sentences(), **OPTIONS)


def test_an_out_of_vocabulary_word_is_near_its_topic_in_every_query(model):
    assert "gardn" not in model and len(model) == 30 and model.config.subwords == (3, 6)
    assert model.most_similar("gardn")[0][0].startswith(tuple(STEMS[:3]))
    assert model.most_similar_batch(["gardn", ["pistn", "engine"]])[0] == model.most_similar("gardn")
    assert model.similarity("gardn", "blossoms") > 0.5 > model.similarity("gardn", "pistons")
    assert model.doesnt_match(["gardn", "harvst", "turbinne"]) == "turbinne"
    assert model.predict(["pistn", "enginne"])[0][0].startswith(tuple(STEMS[3:]))
    np.testing.assert_allclose(
        model.embed(["gardn engine 中"])[0], model[["gardn", "engine"]].mean(0), atol=1e-6
    )
    assert np.linalg.norm(model.normalized()["gardn"]) == pytest.approx(1)
    assert (model.top(3)["gardn"] == model["gardn"]).all()


def test_a_word_with_no_known_ngram_has_a_zero_vector(model):
    assert not model["中文"].any()
    with pytest.raises(ValueError, match="no known n-gram"):
        model.most_similar("中文")
    with pytest.raises(TypeError, match="7"):
        model[7]


def test_delta_propagation_matches_the_formula(monkeypatch):
    def record_round(self, matrix, deltas):
        rounds.append((deltas[:, :16].copy(), (matrix - deltas)[:, :16]))
        propagate_deltas(self, matrix, deltas)

    rounds = []
    propagate_deltas = CompositionEngine._propagate_deltas
    monkeypatch.setattr(CompositionEngine, "_propagate_deltas", record_round)
    monkeypatch.setattr(defaults, "COMPOSITION_ROUNDS", 1)
    model = fit([*generate_sentences(200), ["banana", "bandana"]], **OPTIONS | {"epochs": 1, "min_count": 1})
    ((start, deltas),) = rounds
    ngrams_by_word = [compute_reference_hashes(word, 3, 6) for word in model]
    rows = {}
    for ngram in {ngram for word_ngrams in ngrams_by_word for ngram in word_ngrams}:
        word_deltas = np.array(
            [
                delta
                for word_ngrams, delta in zip(ngrams_by_word, deltas, strict=True)
                for _ in range(word_ngrams.count(ngram))
            ]
        )
        rows[ngram] = word_deltas.sum(0) * min(1, (word_deltas**2).sum() / (word_deltas.sum(0) ** 2).sum())
    means = [
        np.mean([delta, *map(rows.get, word_ngrams)], axis=0)
        for word_ngrams, delta in zip(ngrams_by_word, deltas, strict=True)
    ]
    np.testing.assert_allclose(model.vectors, start + means, atol=1e-5)
    expected_oov_vector = np.mean(
        [rows.get(ngram, np.zeros(16)) for ngram in compute_reference_hashes("gardn", 3, 6)], axis=0
    )
    np.testing.assert_allclose(model["gardn"], expected_oov_vector, atol=1e-5)
    assert len(model.subwords.matrix) < len(rows) / 2


def test_subwords_round_trip_through_save_mmap_and_pickle(model, tmp_path):
    model.save(path := tmp_path / "m.npz")
    for restored in fastcbow.load(path), fastcbow.load(path, mmap=True), pickle.loads(pickle.dumps(model)):
        assert (
            restored == model
            and restored.config == model.config
            and (restored["gardn"] == model["gardn"]).all()
        )


def test_a_resumed_checkpoint_is_bitwise_identical(model, tmp_path):
    options = OPTIONS | {"checkpoint": tmp_path / "run.npz"}
    snapshots = []
    first = fit(generate_sentences(), callback=lambda snapshot: True, **options)
    resumed = fit(generate_sentences(), callback=snapshots.append, **options)
    assert resumed == model and (resumed["gardn"] == model["gardn"]).all()
    assert len({snapshot["gardn"].tobytes() for snapshot in [first, *snapshots]}) == 4


def test_a_restart_in_float32_resets_the_ngrams(monkeypatch):
    expected = fit(generate_sentences(), precision="float32", **OPTIONS)
    monkeypatch.setattr(defaults, "get_fixed_point_range", lambda *_: 1 / 8)
    monkeypatch.setattr(defaults, "FIXED_POINT_FINAL_LR", 0)
    assert (fit(generate_sentences(), **OPTIONS)["gardn"] == expected["gardn"]).all()


@pytest.mark.parametrize("freeze", [False, True])
def test_init_keeps_the_old_words_and_ngrams(model, freeze):
    new = [["gardeners", "harvest", "tulip"]] * 20
    updated = fit(new, init=model, freeze=freeze)
    kept = [word for word in model if freeze or word != "harvest"]
    assert updated.config.subwords == (3, 6) and (updated[kept] == model[kept]).all()
    assert (updated["pistn"] == model["pistn"]).all() and updated.similarity(
        updated["gardn"], model["gardn"]
    ) > 0.9
    assert updated.similarity("tulips", "blossom") > updated.similarity("tulips", "piston")
    assert not fit(new, init=model, subwords=False).config.subwords


def test_init_keeps_the_ngrams_of_words_removed_by_top(model):
    updated = fit([["tulip", "daisy"]] * 5, init=model.top(2))
    assert (updated[["pistn", "blossm"]] == model[["pistn", "blossm"]]).all()


def test_subwords_can_be_added_to_plain_vectors(model):
    plain = fastcbow.Vectors(model.words, model.vectors / 100)
    updated = fit([["garden", "tulip"]] * 5, init=plain, subwords=(3, 4))
    assert (updated["piston"] == plain["piston"]).all() and updated.similarity("pistn", "engine") > 0.5
    assert np.linalg.norm(updated["pistn"]) < np.linalg.norm(updated["piston"])


@pytest.mark.parametrize(
    ("tokens", "subwords", "message"),
    [
        ([1, 2, 3], True, "integers"),
        (list("abc"), (4, 6), "long enough"),
        (STEMS, (6, 3), "shortest"),
        (STEMS, 3, "takes"),
    ],
)
def test_invalid_subwords_raise(tokens, subwords, message):
    with pytest.raises(ValueError, match=message):
        fit(tokens, subwords=subwords)
