import enum
import itertools
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fastcbow.corpus import Corpus, EmptyCorpusError, objects
from fastcbow.corpus.encoding import MAX_TOKEN_CHARS

WORDS = [["the", "cat", "sat", "down", "here"], ["a", "cat"], ["the", "new york", "cat"]]
NUMBERS = [[10, 7, 10**12, 7, 0], [-1, 7], [-2, 10, 10]]
TABLE = pd.DataFrame({"user": [1, 1, 2], "read": ["a", "b", "c"]})


def reuse_one_list(sentences):
    buffer = []
    for buffer[:] in sentences:
        yield buffer


def group_lazily(sentences):
    pairs = ((number, word) for number, sentence in enumerate(sentences) for word in sentence)
    return ((word for _, word in group) for _, group in itertools.groupby(pairs, lambda pair: pair[0]))


@pytest.mark.parametrize("sentences", [WORDS, NUMBERS])
@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        reuse_one_list,
        group_lazily,
        pd.Series,
        lambda sentences: tuple(map(tuple, sentences)),
        lambda sentences: pd.Series(map(np.array, sentences), index=[5, 3, 1]),
        lambda sentences: [list(np.array(sentence)) for sentence in sentences],
        lambda sentences: [pd.Series(sentence) for sentence in sentences],
        lambda sentences: dict(enumerate(sentences)).values(),
        lambda sentences: [None, [], sentences[0], np.nan, pd.NA, (), np.array([]), *sentences[1:], None],
    ],
)
def test_every_container_of_sentences_gives_the_same_corpus(
    assert_corpus_equals, any_batch_size, sentences, form
):
    assert_corpus_equals(Corpus(form(sentences)), sentences)


@pytest.mark.parametrize("form", [list, iter])
def test_a_sample_is_of_whole_sentences(form):
    sentences = [[], *WORDS, (), ("x",), *WORDS, []]
    (batch,) = objects.batch_sentences(form(sentences))
    assert list(map(list, batch.sample_sentences(100))) == list(map(list, sentences))


@pytest.mark.parametrize("sentences", [WORDS, NUMBERS])
def test_the_lists_are_left_as_they_were(any_batch_size, sentences):
    before = repr(sentences)
    Corpus(sentences, lowercase=True)
    assert repr(sentences) == before


@pytest.mark.parametrize("tokens", [WORDS[0], NUMBERS[0]])
@pytest.mark.parametrize("form", [list, tuple, iter, np.array, pd.Series, pd.Categorical, pd.array])
def test_flat_tokens_are_one_run(assert_corpus_equals, any_batch_size, tokens, form):
    assert_corpus_equals(Corpus(form(tokens)), [tokens])


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "i8", "u8", "U3", object])
@pytest.mark.parametrize("shape", [(2, 9), (9, 2)])
def test_an_array_has_a_sentence_a_row_and_masked_cells_are_padding(
    assert_corpus_equals, any_batch_size, dtype, shape
):
    numbers = np.arange(18).reshape(shape).T % 7
    array = numbers.astype(dtype)
    assert_corpus_equals(Corpus(array), array.tolist())
    assert_corpus_equals(Corpus(array.view(np.matrix)), array.tolist())
    masked = np.ma.masked_array(array, numbers < 3)
    for source in (masked, list(masked)):
        assert_corpus_equals(Corpus(source), [row.compressed().tolist() for row in masked])
    assert_corpus_equals(Corpus(masked.ravel()), [masked.compressed().tolist()])


def test_integers_of_any_size_keep_their_value(assert_corpus_equals, any_batch_size):
    hashes = [5, 6, 7, 8, 2**64 - 1, 5, 2**63, 6, 5, 6, 7, 8]
    assert_corpus_equals(Corpus(np.array(hashes, np.uint64)), [hashes])
    assert_corpus_equals(Corpus([*hashes, -1, 10**30]), [[*hashes, -1, 10**30]])


def test_string_enums_give_their_values(assert_corpus_equals, any_batch_size):
    event = enum.Enum("Event", {"VIEW": "view", "BUY": "buy"}, type=str)
    assert_corpus_equals(Corpus([event.VIEW, "view", event.BUY]), [["view", "view", "buy"]])


@given(
    st.lists(st.lists(st.text("aA \n\x1f\0é\ud800", max_size=11), max_size=6)),
    st.integers(1, 9),
    st.booleans(),
    st.integers(1, 3),
)
def test_any_strings_are_words_but_blank_ones(assert_corpus_equals, sentences, batch, lowercase, threads):
    sentences = [["a", "b"]] + sentences  # noqa: RUF005
    with patch.object(objects, "BATCH_TOKENS", batch), patch.object(objects, "MIN_KERNEL_TOKENS", 3):
        corpus = Corpus(sentences, lowercase=lowercase, threads=threads)
    assert_corpus_equals(
        corpus, [[w.lower() if lowercase else w for w in words if w.strip()] for words in sentences]
    )


@pytest.mark.parametrize("bad", [None, np.nan, 1.0, np.float32(7), pd.NA, b"a", ["a"], "other kind"])
@pytest.mark.parametrize(("good", "other_type"), [("a", 7), (7, "7")])
@pytest.mark.parametrize("position", [0, 5])
def test_a_bad_token_is_named_with_its_location(any_batch_size, bad, good, other_type, position):
    sentence = [good] * position + [other_type if isinstance(bad, str) else bad, good]
    with pytest.raises(TypeError, match=f"sentence 3, position {position} "):
        Corpus([[good] * 4, None, [], sentence])


@pytest.mark.parametrize(
    ("source", "position"),
    [([None, "a"], 0), (np.ones((2, 2)), 0), (pd.Series([1, 2, None], dtype="Int64"), 2), ([b"ab"], 0)],
)
def test_a_bad_token_in_a_run_is_named(source, position):
    with pytest.raises(TypeError, match=f"sentence 0, position {position} "):
        Corpus(source)


@pytest.mark.parametrize("sentence", ["cat", b"cat", 7, {"a", "b"}, {"text": "a b"}])
def test_what_is_not_a_sentence_is_never_iterated(sentence):
    with pytest.raises(TypeError, match="sentence 1 must be a list of tokens"):
        Corpus([["a", "b"], sentence])


def test_a_token_past_the_limit_is_named(any_batch_size):
    with pytest.raises(ValueError, match=r"sentence 1, position 2 .*limit"):
        Corpus([["a"], ["a", "b", "x" * (MAX_TOKEN_CHARS + 1)]])


@pytest.mark.parametrize("form", [list, iter, pd.Series, np.array, lambda texts: [[text] for text in texts]])
@pytest.mark.parametrize(
    ("texts", "tokenizer"),
    [(["the cat sat", "", "a dog ran"], "words"), (["我爱吃苹果", "我爱吃香蕉"], "jieba")],
)
def test_texts_are_not_taken_for_words(form, texts, tokenizer):
    with pytest.raises(ValueError, match=rf'Corpus\(texts, tokenizer="{tokenizer}"\).*\[tokens\]'):
        Corpus(form(texts))


def test_a_column_of_texts_with_gaps_is_still_recognised():
    with pytest.raises(ValueError, match="most items contain spaces"):
        Corpus(pd.Series([None, "the cat sat", None, None]))


@pytest.mark.parametrize(
    "sentences",
    [[["new york", "los angeles"]] * 3, [["new york"]] * 3 + [["a b", "c d"]], [["北京大学附属中学"] * 3]],
)
def test_words_in_sentences_may_look_like_texts(assert_corpus_equals, sentences):
    assert_corpus_equals(Corpus(sentences), sentences)


@pytest.mark.parametrize("tokenizer", [None, "words"])
@pytest.mark.parametrize(
    ("source", "hint"),
    [
        (TABLE, "one column"),
        (TABLE.groupby("user"), r"agg\(list\)"),
        (TABLE.groupby("user")["read"], r"agg\(list\)"),
        ({"a": ["b", "c"]}, r"values\(\)"),
        ({"a", "b"}, "no order"),
        (b"the cat", "decode"),
        (scipy.sparse.csr_array([[1, 2], [0, 1]]), "sessions"),
        (None, "Pass a path"),
    ],
)
def test_a_container_that_would_be_misread_gets_the_right_call(source, hint, tokenizer):
    with pytest.raises(TypeError, match=hint):
        Corpus(source, tokenizer=tokenizer)


@pytest.mark.parametrize("user", ["columns", "column_names", "tocsr", "adjacency", "read", "to_pylist"])
def test_a_series_is_not_judged_by_its_labels(assert_corpus_equals, user):
    table = pd.DataFrame({"user": [user, user, "zoe", "zoe"], "item": list("abbc")})
    assert_corpus_equals(Corpus(table.groupby("user")["item"].agg(list)), [["a", "b"], ["b", "c"]])


@pytest.mark.parametrize("tokenizer", ["words", str.split])
def test_arrow_arrays_give_their_values(assert_corpus_equals, tokenizer):
    texts = pa.array(["a b", None, "b c"])
    for source in (texts, pa.chunked_array([texts[:1], texts[1:]]), texts.dictionary_encode()):
        assert_corpus_equals(Corpus(source, tokenizer=tokenizer), [["a", "b"], ["b", "c"]])
    assert_corpus_equals(Corpus(pa.array([[1, 2], None, [2]])), [[1, 2], [2]])
    with pytest.raises(TypeError, match="position 2 holds None"):
        Corpus(pa.array([1, 2, None]))
    with pytest.raises(TypeError, match="one column"):
        Corpus(pa.table({"text": texts}), tokenizer=tokenizer)


@pytest.mark.parametrize("tokenizer", [None, "words"])
def test_file_names_are_not_taken_for_words(write_file, tmp_path, tokenizer):
    names = [str(write_file("a b", "one.txt")), str(write_file("c d", "two words.txt")), str(tmp_path)]
    with pytest.raises(ValueError, match=r"Path\(name\)"):
        Corpus(names, tokenizer=tokenizer)


def test_a_word_may_be_the_name_of_a_file(assert_corpus_equals, write_file, monkeypatch):
    monkeypatch.chdir(write_file("", "data").parent)
    assert_corpus_equals(Corpus(["data", "is", "."]), [["data", "is", "."]])


@pytest.mark.parametrize(
    "source", [[], [[]], [None], ["", " "], [["\n"]], np.zeros((0, 3), int), np.zeros((3, 0), int), range(0)]
)
def test_an_empty_source_raises(source):
    with pytest.raises(EmptyCorpusError, match="empty"):
        Corpus(source)
