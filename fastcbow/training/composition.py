"""Trains words that are composed of parts, n-grams or features, on any engine, by deferred updates.

In fastText (Bojanowski et al., 2017), a word's vector is the mean of its own row and its parts' rows, and
every update is added to all of them. Here the engine trains the composed vectors, and their deltas are
propagated once per round:

    part delta = the deltas of the words that have it, merged by `compute_merge_scale`
    word delta = the weighted mean of its own delta and its parts' deltas
"""

import math
from collections.abc import Callable, Generator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastcbow._support import resources, simd
from fastcbow._support.arrays import allocate_aligned
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.lanes import LANES
from fastcbow.engines import Engine
from fastcbow.engines.gradients import compute_merge_scale
from fastcbow.engines.schedule import JobResult
from fastcbow.planning import defaults
from fastcbow.planning.plan import Plan
from fastcbow.vectors.subwords import WORDS_PER_BATCH, get_part_weights

_PREFETCH_DISTANCE = 4  # in rows


class CsrArrays(NamedTuple):
    """A CSR matrix as plain arrays, for Numba kernels."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    @classmethod
    def from_scipy(cls, matrix: csr_array) -> "CsrArrays":
        return cls(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(np.float32)
        )


class CompositionEngine:
    """An `Engine` that adds parts to the words of another engine.

    Args:
        name: The key of `part_matrix` in a checkpoint.
        part_matrix: A row for each part, which training updates in place. Further rows are unchanged.
        part_words: The (part, word) incidence matrix.
        part_weights: Each part's weight, relative to a word's own row.
        norm_scale: The factor on the words' vectors during training. `part_matrix` is not scaled by it.
    """

    def __init__(
        self, engine: Engine, plan: Plan, name: str, part_matrix: np.ndarray, part_words: csr_array,
        part_weights: np.ndarray, norm_scale: float,
    ) -> None:  # fmt: skip
        self._engine = engine
        self._config = plan.config
        self._old_vocab_size = plan.old_vocab_size
        self._norm_scale = norm_scale
        self._part_matrix = part_matrix
        self.weights = engine.weights
        self.moments = engine.moments | {name: part_matrix}

        # In a warm start, updates between a word and its parts are weighted by its fraction of new data.
        self._new_data_fraction = plan.new_data_fraction.astype(np.float32)
        word_counts = np.maximum(part_words.sum(axis=1), 1)
        self._part_scales = (part_words @ self._new_data_fraction / word_counts).astype(np.float32)
        word_parts = get_part_weights(part_words.T.tocsr(), part_weights)
        self._part_words = CsrArrays.from_scipy(part_words)
        self._word_parts = CsrArrays.from_scipy(word_parts)
        self._part_fractions = (word_parts @ self._part_scales).astype(np.float32)
        word_count, column_count = engine.weights.matrices["input"].shape
        self._word_deltas = allocate_aligned(word_count, column_count)
        self._part_deltas = allocate_aligned(len(part_weights), column_count)

    def initialize_parts(self, rows: Any) -> None:
        """Set each part at `rows` to the mean vector of the words of `init` that have it."""
        shape = len(self._part_deltas), len(self._word_deltas)
        old_words = csr_array(self._part_words[::-1], shape)[rows][:, : self._old_vocab_size]
        means = old_words / np.maximum(old_words.sum(axis=1), 1)[:, None] / self._norm_scale
        vectors = self.weights.get_parameters()["vectors"][: self._old_vocab_size]
        self._part_matrix[rows] = csr_array(means, dtype=np.float32) @ vectors

    def run_epoch(self, epoch: int, start: float = 0, stop: float = 1) -> Generator[JobResult, None, None]:
        matrix = self.weights.matrices["input"]
        snapshot = self._word_deltas
        round_count = math.ceil(defaults.COMPOSITION_ROUNDS / self._config.epochs)
        for round_start, round_stop in pairwise(np.linspace(start, stop, round_count + 1).tolist()):
            self._for_each_block(len(matrix), lambda rows: np.copyto(snapshot[rows], matrix[rows]))
            yield from self._engine.run_epoch(epoch, round_start, round_stop)
            self._engine.synchronize()
            self._propagate_deltas(matrix, snapshot)

    def synchronize(self) -> None:
        self._engine.synchronize()

    def _propagate_deltas(self, matrix: np.ndarray, deltas: np.ndarray) -> None:
        """Update the parts and recompose the words. On entry, `deltas` is `matrix` before the round."""
        squared_norms = np.empty(len(matrix), np.float32)

        def compute_deltas(rows: slice) -> None:
            with np.errstate(all="ignore"):  # the training loop reports divergence
                np.subtract(matrix[rows], deltas[rows], out=deltas[rows])
                squared_norms[rows] = np.vecdot(deltas[rows], deltas[rows])

        def update_parts(rows: slice) -> None:
            _update_parts(
                rows.start, rows.stop, deltas, squared_norms, self._part_words, self._part_scales,
                self._part_deltas, self._part_matrix, float(self._norm_scale), allocate_aligned(1, 1),
            )  # fmt: skip

        def update_words(rows: slice) -> None:
            _update_words(
                rows.start, rows.stop, deltas, self._part_deltas, self._word_parts,
                self._new_data_fraction, self._part_fractions, matrix, allocate_aligned(1, matrix.shape[1]),
            )  # fmt: skip

        self._for_each_block(len(matrix), compute_deltas)
        self._for_each_block(len(self._part_deltas), update_parts)
        self._for_each_block(len(matrix), update_words)

    def _for_each_block(self, row_count: int, function: Callable[[slice], Any]) -> None:
        resources.for_each_block(function, row_count, WORDS_PER_BATCH, self._config.threads)


@inline_jit
def _multiply_sparse_row(sparse: CsrArrays, i: int, source: np.ndarray, out: np.ndarray, row: int) -> None:
    """Compute out[row] = sparse[i] @ source."""
    simd.disable_loop_unrolling()
    for c in range(0, out.shape[1], LANES):
        simd.store_block(out, row, c, 0)
    for j in range(sparse.indptr[i], sparse.indptr[i + 1]):
        prefetch_offset = (
            sparse.indices[min(j + _PREFETCH_DISTANCE, len(sparse.indices) - 1)] * source.shape[1]
        )
        column = sparse.indices[j]
        weight = sparse.data[j]
        for c in range(0, out.shape[1], LANES):
            simd.prefetch_read(source, prefetch_offset + c)
            simd.fma_into(out, row, c, weight, simd.load_block(source, column, c))


@jit_kernel
def _update_parts(
    first: int, last: int, word_deltas: np.ndarray, squared_norms: np.ndarray, part_words: CsrArrays,
    part_scales: np.ndarray, part_deltas: np.ndarray, rows: np.ndarray, norm_scale: float,
    scratch: np.ndarray,
) -> None:  # fmt: skip
    """Compute part_deltas[first:last], and add them to `rows`, which are not scaled by `norm_scale`."""
    for part in range(first, last):
        _multiply_sparse_row(part_words, part, word_deltas, part_deltas, part)
        sum_of_squared_norms = 0.0
        squared_sum_lanes = simd.zero_block(0, 0, part_deltas)
        for j in range(part_words.indptr[part], part_words.indptr[part + 1]):
            sum_of_squared_norms += part_words.data[j] * squared_norms[part_words.indices[j]]
        for c in range(0, part_deltas.shape[1], LANES):
            squared_sum_lanes = simd.accumulate_dot(
                squared_sum_lanes,
                simd.load_block(part_deltas, part, c),
                simd.load_block(part_deltas, part, c),
            )
        simd.store_horizontal_sums(scratch, 0, 0, squared_sum_lanes)
        scale = np.float32(part_scales[part] * compute_merge_scale(sum_of_squared_norms, scratch[0, 0]))
        for c in range(0, part_deltas.shape[1], LANES):
            simd.store_block(part_deltas, part, c, simd.load_block(part_deltas, part, c) * scale)
        for c in range(rows.shape[1]):
            rows[part, c] += part_deltas[part, c] * np.float32(1 / norm_scale)


@jit_kernel
def _update_words(
    first: int, last: int, word_deltas: np.ndarray, part_deltas: np.ndarray,
    word_parts: CsrArrays, new_data_fraction: np.ndarray, part_fractions: np.ndarray,
    matrix: np.ndarray, scratch: np.ndarray,
) -> None:  # fmt: skip
    """In matrix[first:last], replace the fraction `part_fractions` of each word's delta with its parts'."""
    for word in range(first, last):
        if new_data_fraction[word]:
            _multiply_sparse_row(word_parts, word, part_deltas, scratch, 0)
            for c in range(0, matrix.shape[1], LANES):
                correction = (
                    simd.load_block(scratch, 0, c)
                    - simd.load_block(word_deltas, word, c) * part_fractions[word]
                )
                simd.fma_into(matrix, word, c, new_data_fraction[word], correction)
