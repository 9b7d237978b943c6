"""Resolves `among=` to rows, fast enough for a server that passes half of its catalog with each call."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastcbow._support.cached import cached_property
from fastcbow.vectors import Vectors

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


class _IntegerTable:
    """A hash table with one id in each slot. The few ids that collide are found by binary search."""

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids
        slot_bits = len(ids).bit_length() + 2
        self._shift = np.uint64(64 - slot_bits)
        self._slot_rows = np.zeros(2**slot_bits, np.int32)
        slots = self._compute_slots(ids)
        self._slot_rows[slots] = np.arange(len(ids))
        is_searched = self._slot_rows[slots] != np.arange(len(ids))
        is_searched[0] = True  # so that the searched array is never empty
        self._searched_rows = np.flatnonzero(is_searched)[np.argsort(ids[is_searched])]
        self._searched_ids = ids[self._searched_rows]

    def find_rows(self, queries: np.ndarray) -> np.ndarray:
        """Return the unique rows of the `queries` that are ids, in ascending order."""
        rows = self._slot_rows.take(self._compute_slots(queries))
        is_found = self._ids.take(rows) == queries
        is_candidate = np.zeros(len(self._ids), bool)
        is_candidate[rows[is_found]] = True
        rest = np.sort(queries[~is_found])  # sorted queries search several times as fast
        indices = self._searched_ids[:-1].searchsorted(rest)
        is_candidate[self._searched_rows[indices[self._searched_ids[indices] == rest]]] = True
        return np.flatnonzero(is_candidate)

    def _compute_slots(self, ids: np.ndarray) -> np.ndarray:
        slots = ids.view(np.uint64) * _HASH_MULTIPLIER
        slots >>= self._shift
        return slots.view(np.int64)


class CandidateIndex:
    """Finds an integer array's rows without a Python loop, and remembers the rows of the latest array."""

    def __init__(self, words: list[Any]) -> None:
        self._words = words
        self._latest: tuple[Any, np.ndarray, np.ndarray] | None = None

    def find_rows(self, vectors: Vectors, among: Any) -> np.ndarray:
        """Return what `vectors.get_candidate_rows(among)` does."""
        # The bytes of a StringDType array ("T") are offsets, which different arrays have in common.
        if type(among) is not np.ndarray or among.ndim != 1 or among.dtype.kind == "T":
            return vectors.get_candidate_rows(among)
        key = among.dtype, among.tobytes()
        if (latest := self._latest) and latest[0] == key:
            return latest[2]
        if among.dtype.kind in "iu" and np.can_cast(among.dtype, np.int64) and self._table:
            rows = self._table.find_rows(among.astype(np.int64, copy=False))
        else:
            rows = vectors.get_candidate_rows(among)
        self._latest = key, among.copy(), rows  # an object array's bytes are addresses, which the copy pins
        return rows

    @cached_property
    def _table(self) -> _IntegerTable | None:
        """The table of the words, or None unless they fit int64."""
        with suppress(OverflowError):
            if isinstance(self._words[0], int):
                return _IntegerTable(np.array(self._words, np.int64))
        return None
