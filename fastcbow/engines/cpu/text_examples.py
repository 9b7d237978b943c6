"""The examples of a classifier: each text is a sparse vector of weighted input rows.

Texts differ widely in length, so each has its own list of rows, rather than a slot in a padded minibatch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned
from fastcbow._support.jit import jit_kernel, jit_method
from fastcbow.engines import sampling
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.matmul import BLOCK_ROWS, get_activation_index
from fastcbow.engines.cpu.minibatches import Targets
from fastcbow.engines.cpu.prefetch import get_row_address
from fastcbow.engines.schedule import Job, Schedule

_PREFETCH_ROWS = 6 * BLOCK_ROWS  # the distance, in the job's list of rows
_PREFETCH_TEXTS = 4


class SparseTexts(NamedTuple):
    """Text i has the input rows rows[start:stop] with those `weights`, where (start, stop) = extents[i]."""

    extents: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def sample_texts(self, max_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (rows, weights, offsets) of at most `max_count` evenly spaced texts."""
        extents = self.extents[:: -(-len(self.extents) // max_count)]
        sizes = extents[:, 1] - extents[:, 0]
        offsets = np.append(0, np.cumsum(sizes))
        positions = np.arange(offsets[-1]) + np.repeat(extents[:, 0] - offsets[:-1], sizes)
        return self.rows[positions], self.weights[positions], offsets


class RaggedRows(NamedTuple):
    """The job's example i has the rows indices[indptr[i] : indptr[i + 1]], in one or more whole blocks."""

    indptr: np.ndarray
    indices: np.ndarray
    batch_size: int

    @jit_method
    def get_depth(self, batch: int) -> int:
        return 1  # a text's weights have norm 1, so its rows together take the step of one row

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        matrix = operands[0]
        for b in range(self.batch_size):
            g, column = get_activation_index(b, 0)
            start = self.indptr[batch * self.batch_size + b]
            for j in range(start, self.indptr[batch * self.batch_size + b + 1], BLOCK_ROWS):
                block = simd.load_scalars(self.indices, j, 0, BLOCK_ROWS, 1)
                later = simd.load_scalars(simd.view_flat(self.indices), 0, j + _PREFETCH_ROWS, 1, BLOCK_ROWS)[
                    0
                ]
                prefetch_addresses = (
                    get_row_address(matrix, later[0]),
                    get_row_address(matrix, later[1]),
                    get_row_address(matrix, later[2]),
                    get_row_address(matrix, later[3]),
                    get_row_address(matrix, later[4]),
                )
                product(block, j, 0, (g, ((column,),)), j == start, prefetch_addresses, operands)

    @jit_method
    def clear_activations(self, matrix: np.ndarray, vectors: np.ndarray) -> None: ...

    @jit_method
    def prefetch_lists(self, batch: int, weights: np.ndarray, row_learning_rates: np.ndarray) -> None: ...


class TextExampleBuilder:
    """A `worker.ExampleBuilder` for jobs whose `starts` are text indices. Those are also its targets."""

    def __init__(
        self, texts: SparseTexts, schedule: Schedule, batch_size: int, layers: dict[str, Any]
    ) -> None:
        self._texts = texts
        layer = layers["input"]
        self._lr_scales = sampling.trim_constant_tail(layer.lr_scales)
        max_batch_count = -(-schedule.spans_per_job // batch_size)
        longest = np.sort(texts.extents[:, 1] - texts.extents[:, 0])[-schedule.spans_per_job :]
        capacity = int(longest.sum()) + (max_batch_count * batch_size + 1) * BLOCK_ROWS + _PREFETCH_ROWS
        rows = RaggedRows(
            np.zeros(max_batch_count * batch_size + 1, np.int64),
            np.zeros((capacity, 1), np.int32),
            batch_size,
        )
        self.targets = Targets(
            allocate_table(max_batch_count, batch_size, np.int32),
            allocate_table(max_batch_count, batch_size),
            allocate_table(0, batch_size),
        )
        self.features = Activations.allocate(batch_size, layer.matrix.shape[1], np.float32)
        self.inputs = InputLayer(
            layer,
            rows,
            allocate_aligned(capacity, 1),
            allocate_aligned(capacity, 1),
            self.targets.rows,  # only a prefetch reads `newest_rows`
            self.features,
        )

    def build_batches(self, job: Job) -> tuple[int, list[np.ndarray]]:
        rows = self.inputs.rows
        batch_count = -(-len(job.starts) // rows.batch_size)
        example_count = batch_count * rows.batch_size
        self.targets.rows.reshape(-1)[:example_count] = np.resize(job.starts, example_count)
        self.targets.mask.reshape(-1)[:example_count] = np.arange(example_count) < len(job.starts)
        _copy_texts(
            self._texts,
            job.starts,
            self._lr_scales,
            np.float32(job.learning_rate),
            rows.indptr[: example_count + 1],
            rows.indices.reshape(-1),
            self.inputs.weights.reshape(-1),
            self.inputs.row_learning_rates.reshape(-1),
        )
        return batch_count, [rows.indices[: rows.indptr[example_count]]]

    def finish_job(self, job: Job) -> None: ...


@jit_kernel
def _copy_texts(
    texts: SparseTexts, text_indices: np.ndarray, lr_scales: np.ndarray, learning_rate: Any,
    indptr: np.ndarray, rows: np.ndarray, weights: np.ndarray, row_learning_rates: np.ndarray,
) -> None:  # fmt: skip
    """Fill the last four arrays. Examples beyond `text_indices` pad the last minibatch, and are empty."""
    simd.disable_loop_unrolling()
    last = len(text_indices) - 1
    size = uint64(0)
    for i in range(len(indptr) - 1):
        simd.prefetch_read(texts.extents, 2 * text_indices[min(i + 2 * _PREFETCH_TEXTS, last)])
        later = text_indices[min(i + _PREFETCH_TEXTS, last)]
        for k in range(texts.extents[later, 0], texts.extents[later, 1], FLOATS_PER_CACHE_LINE):
            simd.prefetch_read(texts.rows, k)
            simd.prefetch_read(texts.weights, k)
        first = size
        row = np.int32(0)
        start, stop = texts.extents[text_indices[min(i, last)]]
        for k in range(start, stop if i <= last else start):
            row = rows[size] = texts.rows[uint64(k)]
            weight = weights[size] = texts.weights[uint64(k)]
            row_learning_rates[size] = weight * learning_rate * sampling.look_up_clamped(lr_scales, row)
            size += uint64(1)
        for j in range(BLOCK_ROWS):  # pad with a row that this thread has in its cache
            rows[size + uint64(j)] = row
            weights[size + uint64(j)] = row_learning_rates[size + uint64(j)] = 0
        block_count = max((int(np.int64(size - first)) + BLOCK_ROWS - 1) // BLOCK_ROWS, 1)
        size = first + uint64(block_count * BLOCK_ROWS)
        indptr[i + 1] = size
