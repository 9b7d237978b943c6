"""Exact top-k search by cosine similarity, in bounded memory. All queries and evaluations rank here."""

import itertools
import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow._support.cached import cached_property

if TYPE_CHECKING:
    from fastcbow.vectors.int8_prefilter import Int8Prefilter

Ranking = tuple[list[int], list[float]]  # row indices and their scores, in descending order of score

QUERIES_PER_BATCH = 1024  # enough for the matrix product to run at full speed
BLOCK_ELEMENTS = 1 << 21  # in one block of scores or of copied rows
MAX_DIRECT_CANDIDATES = 100  # up to this many are scored in float64 without a float32 pass first
PREFILTER_AFTER_QUERIES = 16  # so that a one-off query does not pay for importing Numba
PREFILTER_MIN_ELEMENTS = 1 << 22  # a smaller matrix fits the cache, where a full scan is as fast
FINGERPRINT_ROWS = 8  # evenly spaced rows that are compared to detect a modified matrix


def l2_normalize(rows: np.ndarray) -> np.ndarray:
    """Return `rows` in float64, scaled to an L2 norm of 1. A zero row stays zero."""
    rows = np.asarray(rows, np.float64)
    norms = np.sqrt(np.vecdot(rows, rows))[..., None]
    return rows / np.where(norms > 0, norms, 1)


def normalize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return `l2_normalize(matrix)` as float32, without a float64 copy of the whole matrix."""
    result = np.empty(matrix.shape, np.float32)
    for rows in split_row_blocks(matrix):
        result[rows] = l2_normalize(matrix[rows])
    return result


def select_top_k(blocks: Iterable[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's `k` highest scores, descending, with ties by column.

    The scores arrive as blocks of columns. Few of a block's scores exceed the running k-th best, so most cost
    one comparison.
    """
    start = 0
    for block in blocks:
        row_count, width = block.shape
        if start == 0:
            columns = np.zeros((row_count, k), np.intp)
            values = np.full((row_count, k), -np.inf, block.dtype)
        mask = block > values[:, -1:]
        if np.count_nonzero(mask) > 4 * k * row_count:
            mask &= block >= _estimate_kth_score(block, k)
        row, column = np.divmod(np.flatnonzero(mask), width)
        slots = k + np.arange(len(row)) - np.searchsorted(row, row)
        padding_shape = (row_count, slots.max(initial=k) + 1 - k)
        columns = np.hstack([columns, np.zeros(padding_shape, np.intp)])
        values = np.hstack([values, np.full(padding_shape, -np.inf, block.dtype)])
        columns[row, slots] = start + column
        values[row, slots] = block[row, column]
        top_k = np.arange(row_count)[:, None], np.argsort(-values, axis=1, kind="stable")[:, :k]
        columns = columns[top_k]
        values = values[top_k]
        start += width
    return columns, values


def _estimate_kth_score(scores: np.ndarray, k: int) -> np.ndarray:
    """Return a tight lower bound on each row's k-th highest score: the k-th of small groups' maxima."""
    row_count, width = scores.shape
    group_size = max(1, min(32, width // (8 * k)))
    maxima = scores[:, : width - width % group_size].reshape(row_count, group_size, -1).max(axis=1)
    return np.partition(maxima, -k, axis=1)[:, -k, None]


class Ranker:
    """Ranks the rows of `matrix`. Queries have unit norm; `among` lists candidate rows in ascending order."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self._fingerprint: tuple[np.ndarray, bytes] | None = None
        self._single_query_counter = itertools.count()
        self._prefilter: Int8Prefilter | None = None
        self.block_rows = max(
            1, BLOCK_ELEMENTS // max(matrix.shape[1], QUERIES_PER_BATCH)
        )  # rows that may be copied at once

    def is_stale(self) -> bool:
        """Return whether the matrix changed after its norms were cached. C code can ignore the read-only
        flag.
        """
        fingerprint = self._fingerprint
        return (
            fingerprint is not None and self.matrix.take(fingerprint[0], axis=0).tobytes() != fingerprint[1]
        )

    def rank_by_cosine(
        self, queries: np.ndarray, k: int, among: np.ndarray | None = None
    ) -> Iterator[Ranking]:
        """Yield the `k` rows with the highest cosine similarity to each query, and those similarities."""
        if among is None and len(queries) == 1:
            among = self._prefilter_rows(queries[0], k)
        batch_size = max(1, min(QUERIES_PER_BATCH, BLOCK_ELEMENTS // (4 * k)))
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            if among is not None and len(among) <= MAX_DIRECT_CANDIDATES:
                rows = among[None].repeat(len(batch), axis=0)
            else:
                rows, _ = select_top_k(self.iter_score_blocks(batch, among, self.inverse_norms), k)
                rows = rows if among is None else among[rows]
            cosines = self._compute_exact_cosines(batch, rows)
            order = np.arange(len(batch))[:, None], np.lexsort((rows, -cosines))[:, :k]
            yield from zip(rows[order].tolist(), cosines[order].tolist(), strict=True)

    def rank_by_cosmul(self, terms: np.ndarray, positive_count: int, k: int, among: Any = None) -> Ranking:
        """Return the top `k` rows by 3CosMul (Levy and Goldberg, 2014). Positive `terms` come first."""

        def compute_cosmul(cosines: np.ndarray) -> np.ndarray:
            shifted = (1 + cosines.astype(np.float64).clip(-1, 1)) / 2
            return (shifted[:positive_count].prod(axis=0) / (shifted[positive_count:].prod(axis=0) + 1e-6))[
                None
            ]

        (rows,), (scores,) = select_top_k(
            map(compute_cosmul, self.iter_score_blocks(terms, among, self.inverse_norms)), k
        )
        return (rows if among is None else among[rows]).tolist(), scores.tolist()

    @cached_property
    def inverse_norms(self) -> np.ndarray:
        """Each row's inverse L2 norm, or 0 for a zero row; float32 unless that would overflow."""
        with np.errstate(all="ignore"):
            squared_norms = np.vecdot(self.matrix, self.matrix).astype(np.float64)
        extreme_rows = np.flatnonzero(~((squared_norms > 1e-30) & (squared_norms < 1e30)))
        for start in range(0, len(extreme_rows), self.block_rows):
            rows = extreme_rows[start : start + self.block_rows]
            squared_norms[rows] = np.einsum(
                "ij,ij->i", self.matrix[rows], self.matrix[rows], dtype=np.float64
            )
        if not np.isfinite(squared_norms).all():  # a memory-mapped file is first validated here
            raise ValueError(
                f"row {np.isfinite(squared_norms).argmin()} holds NaN or infinity: the file is corrupt"
            )
        least_normalized_row = np.argmax(
            np.abs(squared_norms - 1) * (squared_norms > 0)
        )  # normalizing in place would change this row
        rows = np.append(
            np.linspace(0, len(squared_norms) - 1, FINGERPRINT_ROWS, dtype=np.intp), least_normalized_row
        )
        self._fingerprint = rows, self.matrix[rows].tobytes()
        scales = 1 / np.sqrt(np.where(squared_norms > 0, squared_norms, np.inf))
        return scales if squared_norms[extreme_rows].any() else scales.astype(np.float32)

    def _prefilter_rows(self, query: np.ndarray, k: int) -> np.ndarray | None:
        """Return a small superset of the `k` nearest rows, or None if a full scan is faster."""
        if self.matrix.size < PREFILTER_MIN_ELEMENTS or k > len(self.matrix) // 64:
            return None
        if next(self._single_query_counter) == PREFILTER_AFTER_QUERIES and not _is_mapped(
            self.matrix
        ):  # true in one thread only
            from fastcbow.vectors.int8_prefilter import Int8Prefilter

            with suppress(MemoryError):
                self._prefilter = Int8Prefilter(self.matrix, self.inverse_norms, self.block_rows)
        if not self._prefilter:
            return None
        estimates, margin = self._prefilter.estimate_cosines(query)
        rows = np.flatnonzero(estimates >= _estimate_kth_score(estimates[None], k)[0] - margin)
        return rows if len(rows) < len(self.matrix) // 8 else None

    def iter_score_blocks(
        self, queries: np.ndarray, among: np.ndarray | None, scales: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield blocks of shape (queries, candidates): dot products with the rows, multiplied by `scales`."""
        queries = queries.astype(np.float32)
        # Scaling a few queries' scores is cheaper than scaling the rows, and copies no row.
        scales_scores = among is None and len(queries) < self.matrix.shape[1] and scales.dtype == np.float32
        block_rows = max(1, BLOCK_ELEMENTS // len(queries))
        block_rows = block_rows if scales_scores else min(block_rows, self.block_rows)
        for start in range(0, len(self.matrix if among is None else among), block_rows):
            rows = slice(start, start + block_rows) if among is None else among[start : start + block_rows]
            if scales_scores:
                scores = queries @ self.matrix[rows].T
                scores *= scales[rows]
                yield scores
            else:
                yield queries @ (self.matrix[rows] * scales[rows, None]).astype(np.float32, copy=False).T

    def _compute_exact_cosines(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Recompute the cosines of `rows` pair by pair, so that they are bitwise independent of the batch."""
        flat_rows = rows.ravel()
        cosines = np.empty(rows.size, np.float32)
        for start in range(0, rows.size, self.block_rows):
            pairs = np.arange(start, min(start + self.block_rows, rows.size))
            cosines[pairs] = np.vecdot(
                l2_normalize(self.matrix[flat_rows[pairs]]), queries[pairs // rows.shape[1]]
            )
        return cosines.reshape(rows.shape)


def _is_mapped(matrix: np.ndarray) -> bool:
    """Return whether `matrix` is memory-mapped. Processes then share it and must not keep private copies."""
    owner: Any = matrix
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)
