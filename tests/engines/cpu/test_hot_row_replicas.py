"""Merging the per-thread replicas of hot rows."""

import numpy as np
import pytest

from fastcbow._support.arrays import allocate_aligned
from fastcbow.engines.cpu.hot_row_replicas import HotRowReplica


def merge_deltas(*deltas):
    """Apply each delta to its own replica of a row, merge all, and return the shared row's change."""
    buffer = allocate_aligned(2 + len(deltas), 16)
    buffer[1] = 1
    replicas = [HotRowReplica(buffer, 1, 1, 2 + index) for index in range(len(deltas))]
    for index, (replica, delta) in enumerate(zip(replicas, deltas, strict=True)):
        replica.copy_from_shared()
        buffer[2 + index, :2] += delta
    for index, replica in enumerate(replicas):
        replica.merge_into_shared()
        assert (buffer[2 + index] == buffer[1]).all()
    assert not buffer[0].any() and (buffer[1, 2:] == 1).all()
    return (buffer[1, :2] - 1).tolist()


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([(1, 0), (0, 2)], [1, 2]),
        ([(1, 0), (0, 0)], [1, 0]),
        ([(1, 0), (-3, 0)], [-2, 0]),
        ([(1, 0), (1, 0)], [1, 0]),
        ([(4, 0), (1, 0)], [3.4, 0]),
    ],
)
def test_orthogonal_deltas_are_summed_and_equal_deltas_averaged(deltas, expected):
    assert merge_deltas(*deltas) == pytest.approx(expected)


def test_many_equal_deltas_do_not_overshoot():
    assert merge_deltas(*[(1, 0)] * 16) == pytest.approx([1, 0])


def test_only_replicated_rows_are_remapped():
    rows = np.array([0, 2, 3, 4, 3], np.int32)
    HotRowReplica(allocate_aligned(9, 16), 2, 2, 7).remap_rows(rows)
    assert rows.tolist() == [0, 7, 8, 4, 8]
