"""A hash table that assigns ids to byte strings in order of first appearance, without the GIL."""

import os
from typing import NamedTuple

import numpy as np

from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.simd import prefetch_write

PADDING = bytes(72)  # text is loaded 64 bytes at a time and tokens 8, so loads overrun the data
SEPARATOR = 0x1F  # whitespace to `str.split`, and rare inside a token

_PREFETCH_COUNT = 64
_MAX_INLINE_BYTES = 11
_KEY_MASKS = np.array([256 ** min(length, 8) - 1 for length in range(_MAX_INLINE_BYTES + 1)], np.uint64)
_TAG_MASKS = np.array([256**length - 1 >> 64 << 8 for length in range(_MAX_INLINE_BYTES + 1)], np.uint64)


class PackedTokens(NamedTuple):
    """Token `i` is `data[spans[i, 0] : spans[i, 1]]`. The bytes end with `PADDING`."""

    data: np.ndarray
    spans: np.ndarray


def pad_bytes(data: bytes | np.ndarray) -> np.ndarray:
    return np.concatenate([np.frombuffer(data, np.uint8), np.frombuffer(PADDING, np.uint8)])


class HashTable:
    """Open addressing with a load factor of at most 1/2. A slot is (key, tag << 32 | id + 1), or zeros.

    Up to `_MAX_INLINE_BYTES` bytes and their length fit in key and tag, so most lookups read only the slot.
    A longer token's key is a hash, and its bytes are compared.
    """

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._seed = np.uint64(
            int.from_bytes(os.urandom(8))
        )  # against hash flooding; ids do not depend on it
        self._slots = np.zeros((2 << capacity.bit_length(), 2), np.uint64)
        self._spans = np.empty((len(self._slots) // 2, 2), np.int64)
        self._data: np.ndarray = np.empty(len(PADDING), np.uint8)
        self._used_bytes = 0

    def insert_tokens(self, tokens: PackedTokens) -> np.ndarray:
        """Return each token's id, inserting the new tokens."""
        required_bytes = self._used_bytes + len(tokens.data) + len(tokens.spans)
        if required_bytes > len(self._data):
            old_data = self._data
            self._data = np.empty(2 * required_bytes, np.uint8)
            self._data[: self._used_bytes] = old_data[: self._used_bytes]
        ids = np.empty(len(tokens.spans), np.int32)
        done_count = 0
        while done_count < len(ids):
            if self.size == len(self._spans):
                larger = HashTable(self.size)
                larger.insert_tokens(self.get_tokens())
                self._seed = larger._seed
                self._slots = larger._slots
                self._spans = larger._spans
            inserted_count, self.size, self._used_bytes = _insert_tokens(
                view_unaligned_uint64(tokens.data), tokens.spans[done_count:], ids[done_count:],
                np.empty((_PREFETCH_COUNT, 3), np.uint64), self._slots, view_unaligned_uint64(self._data),
                self._spans, self.size, self._used_bytes, self._seed,
            )  # fmt: skip
            done_count += inserted_count
        return ids

    def get_tokens(self) -> PackedTokens:
        """Return the distinct tokens, ordered by id."""
        return PackedTokens(self._data[: self._used_bytes + len(PADDING)], self._spans[: self.size])

    def get_bytes_from(self, first_id: int) -> bytes:
        """Return the tokens from `first_id` on, each followed by `SEPARATOR`."""
        return (
            self._data[self._spans[first_id, 0] : self._used_bytes].tobytes() if first_id < self.size else b""
        )


def view_unaligned_uint64(data: np.ndarray) -> np.ndarray:
    """Return a view whose element `i` is data[i : i + 8]."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))


@inline_jit
def mix_bits(bits: np.uint64) -> np.uint64:
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return bits ^ bits >> np.uint64(32)


@jit_kernel
def _insert_tokens(
    text: np.ndarray, spans: np.ndarray, ids: np.ndarray, prefetched: np.ndarray, slots: np.ndarray,
    stored: np.ndarray, stored_spans: np.ndarray, size: int, used_bytes: int, seed: np.uint64,
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `ids` until the table is full. Return the number filled, and the new `size` and `used_bytes`."""
    slot_mask = np.uint64(len(slots) - 1)
    for i in range(len(spans)):
        if i % _PREFETCH_COUNT == 0:  # prefetch the next slots, so that the cache misses overlap
            for k in range(_PREFETCH_COUNT if i + _PREFETCH_COUNT < len(spans) else len(spans) - i):
                start = spans[np.uint64(i + k), 0]
                length = spans[np.uint64(i + k), 1] - start
                key = text[np.uint64(start)]
                tag = np.uint64(_MAX_INLINE_BYTES + 1)
                if length <= _MAX_INLINE_BYTES:
                    key &= _KEY_MASKS[np.uint64(length)]
                    tag = (text[np.uint64(start + 7)] & _TAG_MASKS[np.uint64(length)]) | np.uint64(length)
                else:
                    offset = 8
                    while offset < length:
                        key = (
                            mix_bits(key ^ seed)
                            ^ text[start + (offset if offset + 8 < length else length - 8)]
                        )
                        offset += 8
                slot = mix_bits(key ^ seed * (tag + np.uint64(1))) & slot_mask
                prefetched[k, 0] = key
                prefetched[k, 1] = tag
                prefetched[k, 2] = slot
                prefetch_write((slots.ctypes.data + np.uint64(16) * slot,), 0)
        row = np.uint64(i % _PREFETCH_COUNT)
        key = prefetched[row, 0]
        tag = prefetched[row, 1]
        slot = prefetched[row, 2]
        start = spans[i, 0]
        length = spans[i, 1] - start
        while slots[slot, 1] != 0:
            if slots[slot, 0] == key and slots[slot, 1] >> np.uint64(32) == tag:
                if length <= _MAX_INLINE_BYTES:
                    break
                # With the hashes and all bytes before them equal, the last eight are equal too.
                token_id = np.int64(np.uint32(slots[slot, 1])) - 1
                stored_start = stored_spans[token_id, 0]
                offset = 0
                if stored_spans[token_id, 1] - stored_start == length:
                    while offset + 8 < length and stored[stored_start + offset] == text[start + offset]:
                        offset += 8
                    if offset + 8 >= length:
                        break
            slot = (slot + np.uint64(1)) & slot_mask
        else:
            if size == len(stored_spans):
                return i, size, used_bytes
            offset = 0
            while offset < length:
                stored[used_bytes + offset] = text[start + offset]
                offset += 8
            stored[used_bytes + length] = SEPARATOR
            stored_spans[size, 0] = used_bytes
            stored_spans[size, 1] = used_bytes + length
            used_bytes += length + 1
            size += 1
            slots[slot, 0] = key
            slots[slot, 1] = tag << np.uint64(32) | np.uint64(size)
        ids[i] = np.int64(np.uint32(slots[slot, 1])) - 1
    return len(spans), size, used_bytes
