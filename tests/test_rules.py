"""One set of tokenizer rules serves training, `init=`, every query, `TextEmbedder` and `save`."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastcbow import Corpus, Vectors, evaluate_pairs, fit, load
from fastcbow.sklearn import TextEmbedder

OLD_TEXTS = ["I like New York!", "New York is big.", "My PIN, my card", "the card is old", "I hear so"] * 6
NEW_TEXTS = ["Hong Kong is far", "we left Hong Kong", "far from it", "we see it", "so is it"] * 6


def count_tokens(model, texts):
    tokens = [token for text in texts for token in model.tokenize(text)]
    return {token: tokens.count(token) for token in tokens}


def get_added_counts(model, init):
    old_counts = dict(zip(init.words, init.counts, strict=True))
    added = {word: model.counts[row] - old_counts.get(word, 0) for word, row in model.index.items()}
    return {word: count for word, count in added.items() if count}


@pytest.fixture(scope="module")
def corpus():
    return Corpus(OLD_TEXTS, tokenizer="words", lowercase=True).with_phrases(min_count=12)


@pytest.fixture(scope="module")
def model(corpus):
    return fit(corpus, dim=8, epochs=9)


def test_a_cased_corpus_with_phrases_takes_the_case_of_init(model):
    texts = [*NEW_TEXTS, "hong kong, New York"]
    updated = fit(Corpus(texts, tokenizer="words").with_phrases(min_count=12), init=model, epochs=1)
    assert updated.tokenize("Hong Kong, New York") == ["hong_kong", "new_york"]
    assert get_added_counts(updated, model) == count_tokens(updated, texts)


@pytest.mark.parametrize("old_lowercase", [False, True])
@pytest.mark.parametrize("new_lowercase", [False, True])
def test_training_after_init_sees_exactly_what_tokenize_gives(old_lowercase, new_lowercase, tmp_path):
    rng = random.Random(0)
    old_texts, new_texts = ([" ".join(rng.choices("aAbBcCdDeE", k=6)) for _ in range(60)] for _ in range(2))
    old_corpus = Corpus(old_texts, tokenizer="words", lowercase=old_lowercase).with_phrases(3, 0.05)
    init = fit(old_corpus, dim=8, epochs=1)
    path = tmp_path / "new.txt"
    path.write_text(".\n".join(new_texts))
    new_corpus = Corpus(path, lowercase=new_lowercase).with_phrases(3, 0.05).with_phrases(2, 0.1)
    updated = fit(new_corpus, init=init, epochs=1)
    assert old_corpus.phrases and new_corpus.phrases
    assert get_added_counts(updated, init) == count_tokens(updated, new_texts)


def test_the_tokenize_of_a_corpus_holds_only_the_rules_and_survives_save(corpus, tmp_path):
    assert b"hear" not in pickle.dumps(corpus.tokenize)
    fit(Corpus(OLD_TEXTS, tokenizer=corpus.tokenize), dim=8, epochs=1).save(tmp_path / "m.npz")
    loaded = load(tmp_path / "m.npz")
    assert loaded.words == corpus.words
    assert loaded.tokenize("In NEW York!") == ["in", "new_york"]


def test_lowercase_must_be_a_boolean():
    with pytest.raises(TypeError, match="lowercase must be True or False"):
        Corpus(OLD_TEXTS, tokenizer="words", lowercase="no")


@pytest.mark.parametrize("subwords", [False, True])
def test_an_unknown_string_goes_through_the_rules_in_every_query(corpus, subwords):
    model = fit(corpus, dim=8, epochs=9, subwords=subwords)
    assert model.similarity("PIN", "pin") == pytest.approx(1)
    assert (model[["Card?", "New York"]] == model[["card", "new_york"]]).all() and "PIN" not in model
    assert model.most_similar("new york", among=["BIG", "old"]) == model.most_similar(
        "new_york", among=["big", "old"]
    )
    assert model.most_similar_batch(["New York"]) == [model.most_similar("new_york")]
    assert model.predict(["My", "Card"]) == model.predict(["my", "card"])
    assert model.recommend([["PIN", "New", "York"]]) == model.recommend([["pin", "new_york"]])
    assert model.recommend(Corpus([["PIN"]])) == model.recommend([["pin"]])
    for tokens in ["My", "New", "York"], ["my new york"]:
        assert (model.embed([tokens]) == model.embed(["My New York"])).all()
    if subwords:
        np.testing.assert_allclose(model[["CARDS", "Old card"]], model.embed(["cards", "old card"]))
    else:
        with pytest.raises(KeyError, match=r"tokenizes as \['old', 'card'\]"):
            model.most_similar("Old card")


def test_a_lost_tokenizer_leaves_case_and_key_errors_working(tmp_path):
    corpus = Corpus(["Ice Cream;Milk"] * 9, tokenizer=lambda text: text.split(";"), lowercase=True)
    fit(corpus, dim=4, epochs=2).save(tmp_path / "m.npz")
    loaded = load(tmp_path / "m.npz")
    assert (loaded["ICE Cream"] == loaded["ice cream"]).all() and loaded.get("bread") is None


def test_a_corpus_of_punctuation_embeds_as_zeros(model, tmp_path):
    (tmp_path / "a.txt").write_text("?\n!\n")
    assert model.embed(Corpus(tmp_path / "a.txt")).tolist() == [[0] * 8] * 2


def test_evaluate_pairs_scores_out_of_vocabulary_words_with_subwords(corpus, tmp_path):
    model = fit(corpus, dim=8, epochs=9, subwords=True)
    pairs = sorted(
        [("Cards", "old"), ("heard", "big"), ("New York", "pin")], key=lambda p: model.similarity(*p)
    )
    lines = [f"{a}\t{b}\t{rating}" for rating, (a, b) in enumerate([*pairs, ("qqq", "big")])]
    (tmp_path / "pairs.tsv").write_text("\n".join(lines))
    result = evaluate_pairs(model, tmp_path / "pairs.tsv")
    assert (result.score, result.covered, result.total) == (pytest.approx(1), 3, 4)


def test_text_embedder_keeps_the_rules_of_init():
    init = fit(Corpus(OLD_TEXTS, tokenizer=lambda text: text.split(" ")), dim=8, epochs=2)
    embedder = clone(TextEmbedder(init=init, epochs=1)).fit(NEW_TEXTS)
    assert embedder.model_.tokenize("New York!") == ["New", "York!"] and "Hong" in embedder.model_
    plain = TextEmbedder(init=Vectors(init.words, init.vectors), epochs=1).fit(NEW_TEXTS)
    assert plain.model_.tokenize("New York!") == ["new", "york"]


@pytest.mark.parametrize("container", [list, pd.Series, iter])
def test_text_embedder_takes_token_lists(model, container):
    token_lists = [None, *(text.split() for text in NEW_TEXTS), ["New", "York"]]
    texts = [None, *NEW_TEXTS, "New York"]
    for options in {"dim": 8}, {"init": model}:
        embedder = TextEmbedder(epochs=2, **options)
        rows = embedder.fit_transform(container(token_lists))
        assert rows.any() and (rows == embedder.transform(texts)).all()
        assert (rows == clone(embedder).fit_transform(texts)).all()


def test_text_embedder_pickles_and_saves_only_the_rules_of_a_corpus(tmp_path):
    corpus = Corpus([*OLD_TEXTS, "a secret"], tokenizer="words").with_phrases(min_count=12)
    embedder = TextEmbedder(tokenizer=corpus.tokenize, dim=8, epochs=2).fit(OLD_TEXTS)
    pickled = pickle.dumps(embedder)
    assert b"secret" not in pickled and b"Corpus" not in pickled
    assert (pickle.loads(pickled).transform(OLD_TEXTS) == embedder.transform(OLD_TEXTS)).all()
    embedder.model_.save(tmp_path / "m.npz")
    assert load(tmp_path / "m.npz").tokenize("In New York!") == ["In", "New_York"]


@pytest.mark.parametrize("texts", [OLD_TEXTS, ["Card?", "PIN"], ["card card"]], ids=range(3))
def test_text_embedder_with_a_frozen_model_and_no_new_word(model, texts):
    embedder = TextEmbedder(init=model, freeze=True).fit(texts)
    assert embedder.model_ == model
    assert (embedder.transform(texts) == model.embed(texts)).all()


def test_a_string_id_in_new_events_makes_strings_of_the_ids_of_init():
    init = fit([[71053, 22423, 84879]] * 9, dim=4, epochs=2)
    events = pd.DataFrame({"user": [1, 1, 1], "item": ["71053", "85123A", "22423"]})
    corpus = Corpus.from_events(events, by="user", item="item")
    assert (init.embed(corpus) == init.embed([[71053, 22423]])).all()
    updated = fit(corpus, init=init, epochs=1)
    assert updated.words == ["71053", "22423", "84879", "85123A"]
    assert (updated["84879"] == init[84879]).all()
