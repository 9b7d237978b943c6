"""A model tokenizes new text like its training corpus."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import ortho_group

import fastcbow
from fastcbow import Corpus, Vectors, fit

TEXTS = [
    "New York is big.",
    "Is Paris big?",
    "I like New York!",
    "Paris is old, I hear",
    "big old is like",
] * 3
WORDS = ["i", "like", "new_york", "a", "lot"]


@pytest.fixture(scope="module")
def model():
    return fit(Corpus(TEXTS, tokenizer="words", lowercase=True).with_phrases(), dim=8, epochs=9)


def test_the_tokenizer_config_survives_saving_pickling_and_copying(model, tmp_path):
    model.save(path := tmp_path / "m.npz")
    model.normalized().save(plain := tmp_path / "v.npz")
    loaded = [fastcbow.load(path, mmap=True), fastcbow.load(path, limit=3), fastcbow.load(plain)]
    for restored in model, pickle.loads(pickle.dumps(model)), model.top(2), model.blend(), *loaded:
        assert restored.tokenize("I like NEW York, a lot.") == WORDS


def test_a_tokenizer_function_that_was_not_saved_raises_on_use(tmp_path):
    model = fit(Corpus(TEXTS, tokenizer=lambda text: text.split("i")), dim=8, epochs=2)
    assert model.tokenize("xiy") == ["x", "y"]
    model.save(path := tmp_path / "m.npz")
    (text := tmp_path / "a.txt").write_text("a b")
    for restored in fastcbow.load(path), pickle.loads(pickle.dumps(model)):
        assert restored.embed([["Par"]]).any() and fit([["Par", "x"]], init=restored, epochs=1)
        for run_query in (
            restored.tokenize,
            lambda text, restored=restored: restored.embed([text]),
            lambda _, restored=restored: fit(text, init=restored),
        ):
            with pytest.raises(ValueError, match="a function, which cannot be saved"):
                run_query("xiy")
    named = fit(Corpus(TEXTS, tokenizer=str.split), dim=8, epochs=2)
    assert pickle.loads(pickle.dumps(named)).tokenize("A b") == ["A", "b"]


@pytest.mark.parametrize(
    "form", ["file", "texts", "sentences", "tokens", "corpus", "cased", "untokenized", "phrased"]
)
def test_init_tokenizes_new_text_like_the_original_corpus(model, tmp_path, form):
    (path := tmp_path / "new.txt").write_text(text := "Rome, unlike New York.")
    tokens = ["Rome", "unlike", "New", "York"]
    corpus = Corpus(path, tokenizer="words", lowercase=True)
    others = {
        "cased": Corpus([tokens]),
        "untokenized": Corpus(path),
        "phrased": corpus.with_phrases(min_count=9),
    }
    corpus, form = (others[form], "corpus") if form in others else (corpus, form)
    continued = fit(
        {"file": path, "texts": [text], "sentences": [tokens], "tokens": tokens, "corpus": corpus}[form],
        init=model,
    )
    assert (
        continued.words == [*model.words, "rome", "unlike"]
        and continued.tokenize("I like New York a lot") == WORDS
    )


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        pd.Series,
        pl.Series,
        pa.array,
        lambda texts: Corpus(texts, tokenizer="words", lowercase=True),
    ],
)
@pytest.mark.parametrize(
    "constants",
    [
        {"_BATCH_CHARACTERS": 2},
        {"_MIN_TEXTS_FOR_KERNELS": 1},
        {"_BATCH_TOKENS": 2, "_MIN_TEXTS_FOR_KERNELS": 1},
    ],
    ids=str,
)
def test_embed_gives_a_row_for_each_text(model, form, constants, monkeypatch):
    for name, value in constants.items():
        monkeypatch.setattr(f"fastcbow.vectors.embedding.{name}", value)
    assert (model.embed(["<b>New</b> york", "New York"])[1] == model["new_york"]).all()
    rows = model.embed(form(["Big, BIG\nParis!", None, "", "unheard of", "old"]))
    expected = [model[["big", "big", "paris"]].mean(axis=0), *np.zeros((3, 8)), model["old"]]
    np.testing.assert_allclose(rows, expected, atol=1e-6)


def test_a_corpus_is_embedded_with_the_models_tokenizer(model):
    texts = ["NEW York, Paris", "", "old."]
    np.testing.assert_allclose(
        model.embed(Corpus(pd.DataFrame({"t": texts}), column="t")), model.embed(texts)
    )


def test_embed_accepts_unsegmented_and_overlong_text(model, monkeypatch):
    monkeypatch.setattr("fastcbow.vectors.embedding._MIN_TEXTS_FOR_KERNELS", 1)
    assert not model.embed(["我们今天在图书馆里读书看报纸" * 3, "x" * 200_000], None).any()


def test_sif_weighs_rare_words_more(model):
    weights = 1 / (1e-3 + model.counts[[model.index["is"], model.index["hear"]]] / model.counts.sum())
    expected = np.average(model[["is", "hear"]], axis=0, weights=weights)
    for vectors in model, model.top(len(model)):
        np.testing.assert_allclose(vectors.embed(["is hear"], weighting="sif")[0], expected, atol=1e-6)
    first, second = Vectors(["the", "zebra"], np.eye(2)).embed(["the zebra"], "sif")[0]
    assert first < second


def test_embed_rejects_invalid_arguments(model):
    for items, message in [
        ("one text", r"\[text\]"),
        (pd.DataFrame({"text": TEXTS}), "one column"),
        ([5], "a list"),
    ]:
        with pytest.raises(TypeError, match=message):
            model.embed(items)
    with pytest.raises(ValueError, match="weighting"):
        model.embed(TEXTS, "idf")


@pytest.mark.parametrize("minimum_for_kernels", [1, 2000])
def test_vectors_without_a_tokenizer_match_case_and_punctuation(tmp_path, monkeypatch, minimum_for_kernels):
    monkeypatch.setattr("fastcbow.vectors.embedding._MIN_TEXTS_FOR_KERNELS", minimum_for_kernels)
    Vectors(["card", "US", "us", "c++"], np.eye(4)).save(tmp_path / "m.vec")
    fastcbow.load(tmp_path / "m.vec").save(tmp_path / "m.npz")
    texts = ["Card?", "", "(US) us", "C++ other!", "CARD/Us", "?", "我们今天在图书馆里读书看报纸"]
    expected = [[1, 0, 0, 0], [0] * 4, [0, 0.5, 0.5, 0], [0, 0, 0, 1], [0.5, 0, 0.5, 0], [0] * 4, [0] * 4]
    for name in "m.vec", "m.npz":
        vectors = fastcbow.load(tmp_path / name)
        assert vectors.embed(texts).tolist() == expected
        assert vectors.embed([["Card?"], "Card?", None, ["us"]]).sum(axis=1).tolist() == [0, 1, 0, 1]


def test_aligning_undoes_a_rotation_and_shows_the_word_that_moved():
    rng, words = np.random.default_rng(0), [f"word{n}" for n in range(60)]
    other = Vectors(words, matrix := rng.normal(size=(60, 6)))
    matrix[7] *= -1
    rotated = Vectors([*words[:0:-1], "own"], 3 * matrix[::-1] @ ortho_group.rvs(6, random_state=0))
    aligned = rotated.aligned_to(other)
    assert [word for word in words[1:] if other.similarity(aligned[word], word) < 0.99] == ["word7"]
    assert aligned.similarity("own", "word3") == pytest.approx(rotated.similarity("own", "word3"), abs=1e-6)
    for incompatible, message in (
        (Vectors(["x"], np.ones((1, 6))), "no word in common"),
        (Vectors(words, matrix[:, :2]), "dim=6"),
    ):
        with pytest.raises(ValueError, match=message):
            rotated.aligned_to(incompatible)


def test_aligning_rotates_the_subwords_too():
    first, second = (
        fit(Corpus(TEXTS, tokenizer="words"), dim=8, subwords=True, seed=n, epochs=9) for n in (0, 1)
    )
    assert first.aligned_to(second).similarity("Pariss", "big") == pytest.approx(
        first.similarity("Pariss", "big"), abs=1e-5
    )


@pytest.mark.parametrize("weighting", ["mean", "sif"])
@pytest.mark.parametrize("variant", ["phrases", "subwords", "no tokenizer"])
def test_one_text_gets_the_same_bits_as_in_a_batch(model, variant, weighting, monkeypatch):
    vectors = Vectors(model.words, model.vectors) if variant == "no tokenizer" else model
    if variant == "subwords":
        vectors = fit(Corpus(TEXTS, tokenizer="words"), dim=8, subwords=True, epochs=9)
    texts = [*TEXTS[:4], "", "?", "Pariss, is OLD/big new york", "unheard"]
    for items in texts, [text.split() for text in texts]:
        expected = np.concatenate([vectors.embed([item], weighting) for item in items])
        assert expected[2:4].any(axis=1).all()
        for minimum_for_kernels in 1, 2000:
            monkeypatch.setattr("fastcbow.vectors.embedding._MIN_TEXTS_FOR_KERNELS", minimum_for_kernels)
            assert np.array_equal(vectors.embed(items, weighting), expected)
