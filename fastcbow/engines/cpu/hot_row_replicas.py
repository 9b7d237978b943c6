"""Per-thread replicas of the hot rows.

Cores that write the same rows contend for their cache lines. So between merges each thread trains its own
replica of the most frequently updated rows, stored in extra rows after the matrix.
"""

from typing import Any

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import allocate_aligned
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.simd import LANES
from fastcbow.engines.cpu.prefetch import get_row_address
from fastcbow.engines.gradients import compute_merge_scale
from fastcbow.engines.network_plan import NetworkPlan
from fastcbow.network.weights import Shape

_MAX_DENSE_ELEMENTS = 1 << 22  # the largest dense matrix that fits in the last-level cache
_MIN_UPDATES_PER_MERGE = 60  # for a row to be replicated


def select_hot_rows(plan: NetworkPlan, layer: str, shape: Shape, tokens_per_merge: int) -> range:
    """Return the rows of `layer` that each thread replicates."""
    thread_count = plan.config.threads
    if thread_count == 1 or plan.config.optimizer == "adam":
        return range(0)
    if shape.is_dense:
        return range(shape.rows if shape.rows * shape.columns <= _MAX_DENSE_ELEMENTS else 0)
    update_counts = plan.update_counts[layer]
    # Replicas get staler as the thread count grows, so fewer rows are replicated.
    hot_row_count = min(
        int(np.count_nonzero(update_counts * tokens_per_merge >= _MIN_UPDATES_PER_MERGE * plan.token_count)),
        (128 // thread_count) ** 2,
    )
    has_root = layer == "output" and not plan.loss.has_word_rows  # the root is the last row
    return range(shape.rows - hot_row_count, shape.rows) if has_root else range(hot_row_count)


class HotRowReplica:
    """One thread's replica of `row_count` rows of `buffer` from `shared_offset`, stored at `local_offset`."""

    def __init__(self, buffer: np.ndarray, shared_offset: int, row_count: int, local_offset: int) -> None:
        self._shared_offset = shared_offset
        self._local_offset = local_offset
        self._shared = buffer[shared_offset : shared_offset + row_count]
        self.local = buffer[local_offset : local_offset + row_count]
        self._base = allocate_aligned(*self.local.shape).view(buffer.dtype)

    def copy_from_shared(self) -> None:
        self._base[:] = self._shared
        self.local[:] = self._base

    def remap_rows(self, rows: np.ndarray) -> None:
        """Rewrite the indices in `rows`, in place, to point at this replica."""
        _remap_rows(rows.reshape(-1), self._shared_offset, len(self.local), self._local_offset)

    def merge_into_shared(self) -> None:
        """Merge this replica's updates into the shared rows, and receive the other threads' updates."""
        _merge_rows(self._shared, self._base, self.local, allocate_aligned(1, 2))


@jit_kernel
def _merge_rows(shared: np.ndarray, base: np.ndarray, local: np.ndarray, scratch: np.ndarray) -> None:
    """Merge the deltas of `local` and `shared` from `base`, and store the result in all three."""
    simd.disable_loop_unrolling()
    for row in range(len(shared)):
        sum_of_squared_norms = cross_term = simd.zero_block(0, 0, base)
        for c in range(0, shared.shape[1], LANES):
            simd.prefetch_write(
                (
                    get_row_address(shared, row + 3),
                    get_row_address(base, row + 3),
                    get_row_address(local, row + 3),
                ),
                c,
            )
            local_delta, shared_delta = _load_deltas(shared, base, local, row, c)
            sum_of_squared_norms = simd.accumulate_dot(
                simd.accumulate_dot(sum_of_squared_norms, local_delta, local_delta),
                shared_delta,
                shared_delta,
            )
            cross_term = simd.accumulate_dot(cross_term, local_delta, shared_delta)
        simd.store_horizontal_sums(scratch, 0, 0, sum_of_squared_norms)
        simd.store_horizontal_sums(scratch, 0, 1, cross_term)
        merge_scale = compute_merge_scale(scratch[0, 0], scratch[0, 0] + 2 * scratch[0, 1])
        for c in range(0, shared.shape[1], LANES):
            local_delta, shared_delta = _load_deltas(shared, base, local, row, c)
            merged = simd.fma(
                simd.fma(simd.load_block(base, row, c), merge_scale, local_delta), merge_scale, shared_delta
            )
            simd.store_block(shared, row, c, merged)
            simd.store_block(base, row, c, merged)
            simd.store_block(local, row, c, merged)


@inline_jit
def _load_deltas(shared: np.ndarray, base: np.ndarray, local: np.ndarray, row: int, c: int) -> Any:
    base_values = simd.load_block(base, row, c)
    return simd.subtract_registers(simd.load_block(local, row, c), base_values), simd.subtract_registers(
        simd.load_block(shared, row, c), base_values
    )


@jit_kernel
def _remap_rows(rows: np.ndarray, shared_offset: int, row_count: int, local_offset: int) -> None:
    for i in range(len(rows)):
        rows[i] += (local_offset - shared_offset) * (
            np.uint32(rows[i] - shared_offset) < np.uint32(row_count)
        )
