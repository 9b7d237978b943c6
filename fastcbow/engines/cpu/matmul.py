"""The matrix products between a minibatch's vectors and selected rows of a weight matrix.

A shared row is used by every example of the minibatch: a negative sample, a hidden unit, a softmax row. A
per-example row is used by one: a context word, its target, a node on its path. All use the same inner loops,
which differ only in the shape of the block of rows that they hold in registers.

A row set, such as `DenseRows`, splits itself into blocks. Its `for_each_block` runs a product on them, and
its `get_row_indices` returns their indices. A product's `operands` start with the matrix, the minibatch's
vectors, and a [row, example] table of logits or coefficients. `sum_weighted_rows` and `update_rows` also
accept a second matrix and its rows, to multiply by elementwise.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow._support.lanes import LANES, REGISTER_COUNT
from fastcbow.engines.cpu.prefetch import LIST_DISTANCE, get_row_address

# A register tile is BLOCK_ROWS shared rows by GROUP_SIZE examples. Five rows suit negative=5, 10 or 15.
BLOCK_ROWS = 5
GROUP_SIZE = 4 if REGISTER_COUNT == 32 else 2


@inline_jit
def get_activation_index(b: int, column: int) -> tuple[int, int]:
    """Return the index of example `b`'s `column`. A group's registers interleave, to use one pointer."""
    return b // GROUP_SIZE, (column // LANES * GROUP_SIZE + b % GROUP_SIZE) * LANES + column % LANES


class PooledContextRows(NamedTuple):
    """Context rows that are summed, two slots at a time. See `minibatches.Contexts`."""

    indptr: np.ndarray
    indices: np.ndarray

    @jit_method
    def get_depth(self, batch: int) -> int:
        return self.indptr[batch + 1] - self.indptr[batch]

    @jit_method
    def get_views(self, batch: int, operands: Any) -> Any:
        """Return the row indices of `batch`, and `operands` with its [slot, example] view of their table."""
        start = self.indptr[batch] * self.indices.shape[1]
        depth = self.get_depth(batch)
        batch_size = self.indices.shape[1]
        indices = simd.view_column_major(self.indices, start, depth, batch_size)
        table = simd.view_column_major(operands[2], start, depth, batch_size)
        return indices, (operands[0], operands[1], table, *operands[3:])

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        indices, batch_operands = self.get_views(batch, operands)
        for g in range(len(operands[1])):
            for j in range(0, len(indices), 2):
                pair = simd.load_scalars(indices, j, g * GROUP_SIZE, 2, GROUP_SIZE)
                product(pair, j, g * GROUP_SIZE, get_group_location(g, 0), j == 0, (), batch_operands)

    @jit_method
    def get_row_indices(self, batch: int) -> Any:
        return (self.indices[self.indptr[batch] : self.indptr[batch + 1]],)

    @jit_method
    def clear_activations(self, matrix: np.ndarray, vectors: np.ndarray) -> None: ...

    @jit_method
    def prefetch_lists(self, batch: int, weights: np.ndarray, row_learning_rates: np.ndarray) -> None:
        """Prefetch as many list elements as `batch` uses, at a fixed distance ahead."""
        simd.disable_loop_unrolling()
        batch_size = self.indices.shape[1]
        simd.prefetch_read(self.indptr, batch + FLOATS_PER_CACHE_LINE)
        for i in range(
            self.indptr[batch] * batch_size, self.indptr[batch + 1] * batch_size, FLOATS_PER_CACHE_LINE
        ):
            simd.prefetch_read(self.indices, i + LIST_DISTANCE)
            simd.prefetch_read(weights, i + LIST_DISTANCE)
            simd.prefetch_read(row_learning_rates, i + LIST_DISTANCE)


class ConcatenatedContextRows(NamedTuple):
    """Context rows that are concatenated: one slot at a time, each at its own column offset."""

    context_rows: PooledContextRows
    first_slots: np.ndarray

    @jit_method
    def get_depth(self, batch: int) -> int:
        return self.context_rows.get_depth(batch)

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        indices, batch_operands = self.context_rows.get_views(batch, operands)
        columns = operands[0].shape[1]
        for g in range(len(operands[1])):
            for j in range(len(indices)):
                location = get_group_location(g, (self.first_slots[batch] + j) * columns)
                has_one_slot = operands[1].shape[1] == GROUP_SIZE * columns
                product(
                    simd.load_scalars(indices, j, g * GROUP_SIZE, 1, GROUP_SIZE),
                    j,
                    g * GROUP_SIZE,
                    location,
                    has_one_slot,
                    (),
                    batch_operands,
                )

    @jit_method
    def get_row_indices(self, batch: int) -> Any:
        return self.context_rows.get_row_indices(batch)

    @jit_method
    def prefetch_lists(self, batch: int, weights: np.ndarray, row_learning_rates: np.ndarray) -> None:
        self.context_rows.prefetch_lists(batch, weights, row_learning_rates)

    @jit_method
    def clear_activations(self, matrix: np.ndarray, vectors: np.ndarray) -> None:
        """Zero `vectors` if they have several slots, since a context may leave some empty."""
        for c in range(0, vectors.size if vectors.shape[1] > GROUP_SIZE * matrix.shape[1] else 0, LANES):
            simd.store_block(simd.view_flat(vectors), 0, c, 0)


class DenseRows(NamedTuple):
    """The rows of a dense layer, padded to whole blocks."""

    indices: np.ndarray

    @jit_method
    def for_each_block(self, microbatch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        for j in range(0, len(self.indices), BLOCK_ROWS):
            block = simd.load_scalars(self.indices, j, 0, BLOCK_ROWS, 1)
            for g in range(len(operands[1])):
                next_row_address = get_row_address(
                    operands[0], self.indices[min(j + BLOCK_ROWS + g, len(self.indices) - 1), 0]
                )
                product(
                    block, j, g * GROUP_SIZE, get_group_location(g, 0), j == 0, (next_row_address,), operands
                )

    @jit_method
    def get_row_indices(self, microbatch: int) -> Any:
        return (self.indices,)


@inline_jit
def get_group_location(g: int, column: int) -> tuple[int, Any]:
    """Return the activation row of example group `g`, and each example's register column in it."""
    return g, simd.get_register_columns(column * GROUP_SIZE, GROUP_SIZE)


@inline_jit
def compute_logits(
    rows: Any, j: int, b: int, location: Any, is_first: bool, prefetch_addresses: Any, operands: Any
) -> None:
    """table[j, b] = row(j, b) . vectors[b]"""
    simd.disable_loop_unrolling()
    matrix, vectors, table = operands
    g, register_columns = location
    sums = simd.zero_block(rows, register_columns, matrix)
    for c in range(0, matrix.shape[1], LANES):
        simd.prefetch_write(prefetch_addresses, c)
        sums = simd.accumulate_dot(
            sums,
            simd.load_block(matrix, rows, c),
            simd.load_block(vectors, g, simd.offset_columns(register_columns, c * GROUP_SIZE)),
        )
    simd.store_horizontal_sums(table, j, b, sums)


@inline_jit
def sum_weighted_rows(
    rows: Any, j: int, b: int, location: Any, is_first: bool, prefetch_addresses: Any, operands: Any
) -> None:
    """vectors[b] = sum over j of table[j, b] * row(j, b). For a concatenation, zero `vectors` first."""
    simd.disable_loop_unrolling()
    matrix, vectors, table = operands[:3]
    g, register_columns = location
    block = simd.load_scalars(table, j, b, rows, register_columns[0])
    for c in range(0, matrix.shape[1], LANES):
        simd.prefetch_write(prefetch_addresses, c)
        columns = simd.offset_columns(register_columns, c * GROUP_SIZE)
        sums = simd.zero_block(columns, 0, vectors) if is_first else simd.load_block(vectors, g, columns)
        values = simd.multiply_by_rows(simd.load_block(matrix, rows, c), operands[3:], c)
        simd.store_block(vectors, g, columns, simd.fma(sums, block, values))


@inline_jit
def update_rows(
    rows: Any, j: int, b: int, location: Any, is_first: bool, prefetch_addresses: Any, operands: Any
) -> None:
    """row(j, b) += table[j, b] * vectors[b]"""
    simd.disable_loop_unrolling()
    matrix, vectors, table = operands[:3]
    g, register_columns = location
    block = simd.load_scalars(table, j, b, rows, register_columns[0])
    for c in range(0, matrix.shape[1], LANES):
        simd.prefetch_write(prefetch_addresses, c)
        values = simd.multiply_by_rows(
            simd.load_block(vectors, g, simd.offset_columns(register_columns, c * GROUP_SIZE)),
            operands[3:],
            c,
        )
        simd.fma_into(matrix, rows, c, block, values)


@inline_jit
def decay_rows(
    rows: Any, j: int, b: int, location: Any, is_first: bool, prefetch_addresses: Any, operands: Any
) -> None:
    """row(j, b) -= table[j, b] * decay * row(j, b)"""
    simd.disable_loop_unrolling()
    matrix, _, table, decay = operands[:4]
    block = simd.load_scalars(table, j, b, rows, location[1][0])
    for c in range(0, matrix.shape[1], LANES):
        values = simd.load_block(matrix, rows, c)
        simd.fma_into(matrix, rows, c, block, simd.fma(simd.zero_block(values, 0, matrix), -decay, values))
