import json
import pickle

import numpy as np
import pytest
from gensim.models.phrases import Phrases

import fastcbow
from fastcbow import Corpus
from fastcbow.corpus import phrases
from fastcbow.language.rules import TokenizerConfig


@pytest.fixture(scope="module")
def sentences():
    rng = np.random.default_rng(0)
    names = ["new york", "new york times", "ha ha", "york minster"]
    words = [f"w{n}" for n in range(300)] + names * 9
    return [" ".join(rng.choice(words, rng.integers(8))).split() for _ in range(2000)]


@pytest.mark.parametrize(("min_count", "threshold"), [(5, 0.5), (1, 0.3), (2, -1)])
@pytest.mark.parametrize("capacity", [2**24, 50])
def test_the_phrases_and_the_joined_text_are_gensims(
    assert_corpus_equals, monkeypatch, sentences, min_count, threshold, capacity
):
    monkeypatch.setattr(phrases, "_MIN_SUCCESSOR_CAPACITY", capacity)
    monkeypatch.setattr(phrases, "_CHUNK_SIZE", min(capacity, 2**14))
    expected = Phrases(sentences, min_count=min_count, threshold=threshold, scoring="npmi")
    corpus = Corpus(sentences).with_phrases(min_count, threshold)
    assert corpus.phrases == pytest.approx(expected.export_phrases()) and "new_york" in corpus.phrases
    assert_corpus_equals(corpus, joined := list(expected[sentences]))
    assert [corpus.tokenize(" ".join(words)) for words in sentences] == joined


def test_a_second_round_makes_longer_phrases_and_keeps_the_rows(sentences):
    plain = Corpus(sentences)
    corpus = plain.with_phrases().with_phrases()
    assert {"new_york", "new_york_times"} <= corpus.phrases.keys() and not plain.phrases
    assert corpus.tokenize("the new york times") == ["the", "new_york_times"]
    assert (corpus.bag_of_words().sum(axis=1) > 0).tolist() == list(map(bool, sentences))


def test_a_phrase_that_is_a_word_already_is_that_word(assert_corpus_equals):
    corpus = Corpus([["a", "b"]] * 5 + [["a_b", "c"]]).with_phrases()
    assert_corpus_equals(corpus, [["a_b"]] * 5 + [["a_b", "c"]])
    assert_corpus_equals(corpus.with_phrases(min_count=99), corpus.sentences())


def test_invalid_options_and_integer_tokens_raise():
    with pytest.raises(ValueError, match="from -1 to 1"):
        Corpus(["a", "b"]).with_phrases(threshold=10)
    with pytest.raises(ValueError, match="min_count"):
        Corpus(["a", "b"]).with_phrases(min_count=0)
    with pytest.raises(TypeError, match="integers"):
        Corpus([1, 2]).with_phrases()


CONNECTORS = frozenset(["of", "the", "rare", "absent"])


@pytest.fixture(scope="module")
def connected_sentences():
    rng = np.random.default_rng(0)
    names = ["rule of law", "lay of the land", "rule of thumb", "rule law", "ha of ha", "of", "the", "of the"]
    words = [f"w{n}" for n in range(200)] + names * 9 + ["rule of law"] * 30
    random_sentences = [" ".join(rng.choice(words, rng.integers(8))).split() for _ in range(2000)]
    return [*random_sentences, ["w1", "rare", "w2"], ["w1", *["of"] * 3000, "w2"], ["rule", "of"]]


@pytest.mark.parametrize(("min_count", "threshold"), [(5, 0.5), (1, 0.3), (2, -1)])
@pytest.mark.parametrize("capacity", [2**24, 51])
def test_phrases_with_connector_words_equal_gensims(
    assert_corpus_equals, monkeypatch, connected_sentences, min_count, threshold, capacity
):
    monkeypatch.setattr(phrases, "_MIN_SUCCESSOR_CAPACITY", capacity)
    monkeypatch.setattr(phrases, "_CHUNK_SIZE", min(capacity, 2**14))
    expected = Phrases(connected_sentences, min_count, threshold, scoring="npmi", connector_words=CONNECTORS)
    corpus = Corpus(connected_sentences).with_phrases(min_count, threshold, connector_words=CONNECTORS)
    assert corpus.phrases == pytest.approx(expected.export_phrases())
    assert {"rule_of_law", "lay_of_the_land"} <= corpus.phrases.keys()
    assert_corpus_equals(corpus, joined := list(expected[connected_sentences]))
    assert [corpus.tokenize(" ".join(words)) for words in connected_sentences] == joined


def test_connector_phrases_survive_save_pickle_and_init(connected_sentences, tmp_path):
    corpus = Corpus(connected_sentences, lowercase=True).with_phrases(connector_words=["OF", "the"])
    assert pickle.loads(pickle.dumps(corpus)).tokenize("The Rule of Law") == ["the", "rule_of_law"]
    model = fastcbow.fit(corpus, dim=4, epochs=1, threads=1)
    model.save(tmp_path / "model.npz")
    for restored in (model, fastcbow.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        expected = restored["rule_of_law"]
        for query in ("Rule of law", ["rule", "of", "law"]):
            assert restored.embed([query])[0] == pytest.approx(expected)
        assert restored.embed(["Rule of law"] * 3000)[-1] == pytest.approx(expected)
        assert restored.most_similar("Rule of law") == restored.most_similar("rule_of_law")
        assert restored.predict(["Rule of law"]) == restored.predict(["rule_of_law"])
        continued = fastcbow.fit([["rule", "of", "law", "w1"]] * 50, init=restored, epochs=1, threads=1)
        index = continued.index["rule_of_law"]
        assert continued.counts[index] == model.counts[model.index["rule_of_law"]] + 50


def test_connector_phrases_are_split_and_lowercased_for_an_earlier_models_config():
    sentences = [["Rule", "of", "Law"], ["Tower", "Of"], ["Tower", "of", "Pisa"]] * 5
    corpus = Corpus(sentences).with_phrases(threshold=0, connector_words=["of"])
    assert set(corpus.words) == {"Rule_of_Law", "Tower_Of", "Tower_of_Pisa"}
    merged = Corpus.read_with_tokenizer_config(TokenizerConfig(lowercase=True), corpus)
    expected = [["rule_of_law"], ["tower_of"], ["tower_of", "pisa"]] * 5
    assert list(merged.sentences()) == expected
    assert [merged.tokenize(" ".join(words)) for words in sentences] == expected


def test_a_corpus_of_connector_words_has_no_phrases():
    assert Corpus([["of", "the"]] * 9).with_phrases(connector_words=CONNECTORS).phrases == {}


@pytest.mark.parametrize("connector_words", ["of", ["of", 7], 7])
def test_connector_words_must_be_a_collection_of_strings(connector_words):
    with pytest.raises(TypeError, match="connector_words takes"):
        Corpus(["a", "b"]).with_phrases(connector_words=connector_words)


@pytest.mark.parametrize("row", ['["a", 0.5]', '["a", 7, 0.5]', '["a", "b"]', "[]"])
def test_a_corrupt_saved_phrase_raises(row):
    with pytest.raises(ValueError, match="corrupt"):
        TokenizerConfig.from_json({"tokenizer": None, "lowercase": False, "phrases": [[json.loads(row)]]})
