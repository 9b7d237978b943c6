"""SIMD kernels that split UTF-8 text at Unicode whitespace."""

import numpy as np
from numpy import uint64

from fastcbow._support.jit import inline_jit, jit_kernel, trailing_zeros
from fastcbow._support.simd import match_byte_range, popcount
from fastcbow.corpus.hashtable import PADDING

SPACES = [chr(code).encode() for code in range(0x3001) if chr(code).isspace()]
_WIDE_SPACES = np.array([int.from_bytes(space) for space in SPACES if len(space) > 1], np.int32)


def split_tokens(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `str.split()` to each line of padded UTF-8. Return token spans and each line's end offset."""
    size = len(data) - len(PADDING)
    masks = np.empty((2, size // 64 + 1), np.uint64)
    _find_boundaries(data, size, masks[0], masks[1])
    spans, ends = (np.empty(np.bitwise_count(bits).sum(), np.int64) for bits in masks)
    _locate_bits(masks[0], masks[1], spans, ends)
    return spans.reshape(-1, 2), ends


@jit_kernel
def _find_boundaries(data: np.ndarray, size: int, edges: np.ndarray, line_ends: np.ndarray) -> None:
    """Set a bit for each byte at which a token starts or stops, and for each that ends a line."""
    carry = previous_in_token = uint64(0)
    for offset in range(0, size + 1, 64):
        valid_mask = ~uint64(0) if size - offset >= 64 else (uint64(1) << uint64(size - offset)) - uint64(1)
        spaces = (
            carry
            | ~valid_mask
            | match_byte_range(data, offset, 9, 13)
            | match_byte_range(data, offset, 28, 32)
        )
        lead_bytes = match_byte_range(data, offset, 0xC2, 0xC2) | match_byte_range(data, offset, 0xE1, 0xE3)
        carry = uint64(0)
        while lead_bytes:  # the first bytes of the spaces beyond ASCII
            bit = trailing_zeros(lead_bytes)
            lead_bytes &= lead_bytes - uint64(1)
            space_mask = _match_wide_space(data, offset + int(np.int64(bit)))
            spaces |= space_mask << bit
            carry |= space_mask >> uint64(1) >> (uint64(63) - bit)
        edges[offset >> 6] = ~spaces ^ (~spaces << uint64(1) | previous_in_token)
        previous_in_token = ~spaces >> uint64(63)
        lone_returns = match_byte_range(data, offset, 13, 13) & ~match_byte_range(data, offset + 1, 10, 10)
        line_ends[offset >> 6] = match_byte_range(data, offset, 10, 10) | lone_returns


@inline_jit
def _match_wide_space(data: np.ndarray, offset: int) -> np.uint64:
    """Return a bit for each byte of the non-ASCII space at `offset`, or 0 if there is none."""
    two_bytes = np.int32(data[offset]) << 8 | data[offset + 1]
    three_bytes = two_bytes << 8 | data[offset + 2]
    bits = 0
    for code in _WIDE_SPACES:
        bits |= 3 * (code == two_bytes) | 7 * (code == three_bytes)
    return uint64(bits)


@jit_kernel
def _locate_bits(edges: np.ndarray, line_ends: np.ndarray, spans: np.ndarray, ends: np.ndarray) -> None:
    """Convert the bit masks to offsets, in one iteration for each token instead of each byte."""
    edge_count = line_count = 0
    for i in range(len(edges)):
        bits = line_ends[i]
        while bits:
            preceding_edges = edges[i] & (bits ^ (bits - uint64(1)))
            bits &= bits - uint64(1)
            ends[line_count] = (edge_count + np.int64(popcount(preceding_edges))) >> 1
            line_count += 1
        bits = edges[i]
        while bits:
            spans[uint64(edge_count)] = 64 * i + np.int64(trailing_zeros(bits))
            bits &= bits - uint64(1)
            edge_count += 1
