"""Buffers for a minibatch's intermediate values."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned
from fastcbow.engines.cpu.matmul import BLOCK_ROWS, GROUP_SIZE


class Activations(NamedTuple):
    """A minibatch's vectors between two layers, in the layout of `matmul.get_activation_index`."""

    values: np.ndarray  # forward pass
    gradient: np.ndarray  # backward pass

    @classmethod
    def allocate(cls, batch_size: int, columns: int, dtype: Any) -> Self:
        return cls(
            *(allocate_aligned(batch_size // GROUP_SIZE, GROUP_SIZE * columns).view(dtype) for _ in range(2))
        )


def allocate_table(row_count: int, batch_size: int, dtype: Any = np.float32) -> np.ndarray:
    """Return a zeroed [row, example] table, padded so that whole registers can run past its end."""
    return allocate_aligned(row_count + BLOCK_ROWS + FLOATS_PER_CACHE_LINE, batch_size).view(dtype)
