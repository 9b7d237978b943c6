import sys
import unicodedata

import pandas as pd
import pytest

from fastcbow.corpus import Corpus

CHINESE = "我们今天一起去公园里散步，天气非常好。\n她喜欢在图书馆里读书。\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Hello, world! (Well-known; 42.)", ["Hello", "world", "Well", "known", "42"]),
        ("“Don’t” 'tis don't dogs' _so_ snake_case", ["Don't", "tis", "don't", "dogs", "so", "snake_case"]),
        (unicodedata.normalize("NFD", "café 한국어"), ["café", "한국어"]),
        ("हिन्दी भाषा। می\u200cروم", ["हिन्दी", "भाषा", "می\u200cروم"]),
        ("love❤\ufe0fit hy\xadphen\u200bated \ud83d", ["love", "it", "hyphen", "ated"]),
        ("two\nlines\r\nin one", ["two", "lines", "in", "one"]),
    ],
)
def test_the_words_tokenizer_splits_at_punctuation(assert_corpus_equals, any_batch_size, text, words):
    corpus = Corpus([text, "...", text], tokenizer="words")
    assert_corpus_equals(corpus, [words, words])
    assert corpus.tokenize(text) == words


@pytest.mark.parametrize(
    "tokenizer", ["whitespace", "words", "jieba", str.split, lambda t: iter(t.split(" "))]
)
def test_each_item_is_one_text(assert_corpus_equals, any_batch_size, tokenizer):
    texts = pd.Series([None, "The cat  sat", "", "the CAT", None])
    corpus = Corpus(texts, tokenizer=tokenizer, lowercase=True)
    assert_corpus_equals(corpus, [["the", "cat", "sat"], ["the", "cat"]])
    assert corpus.tokenize(" A  Cat") == ["a", "cat"]


def test_lowercase_merges_words_in_order_of_first_appearance(
    assert_corpus_equals, write_file, any_batch_size
):
    content = "Éa b ΟΔΟΣ İ\néA B οδος ß b\n"
    assert_corpus_equals(
        Corpus(write_file(content), lowercase=True), [line.split() for line in content.lower().split("\n")]
    )


def test_jieba_segments_chinese_as_rjieba_does(assert_corpus_equals, write_file, any_batch_size):
    import rjieba

    expected = [rjieba.cut(line) for line in CHINESE.split()]
    assert "图书馆" in expected[1]
    assert_corpus_equals(Corpus(write_file(CHINESE), tokenizer="jieba"), expected)
    assert_corpus_equals(Corpus(CHINESE.split(), tokenizer="jieba"), expected)
    assert_corpus_equals(Corpus(write_file(CHINESE), tokenizer=rjieba.cut), expected)


def test_jieba_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    with pytest.raises(ImportError, match=r"fastcbow\[jieba\]"):
        Corpus(["我爱吃苹果"], tokenizer="jieba")


@pytest.mark.parametrize("tokenizer", [None, "words"])
@pytest.mark.parametrize(
    "content",
    [CHINESE, "我爱吃苹果\n我爱吃香蕉\n苹果香蕉都好吃", "An English preface.\n" * 2000 + CHINESE * 9000],
    ids=["prose", "short lines", "after a preface"],
)
def test_unsegmented_chinese_is_rejected(write_file, tokenizer, content):
    with pytest.raises(ValueError, match='tokenizer="jieba"'):
        Corpus(write_file(content), tokenizer=tokenizer)


@pytest.mark.parametrize("tokenizer", [None, "words"])
def test_real_chinese_is_rejected_only_if_unsegmented(data, tokenizer):
    assert len(Corpus(data / "chinese.txt.xz", tokenizer=tokenizer)) > 900_000
    with pytest.raises(ValueError, match='tokenizer="jieba"'):
        Corpus(data / "luxun.txt", tokenizer=tokenizer)


def test_long_chinese_words_are_accepted(write_file):
    assert len(Corpus(write_file("中华人民共和国 成立 了\n" * 9))) == 27
    assert len(Corpus(write_file(CHINESE), tokenizer="whitespace")) == 2


def test_a_function_sees_whole_lines_and_may_give_integers(assert_corpus_equals, write_file, any_batch_size):
    corpus = Corpus(write_file("10 7 1000 12 7\r\n\n7 8"), tokenizer=lambda line: map(int, line.split(" ")))
    assert_corpus_equals(corpus, [[10, 7, 1000, 12, 7], [7, 8]])
    assert corpus.tokenize("3 4") == [3, 4]


def test_a_function_must_give_tokens(write_file):
    with pytest.raises(TypeError, match="tokenizer's result for item 0 must be a list"):
        Corpus(["the cat"], tokenizer=str.lower)
    with pytest.raises(TypeError, match=r"corpus\.txt, line 2, position 1 holds None"):
        Corpus(write_file("a a\na b"), tokenizer=lambda line: map({"a": "a"}.get, line.split()))


@pytest.mark.parametrize("tokenizer", ["words", str.split])
def test_a_tokenizer_needs_texts(tokenizer):
    with pytest.raises(TypeError, match="item 1"):
        Corpus(["a b", ["c", "d"]], tokenizer=tokenizer)


def test_an_error_in_the_source_is_passed_on():
    with pytest.raises(UnicodeDecodeError):
        Corpus(map(bytes.decode, [b"a b", b"\xff"]), tokenizer="words")
