"""A software prefetch queue of row addresses.

Loading a row from memory takes as long as computing with it, and a burst of prefetches stalls the CPU. So
each long pass over a minibatch pops a few rows from this queue, and prefetches one line of each per column.
A job's index lists are prefetched too, because the rows crowd out the hardware prefetcher.
"""

import numpy as np

from fastcbow._support.jit import inline_jit

BATCH_DISTANCE = 4  # the index lists are prefetched this many minibatches ahead
LIST_DISTANCE = 256  # or, where minibatches vary in size, this many elements ahead
_CAPACITY = 32  # the element after the addresses holds the read position


def create_queue(cached_array: np.ndarray) -> np.ndarray:
    """Return a queue whose unused entries point at `cached_array`, so prefetching them costs nothing."""
    return np.array([*[cached_array.ctypes.data] * _CAPACITY, 0], np.int64)


@inline_jit
def rewind_queue(queue: np.ndarray) -> None:
    queue[_CAPACITY] = 0


@inline_jit
def enqueue_row(queue: np.ndarray, index: int, matrix: np.ndarray, row: int) -> None:
    queue[index & (_CAPACITY - 1)] = get_row_address(matrix, row)


@inline_jit
def get_row_address(matrix: np.ndarray, row: int) -> int:
    return int(np.int64(matrix.ctypes.data)) + row * matrix.strides[0]


@inline_jit
def pop_address(queue: np.ndarray) -> int:
    head = queue[_CAPACITY] & (_CAPACITY - 1)
    queue[_CAPACITY] = head + 1
    return queue[head]
