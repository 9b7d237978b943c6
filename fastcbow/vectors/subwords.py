"""Character n-gram vectors, for out-of-vocabulary words (Bojanowski et al., 2017)."""

from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.lazy_import import import_lazily
from fastcbow.config import MAX_NGRAM
from fastcbow.language import ngrams

WORDS_PER_BATCH = 4096  # words whose vectors are composed in one call
_SMALLEST_DIVISOR = np.finfo(np.float32).smallest_normal


def gather_rows(matrix: np.ndarray, rows: Any) -> np.ndarray:
    """Return `matrix[rows]`, copied as bytes because a memory-mapped file's floats may be unaligned."""
    return matrix.view(np.uint8).take(rows, axis=0).view(np.float32)


def sum_rows_by_segment(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the weighted sum of `matrix[rows]` over each segment `offsets[i] : offsets[i + 1]`."""
    if not matrix.flags.aligned:  # the kernel would be compiled again
        unique_rows, rows = np.unique(rows, return_inverse=True)
        matrix = gather_rows(matrix, unique_rows)
    sums = np.zeros((len(offsets) - 1, matrix.shape[1]), np.float32)
    kernel = import_lazily("fastcbow.vectors.pooling")
    kernel.add_weighted_rows(matrix, np.asarray(rows, np.intp), weights.astype(np.float32), offsets, sums)
    return sums


def get_part_weights(incidence: Any, weights: np.ndarray) -> Any:
    """Return each part's coefficient in each word, given the sparse (word, part) `incidence` matrix.

    A word is the weighted mean of its parts, which are n-grams or features, and of its own row at weight 1.
    """
    from scipy.sparse import csr_array

    weighted = incidence * weights
    return csr_array(weighted / (1 + weighted.sum(axis=1))[:, None])


class Subwords(NamedTuple):
    """The n-gram matrix. An n-gram's key is its hash modulo `buckets`; without `table`, that is its row."""

    lengths: tuple[int, int]
    buckets: int
    matrix: np.ndarray
    table: np.ndarray | None = None  # shape (2, n): the sorted keys that have a row, then those rows
    is_unit: bool = False  # whether composed vectors are L2-normalized

    def find_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's row, or -1 if it has none."""
        if self.table is None:
            return keys.astype(np.int64)
        rows = np.empty(len(keys), np.int64)
        import_lazily("fastcbow.vectors.pooling").search_table(self.table, keys.astype(np.uint32), rows)
        return rows

    def sum_ngram_rows(self, words: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return each word's sum of n-gram vectors and its n-gram count. An n-gram with no row adds zero."""
        hashes, offsets = ngrams.hash_ngrams(words, *self.lengths)
        rows = self.find_rows(hashes % np.int64(self.buckets))
        sums = sum_rows_by_segment(self.matrix, np.maximum(rows, 0), rows >= 0, offsets)
        return sums, (offsets[1:] - offsets[:-1])[:, None]

    def compose_vectors(self, words: list[str]) -> np.ndarray:
        """Return the mean of each word's n-gram vectors."""
        result = np.empty((len(words), self.matrix.shape[1]), np.float32)
        for start in range(0, len(words), WORDS_PER_BATCH):
            sums, counts = self.sum_ngram_rows(ngrams.encode_words(words[start : start + WORDS_PER_BATCH]))
            divisors = np.linalg.norm(sums, axis=1, keepdims=True) if self.is_unit else counts
            divisors = np.maximum(divisors, _SMALLEST_DIVISOR, dtype=np.float32)  # a zero sum stays zero
            np.divide(sums, divisors, out=result[start : start + WORDS_PER_BATCH])
        return check_finite(result)

    def get_saved_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays = {"subwords": self.matrix} | ({} if self.table is None else {"subwords_table": self.table})
        return arrays, {"subwords": [*self.lengths, self.buckets, self.is_unit]}

    @classmethod
    def from_saved(cls, arrays: dict[str, np.ndarray], saved: Any, dim: int) -> "Subwords":
        """Validate and return the subwords of a saved file."""
        matrix = arrays.get("subwords", np.zeros(0))
        table = arrays.get("subwords_table")
        is_valid = matrix.shape[1:] == (dim,) and matrix.dtype == np.float32 and matrix.flags.c_contiguous
        if is_valid and table is not None:
            is_valid = table.dtype == np.uint32 and table.ndim == len(table) == 2 and table.size > 0
            is_valid = (
                is_valid and table[1].max() < len(matrix) and bool((table[0, 1:] > table[0, :-1]).all())
            )
        match saved:
            case [int(min_n), int(max_n), int(buckets), bool(is_unit)] if (
                is_valid
                and 1 <= min_n <= max_n <= MAX_NGRAM
                and 0 < buckets <= (len(matrix) if table is None else 2**32)
            ):
                return cls((min_n, max_n), buckets, matrix, table, is_unit)
        raise ValueError(f"corrupt file: the subword arrays do not match the metadata {saved!r:.80}")


def check_finite(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` if finite. A memory-mapped file is first validated when vectors are composed."""
    if not np.isfinite(vectors).all():
        raise ValueError("the vectors contain NaN or infinity: their source file is corrupt")
    return vectors
