"""The vectors of a fastText model, composed lazily from the word and n-gram rows in its file."""

from typing import Any

import numpy as np

from fastcbow._support.cached import cached_property
from fastcbow.formats.fasttext import FastTextParts
from fastcbow.language import ngrams
from fastcbow.vectors import Vectors
from fastcbow.vectors.subwords import WORDS_PER_BATCH, check_finite, gather_rows
from fastcbow.words import ReadOnlyWordList


class FastText(Vectors):
    """A word's vector is the mean of its own row and its n-grams' rows."""

    def __init__(self, words: list[str], word_matrix: np.ndarray, parts: FastTextParts) -> None:
        self._words = ReadOnlyWordList(words)
        self._word_matrix = word_matrix
        self._parts = parts

    @property
    def dim(self) -> int:
        return self._word_matrix.shape[1]

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self._get_first_rows(len(self))

    def _get_first_rows(self, n: int) -> np.ndarray:
        if "_matrix" in vars(self):
            return super()._get_first_rows(n)
        matrix = self._gather_rows(np.arange(min(n, len(self))))
        matrix.flags.writeable = False
        return matrix

    def _get_pooling_inputs(self, frequencies: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        if "_matrix" in vars(self):
            return super()._get_pooling_inputs(frequencies, rows)
        unique_rows = np.unique(rows[rows >= 0])
        matrix = self._gather_rows(unique_rows)
        matrix.flags.writeable = False  # like `_matrix`, so that the kernel is compiled once
        indices = np.where(rows >= 0, unique_rows.searchsorted(rows), rows)
        return matrix, frequencies[unique_rows] if len(frequencies) else frequencies, indices

    def _gather_rows(self, rows: Any) -> np.ndarray:
        if "_matrix" in vars(self):
            return super()._gather_rows(rows)
        from fastcbow._support.resources import for_each_block

        def compose_batch(block: slice) -> None:
            batch = np.asarray(rows[block], np.intp)
            indices = self._parts.rows[batch]
            sums = gather_rows(self._word_matrix, indices)
            if self.subwords:
                words = ngrams.encode_words([self._words[row] for row in batch.tolist()])
                ngram_sums, ngram_counts = self.subwords.sum_ngram_rows(
                    list(map(self._parts.raw_words.get, indices.tolist(), words))
                )
                sums = (sums + ngram_sums) / (1 + ngram_counts).astype(np.float32)
            result[block] = check_finite(sums)

        result = np.empty((len(rows), self.dim), np.float32)
        for_each_block(compose_batch, len(rows), WORDS_PER_BATCH)
        return result
