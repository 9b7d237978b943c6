from collections import Counter

import numpy as np
import pytest

from fastcbow.corpus import SENTENCE_END, encoding, objects, sources, text
from fastcbow.io import lines


def _assert_corpus_equals(corpus, sentences):
    """Check everything that a corpus exposes against the sentences that it should hold."""
    sentences = [list(sentence) for sentence in sentences if len(sentence)]
    counts = Counter(word for sentence in sentences for word in sentence)
    ids = {word: number for number, word in enumerate(counts)}
    encoded = corpus.encoded
    assert list(zip(corpus.words, corpus.counts.tolist(), strict=True)) == counts.most_common()
    assert {type(word) for word in corpus.words} in ({str}, {int})
    assert [corpus.words[rank] for rank in encoded.ranks] == list(counts)
    assert encoded.ids.tolist() == [
        n for sentence in sentences for n in [*map(ids.get, sentence), SENTENCE_END]
    ]
    assert (encoded.sentence_count, encoded.max_sentence_length) == (len(sentences), max(map(len, sentences)))
    assert len(corpus) == counts.total()
    assert (type(encoded.ids), encoded.ids.dtype, encoded.ranks.dtype) == (np.ndarray, np.int32, np.int32)
    assert encoded.ids.flags.c_contiguous
    assert not any(array.flags.writeable for array in (encoded.ids, encoded.ranks, corpus.counts))


@pytest.fixture(scope="session")
def assert_corpus_equals():
    return _assert_corpus_equals


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="corpus.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(params=["whole", "in chunks"])
def any_batch_size(request, monkeypatch):
    """Run the test as a small input runs, and again as a large one: in many batches, through the kernels."""
    if request.param == "in chunks":
        monkeypatch.setattr(lines, "READ_BYTES", 7)
        monkeypatch.setattr(sources, "_BLOCK_CHARS", 2)
        monkeypatch.setattr(text, "BATCH_BYTES", 16)
        monkeypatch.setattr(objects, "BATCH_TOKENS", 4)
        monkeypatch.setattr(objects, "MIN_KERNEL_TOKENS", 2)
        monkeypatch.setattr(encoding, "MIN_KERNEL_TOKENS", 2)
