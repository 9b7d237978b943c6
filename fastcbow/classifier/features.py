"""The input vocabulary of a classifier: its words, word n-grams and character n-grams."""

from itertools import repeat
from typing import Any

import numpy as np

from fastcbow._support.cached import cached_property
from fastcbow.classifier.feature_kernels import EncodedTexts, build_key_table, hash_tokens, look_up_keys
from fastcbow.corpus.hashtable import pad_bytes, view_unaligned_uint64
from fastcbow.corpus.whitespace import split_tokens
from fastcbow.language import ngrams

MAX_WORD_NGRAMS = 8
SUBWORD_KEY_BASE = (2**31 - 1) << 32  # a character n-gram's key is this plus its hash; no row is so high
_ONE_TEXT = np.array([0, 2**62], np.int64)  # offsets; a slice stops at the end of the ids
_NO_SUBWORDS = np.zeros(0, np.int64), np.zeros(0, np.int32)


class FeatureVocabulary:
    """Word i has row i, and the n-gram with keys[i] has row len(words) + i. See `feature_kernels`."""

    def __init__(
        self, words: list[Any], keys: np.ndarray, word_ngrams: int, subwords: tuple[int, int] | None
    ) -> None:
        self.words = words
        self.keys = keys
        self.word_ngrams = word_ngrams
        self.subwords = subwords

    def __len__(self) -> int:
        return len(self.words) + len(self.keys)

    @cached_property
    def key_table(self) -> np.ndarray:
        return build_key_table(self.keys, len(self.words))

    @cached_property
    def _word_rows(self) -> dict[Any, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    @cached_property
    def _word_table(self) -> np.ndarray:
        """Maps the 63-bit hash of a word's UTF-8 to its row. One token in 10 ** 12 matches a wrong word."""
        words = ngrams.encode_words(self.words)
        offsets = np.cumsum([0, *map(len, words)])
        spans = np.column_stack([offsets[:-1], offsets[1:]])
        return build_key_table(_hash_spans(pad_bytes(b"".join(words)), spans), 0)

    def encode_lines(self, data: bytes) -> EncodedTexts:
        """Look up lines of whitespace-separated words without creating strings. Subwords would need those."""
        padded = pad_bytes(data)
        spans, ends = split_tokens(padded)
        word_rows = np.empty(len(spans), np.int32)
        look_up_keys(self._word_table, _hash_spans(padded, spans), word_rows)
        return EncodedTexts(
            np.arange(len(spans), dtype=np.int32), np.append(0, ends), word_rows, *_NO_SUBWORDS
        )

    def find_ngram_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's row, or -1 if it has none."""
        rows = np.empty(len(keys), np.int32)
        look_up_keys(self.key_table, keys, rows)
        return rows

    def encode_texts(self, words: list[Any], ids: np.ndarray, offsets: np.ndarray) -> EncodedTexts:
        """Look up the texts whose tokens are words[ids[offsets[i] : offsets[i + 1]]]."""
        word_rows = np.fromiter(map(self._word_rows.get, words, repeat(-1)), np.int32, len(words))
        if not self.subwords:
            return EncodedTexts(ids, offsets, word_rows, *_NO_SUBWORDS)
        keys, indptr = compute_subword_keys(words, self.subwords)
        return EncodedTexts(ids, offsets, word_rows, indptr, self.find_ngram_rows(keys))

    def encode_text(self, tokens: list[Any]) -> tuple[np.ndarray, ...]:
        """Return the fields of `encode_texts` for one text without subwords, in half its time."""
        word_rows = np.fromiter(map(self._word_rows.get, tokens, repeat(-1)), np.int32, len(tokens))
        return np.arange(len(tokens), dtype=np.int32), _ONE_TEXT, word_rows, *_NO_SUBWORDS

    def count_occurrences(self, texts: EncodedTexts) -> np.ndarray:
        """Return an upper bound on the number of occurrences of features in each text."""
        counts = (texts.offsets[1:] - texts.offsets[:-1]) * self.word_ngrams
        if self.subwords:
            ids = texts.ids[texts.offsets[0] : texts.offsets[-1]]
            totals = np.append(0, np.cumsum(np.diff(texts.subword_indptr)[ids]))
            counts += np.diff(totals[texts.offsets - texts.offsets[0]])
        return counts


def _hash_spans(padded: np.ndarray, spans: np.ndarray) -> np.ndarray:
    keys = np.empty(len(spans), np.int64)
    hash_tokens(view_unaligned_uint64(padded), spans, keys)
    return keys


def compute_subword_keys(words: list[Any], lengths: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return (keys, indptr): the character n-grams of word i have keys[indptr[i] : indptr[i + 1]]."""
    hashes, indptr = ngrams.hash_ngrams(ngrams.encode_words(list(map(str, words))), *lengths)
    return hashes.astype(np.int64) + SUBWORD_KEY_BASE, indptr.astype(np.int64)
