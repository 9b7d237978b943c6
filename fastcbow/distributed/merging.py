"""Weight deltas, quantized to int16 for transfer, and the merging of several replicas' deltas."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.resources import map_in_threads
from fastcbow.engines.gradients import compute_merge_scale

_INT16_MAX = np.float32(2**15 - 1)


class QuantizedDelta(NamedTuple):
    """The delta of matrix row rows[i] is scales[i] * values[i]. `rows` is sorted."""

    rows: np.ndarray
    scales: np.ndarray
    values: np.ndarray

    @classmethod
    def allocate(cls, rows: np.ndarray, column_count: int) -> "QuantizedDelta":
        return cls(rows, np.empty(len(rows), np.float32), np.empty((len(rows), column_count), np.int16))

    def slice_rows(self, indices: slice) -> "QuantizedDelta":
        return QuantizedDelta(self.rows[indices], self.scales[indices], self.values[indices])

    def negate(self) -> "QuantizedDelta":
        return self._replace(scales=-self.scales)


def compute_delta(matrix: np.ndarray, base: np.ndarray, rows: np.ndarray, tolerance: float) -> QuantizedDelta:
    """Return matrix - base for those of `rows` in which an element differs by more than `tolerance`."""
    delta = QuantizedDelta.allocate(rows, matrix.shape[1])
    return delta.slice_rows(slice(_quantize_differences(matrix, base, np.float32(tolerance), delta)))


def merge_deltas(deltas: tuple[QuantizedDelta, ...], threads: int = 1) -> QuantizedDelta:
    """Sum the deltas of each row, and scale the sum by `compute_merge_scale`."""
    update_counts = np.bincount(np.concatenate([delta.rows for delta in deltas]))
    merged = QuantizedDelta.allocate(np.flatnonzero(update_counts), deltas[0].values.shape[1])
    blocks = list(map(merged.slice_rows, split_row_blocks(merged.values)))
    blocks_by_thread = [blocks[first::threads] for first in range(min(threads, len(blocks)))]
    list(map_in_threads(partial(_merge_blocks, deltas), blocks_by_thread, threads))
    return merged


def _merge_blocks(deltas: tuple[QuantizedDelta, ...], blocks: list[QuantizedDelta]) -> None:
    scratch = np.empty(blocks[0].values.shape, np.float32)  # allocated once, since Dask unmaps freed memory
    for block in blocks:
        total = scratch[: len(block.rows)]
        total[:] = 0
        sum_of_squared_norms = np.zeros(len(block.rows), np.float32)
        for delta in deltas:
            delta = delta.slice_rows(slice(*delta.rows.searchsorted([block.rows[0], block.rows[-1] + 1])))
            indices = block.rows.searchsorted(delta.rows)
            sum_of_squared_norms[indices] += add_delta(total, delta._replace(rows=indices))
        _quantize_merged_rows(total, sum_of_squared_norms, block)


def add_delta(matrix: np.ndarray, delta: QuantizedDelta) -> np.ndarray:
    """Add `delta` to `matrix` in place, and return the squared L2 norm of each of its rows."""
    squared_norms = np.empty(len(delta.rows), np.float32)
    _add_rows(matrix, delta, squared_norms)
    return squared_norms


@jit_kernel
def _add_rows(matrix: np.ndarray, delta: QuantizedDelta, squared_norms: np.ndarray) -> None:
    for i in range(len(delta.rows)):
        row = matrix[delta.rows[i]]
        values = delta.values[i]
        scale = delta.scales[i]
        for c in range(len(row)):
            row[c] += scale * np.float32(values[c])
        squared_norms[i] = _compute_squared_norm(values, scale)


@jit_kernel
def _quantize_differences(
    matrix: np.ndarray, base: np.ndarray, tolerance: np.float32, delta: QuantizedDelta
) -> int:
    count = 0
    for row in delta.rows:
        max_magnitude = _quantize_row(matrix[row], base[row], np.float32(1), delta.values[count])
        delta.rows[count] = row
        delta.scales[count] = max_magnitude / _INT16_MAX
        count += int(np.float32(max_magnitude).view(np.int32) > np.float32(tolerance).view(np.int32))
    return count


@jit_kernel
def _quantize_merged_rows(
    total: np.ndarray, sum_of_squared_norms: np.ndarray, merged: QuantizedDelta
) -> None:
    for i in range(len(total)):
        scale = _quantize_row(total[i], total[i], np.float32(0), merged.values[i]) / _INT16_MAX
        merged.scales[i] = (
            compute_merge_scale(sum_of_squared_norms[i], _compute_squared_norm(merged.values[i], scale))
            * scale
        )


@inline_jit
def _compute_squared_norm(values: np.ndarray, scale: np.float32) -> float:
    """Return |scale * values|^2. An integer reduction is vectorized, where a float reduction may not be."""
    total = 0
    for c in range(len(values)):
        total += int(np.int32(np.int32(values[c]) * np.int32(values[c])))
    return total * float(scale) ** 2


@inline_jit
def _quantize_row(row: np.ndarray, base: np.ndarray, factor: np.float32, values: np.ndarray) -> np.float32:
    """Quantize row - factor * base into `values`, and return its largest magnitude, or NaN if it has one."""
    bits = np.int32(0)
    for c in range(len(values)):  # magnitudes are ordered as their bit patterns, whose maximum is vectorized
        bits = max(bits, np.int32(np.float32(row[c] - factor * base[c]).view(np.int32) & 0x7FFFFFFF))
    max_magnitude = np.int32(bits).view(np.float32)
    inverse_scale = _INT16_MAX / max(max_magnitude, np.float32(1e-30))
    for c in range(len(values)):
        values[c] = np.int16(np.int32(np.rint((row[c] - factor * base[c]) * inverse_scale)))
    return np.float32(max_magnitude)
