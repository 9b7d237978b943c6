"""Cache-aligned allocation, cache blocking and sorting of arrays."""

import math

import numpy as np

FLOATS_PER_CACHE_LINE = 16
_BLOCK = 1 << 18  # elements in a block of rows, sized to fit in the CPU cache


def round_up(size: int, multiple: int = FLOATS_PER_CACHE_LINE) -> int:
    return -(-size // multiple) * multiple


def allocate_aligned(row_count: int, width: int) -> np.ndarray:
    """Return a float32 matrix of zeros that starts on a cache line boundary."""
    buffer = np.zeros(row_count * width + FLOATS_PER_CACHE_LINE, np.float32)
    offset = -buffer.ctypes.data // 4 % FLOATS_PER_CACHE_LINE
    return buffer[offset : offset + row_count * width].reshape(row_count, width)


def split_row_blocks(array: np.ndarray) -> list[slice]:
    step = max(_BLOCK // math.prod(array.shape[1:]), 1)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def stable_argsort(keys: np.ndarray) -> np.ndarray:
    """Return np.argsort(keys, kind="stable") for integer or float64 `keys`, several times as fast.

    NumPy's plain sort is vectorized, so each key is packed into a uint64 above its index. Keys too wide
    for that take several passes, low bits first (LSD radix sort).
    """
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    if keys.dtype.kind == "f":  # map the bit patterns to integers of the same order
        keys = (keys + 0.0).view(np.int64)
        keys = keys ^ (keys >> 63) & (2**63 - 1)
    unsigned_keys = np.subtract(keys, keys.min(), dtype=np.int64).view(np.uint64)
    order = None
    index_bits = len(keys).bit_length()
    for shift in range(0, int(unsigned_keys.max()).bit_length(), 64 - index_bits):
        packed = (unsigned_keys if order is None else unsigned_keys[order]) >> shift << index_bits
        packed |= np.arange(len(keys), dtype=np.uint64)
        packed.sort()
        packed &= (1 << index_bits) - 1
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return np.asarray(order)
