import errno
import gzip
import io
import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from fastcbow.corpus import Corpus, encoding, hashtable

FRUIT = [line.split() for line in ["我 爱 吃 苹果", "我 爱 吃 香蕉", "苹果 香蕉 都 好吃 好吃"]]


@pytest.fixture(scope="module")
def sentences():
    """Enough for several batches and for the tables to grow, with words of 1 to 30 bytes."""
    random = np.random.default_rng(0)
    words = [str(n) * (1 + n % 6) for n in (10 ** (5 * random.random(300_000))).astype(int).tolist()]
    boundaries = [0, *sorted(random.integers(0, 150_000, 9000)), len(words)]
    return [words[start:stop] for start, stop in itertools.pairwise(boundaries)]


@pytest.mark.parametrize("threads", [1, 3])
def test_every_source_gives_the_same_corpus(assert_corpus_equals, write_file, sentences, threads):
    content = "\n".join(map(" ".join, sentences))
    for source in (
        sentences,
        map(iter, sentences),
        write_file(content),
        write_file(gzip.compress(content.encode(), 1), "a.gz"),
    ):
        assert_corpus_equals(Corpus(source, threads=threads), sentences)
    walks = np.random.default_rng(0).integers(0, 10**5, (50_000, 4)) << 32
    for source in (walks, walks.tolist()):
        assert_corpus_equals(Corpus(source, threads=threads), walks.tolist())


def test_tokens_with_the_same_hash_get_distinct_ids(monkeypatch):
    monkeypatch.setattr(hashtable.os, "urandom", bytes)

    def hash_prefix(head):
        with np.errstate(over="ignore"):
            return int(hashtable.mix_bits(np.frombuffer(head, np.uint64)[0]))

    def create_collision(head):
        return head + (
            hash_prefix(head) ^ hash_prefix(b"abcdefgh") ^ int.from_bytes(b"ijklmnop", "little")
        ).to_bytes(8, "little")

    data = np.frombuffer(
        (b"abcdefghijklmnop" + create_collision(b"zzzzzzzz")) * 2 + hashtable.PADDING, np.uint8
    ).copy()
    spans = np.array([[start, start + 16] for start in range(0, 64, 16)])
    assert hashtable.HashTable(8).insert_tokens(hashtable.PackedTokens(data, spans)).tolist() == [0, 1, 0, 1]


def test_bag_of_words_counts_each_word_in_each_sentence():
    corpus = Corpus(FRUIT)
    assert corpus.words == ["我", "爱", "吃", "苹果", "香蕉", "好吃", "都"]
    counts = corpus.bag_of_words()
    assert counts.toarray().tolist() == [[1, 1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 1, 0, 0], [0, 0, 0, 1, 1, 2, 1]]
    assert (counts.nnz, counts.indices.dtype) == (12, np.int32)
    assert Corpus(["alone"]).bag_of_words().toarray().tolist() == [[1]]


@pytest.mark.parametrize("tokenizer", [None, "whitespace", "words", "jieba", str.split])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("lines", [["", "a b", " ", "", "c"], ["a b c d e f g h i j", "", "a", ""]])
def test_a_bag_has_a_row_for_each_line(write_file, any_batch_size, tokenizer, newline, lines):
    content = newline.join(lines)
    sizes = [len(line.split()) for line in lines]
    paths = [write_file(content + newline, "a"), write_file("", "b"), write_file("\n" + content + " ", "c")]
    assert Corpus(paths, tokenizer=tokenizer).bag_of_words().sum(axis=1).tolist() == [*sizes, 0, *sizes]


@pytest.mark.parametrize("tokenizer", [None, "words", str.split])
def test_a_bag_has_a_row_for_each_item(any_batch_size, tokenizer):
    items = [None, "a b", None, "", " ", "c\nc a a b", np.nan, ""]
    if not tokenizer:
        items = [item.split(" ") if isinstance(item, str) else item for item in items]
        items[5] = list("ccaab")
    rows = Corpus(iter(items), tokenizer=tokenizer).bag_of_words().toarray().tolist()
    assert rows == [[0] * 3, [1, 1, 0], *[[0] * 3] * 3, [2, 1, 2], *[[0] * 3] * 2]
    padded = np.ma.masked_equal([[0, 0], [7, 0], [0, 0]], 0)
    assert Corpus(padded).bag_of_words().toarray().tolist() == [[0], [1], [0]]


def test_the_repr_shows_the_most_frequent_words_briefly():
    assert repr(Corpus([[7, 8], [8]])) == "<Corpus: 3 tokens, 2 words, 2 sentences; most frequent: 8, 7>"
    text = repr(Corpus([["\x1b" + "x" * 999] * 2, list("abcdefghijklmnop")]))
    assert text.endswith("'h', 'i'>") and text.isprintable() and len(text) < 200


def test_one_hot_sets_one_column_and_rejects_unknown_words():
    corpus = Corpus(FRUIT)
    assert corpus.one_hot(["吃", "我", "吃"]).toarray().tolist() == np.eye(7)[[2, 0, 2]].tolist()
    assert corpus.one_hot([]).shape == (0, 7)
    with pytest.raises(KeyError, match="梨"):
        corpus.one_hot(["梨"])
    with pytest.raises(TypeError, match="list of words"):
        corpus.one_hot("我爱")


@pytest.mark.parametrize(
    "option",
    [
        {"tokenizer": "word"},
        {"tokenizer": []},
        {"encoding": "utf9"},
        {"encoding": "zip"},
        {"errors": "skip"},
        {"threads": 0},
    ],
)
def test_a_bad_option_is_rejected_before_reading(option):
    source = iter(["a", "b"])
    with pytest.raises(ValueError, match=f"{next(iter(option))} takes"):
        Corpus(source, **option)
    assert next(source) == "a"


@pytest.mark.parametrize("spill_bytes", [24, 1000])
def test_a_corpus_spills_to_a_temporary_file_and_pickles(
    assert_corpus_equals, any_batch_size, monkeypatch, tmp_path, spill_bytes
):
    monkeypatch.setattr(encoding, "SPILL_BYTES", spill_bytes)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    corpus = Corpus(FRUIT)
    assert corpus.encoded.ids.flags.owndata == (spill_bytes == 1000)
    assert os.name == "nt" or not list(tmp_path.iterdir())
    assert_corpus_equals(corpus, FRUIT)
    assert_corpus_equals(pickle.loads(pickle.dumps(corpus)), FRUIT)


def test_a_full_temporary_directory_is_explained(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

        def close(self):
            if not self.closed:
                super().close()
                self.write(b"what was buffered")

    monkeypatch.setattr(encoding, "SPILL_BYTES", 8)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: Full())
    with pytest.raises(OSError, match=r"No space.*TMPDIR"):
        Corpus(FRUIT)


@pytest.mark.parametrize("tokenizer", [None, "words"])
def test_a_file_with_no_line_break_is_never_held_whole(write_file, monkeypatch, tokenizer):
    monkeypatch.setattr(encoding, "SPILL_BYTES", 1000)
    Corpus(write_file("compile first"))
    peaks = []
    for repeats in (200_000, 1_000_000):
        path = write_file("one two three four five " * repeats)
        tracemalloc.start()
        corpus = Corpus(path, tokenizer=tokenizer, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert corpus.encoded.max_sentence_length == len(corpus) == 5 * repeats
    assert peaks[1] < peaks[0] + 2**20


def test_one_thread_starts_no_other(sentences):
    def check_thread_count():
        for sentence in sentences:
            assert threading.active_count() == before
            yield sentence

    before = threading.active_count()
    assert len(Corpus(check_thread_count(), threads=1)) == 300_000


@pytest.mark.parametrize("source_type", ["file", "tokens", "sessions", "texts"])
def test_ctrl_c_stops_an_endless_source_and_leaves_no_thread(source_type):
    def repeat_and_interrupt(item, interrupt_at):
        yield from itertools.repeat(item, interrupt_at)
        signal.raise_signal(signal.SIGINT)
        yield from itertools.repeat(item)

    class File:
        chunks = repeat_and_interrupt(b"a b\n" * 200_000, 8)

        def read(self, size):
            return next(self.chunks)

    sources = {
        "file": File(),
        "tokens": repeat_and_interrupt("a", 10**6),
        "sessions": repeat_and_interrupt([1, 2, 3], 300_000),
        "texts": repeat_and_interrupt("a b " * 1000, 1000),
    }
    before = threading.enumerate()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Corpus(sources[source_type], tokenizer="words" if source_type == "texts" else None, threads=2)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert threading.enumerate() == before


def test_standard_input_is_read_and_a_small_list_needs_no_kernel():
    program = """if True:
        import sys
        from fastcbow.corpus import Corpus
        from fastcbow.corpus import hashtable
        Corpus([["a", "b"]]), Corpus([1, 2])
        assert not hashtable._insert_tokens.signatures and "scipy.sparse" not in sys.modules
        print(Corpus(sys.stdin).words)
    """
    done = subprocess.run(
        [sys.executable, "-c", program], input=b"b a\na", capture_output=True, cwd=Path(__file__).parents[2]
    )
    assert done.stdout.strip() == b"['a', 'b']", done.stderr


def test_a_python_without_lzma_reads_text(python, write_file):
    program = """if True:
        import sys
        sys.modules["lzma"] = sys.modules["_lzma"] = None
        from fastcbow.corpus import Corpus
        print(Corpus(sys.argv[1]).words)
    """
    assert python("-c", program, write_file(gzip.compress(b"b a a"), "a.gz")) == "['a', 'b']\n"
