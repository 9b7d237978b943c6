"""Random sampling: subsampling (downsampling) of frequent words, dynamic windows, and the negative sampler.

The generator is counter-based: each value is a hash of a key and a counter. So there is no random state to
share or save, and spans that overlap at their edges agree on which tokens were kept.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.jit import inline_jit
from fastcbow.corpus import SENTENCE_END

_HASH_BITS = 31
_UINT32_MASK = 0xFFFFFFFF
OUT_OF_VOCABULARY = SENTENCE_END - 1


class TrainingTokens(NamedTuple):
    ids: np.ndarray
    rows: np.ndarray  # [id - SENTENCE_END]: the word's row, SENTENCE_END, or OUT_OF_VOCABULARY
    keep_thresholds: np.ndarray  # [row - OUT_OF_VOCABULARY]: the highest hash that keeps it; tail trimmed


def build_training_tokens(
    ids: np.ndarray, rows: np.ndarray, keep_probabilities: np.ndarray
) -> TrainingTokens:
    """`rows` maps each id to its row, or -1 if out-of-vocabulary. `keep_probabilities` is indexed by row."""
    rows = np.r_[SENTENCE_END, np.where(rows < 0, OUT_OF_VOCABULARY, rows)].astype(np.int32)
    return TrainingTokens(ids, rows, trim_constant_tail(_compute_thresholds(np.r_[0, 1, keep_probabilities])))


def trim_constant_tail(values: np.ndarray) -> np.ndarray:
    """Drop the trailing repeats of `values`, to reduce cache use. Read the result with `look_up_clamped`."""
    return values[: 2 + np.flatnonzero(values != values[-1]).max(initial=-1)]


@inline_jit
def look_up_clamped(values: np.ndarray, index: int) -> Any:
    return values[min(np.uint32(index), np.uint32(len(values) - 1))]


def build_alias_table(probabilities: np.ndarray) -> np.ndarray:
    """Return Walker's alias table. Row i holds the highest hash that selects word i, and i's alias.

    Buckets of words below the mean probability are filled, in order, from the words above it. A large word
    that gives more than its surplus is filled from the next large word.
    """
    scaled = probabilities * (len(probabilities) / probabilities.sum())
    is_large = scaled >= min(scaled.max(), 1)
    small = np.flatnonzero(~is_large)
    large = np.flatnonzero(is_large)
    deficits = np.cumsum(np.r_[0, 1 - scaled[small]])
    surpluses = np.cumsum(scaled[large] - 1)
    aliases = np.empty(len(scaled), np.int32)
    aliases[small] = large.take(surpluses.searchsorted(deficits[:-1], "right"), mode="clip")
    aliases[large] = np.r_[large[1:], large[-1]]
    scaled[large] = 1 + surpluses - deficits.take(deficits.searchsorted(surpluses), mode="clip")
    return np.column_stack([_compute_thresholds(scaled.clip(0, 1)), aliases])


def _compute_thresholds(probabilities: np.ndarray) -> np.ndarray:
    return (np.rint(probabilities * 2**_HASH_BITS) - 1).astype(np.int32)


@inline_jit
def hash_counter(key: int, counter: int) -> int:
    """Return a 31-bit hash. No product overflows int64, so Python and both engines agree."""
    x = ((int(key) + int(counter)) & _UINT32_MASK) * 0x2C1B3C6D & _UINT32_MASK
    x = (x ^ x >> 15) * 0x297A2D39 & _UINT32_MASK
    x = (x ^ x >> 15) * 0x5BD1E995 & _UINT32_MASK
    return x >> 1


@inline_jit
def sample_window(sides: tuple[int, int], max_radius: int, key: int, counter: int) -> tuple[int, int]:
    """Return `sides` limited to a radius uniform in [1, max_radius], or unchanged if `max_radius` is 0."""
    if not max_radius:
        return sides
    radius = 1 + (hash_counter(~key, counter) * max_radius >> _HASH_BITS)
    return min(sides[0], radius), min(sides[1], radius)


@inline_jit
def sample_bucket(alias_table: np.ndarray, key: int, counter: int) -> int:
    return hash_counter(key, counter) * len(alias_table) >> _HASH_BITS


@inline_jit
def sample_negative(alias_table: np.ndarray, key: int, counter: int) -> int:
    word = np.uint32(sample_bucket(alias_table, key, counter))
    alias = alias_table[word, 1]
    return alias + (np.int32(word) - alias) * (
        hash_counter(key ^ 0x5555AAAA, counter) <= alias_table[word, 0]
    )


@inline_jit
def _subsample_token(tokens: TrainingTokens, i: int, random_bits: int) -> tuple[int, bool]:
    """Return the row of the token at ids[i], and whether subsampling keeps it given `random_bits`."""
    row = tokens.rows[np.uint32(tokens.ids[np.uint64(i)] - SENTENCE_END)]
    return row, random_bits <= look_up_clamped(tokens.keep_thresholds, row - OUT_OF_VOCABULARY)


@inline_jit
def subsample_span(
    tokens: TrainingTokens, key: int, start: int, stop: int, sides: Any, words: np.ndarray, offset: int
) -> int:
    """Write the rows of the kept tokens of ids[start:stop] to words[offset:], and return the end offset.

    Sentence ends are kept. The context that the edge tokens need is written before and after them, terminated
    by SENTENCE_END. The caller reserves sides[0] + 1 elements before and sides[1] + 1 after.
    """
    ids = tokens.ids
    for i in range(start, stop):  # a separate loop, so that it vectorizes
        words[np.uint64(offset + i - start)] = hash_counter(key, i)
    end = offset
    for i in range(start, stop):
        words[np.uint64(end)], is_kept = _subsample_token(tokens, i, words[np.uint64(offset + i - start)])
        end += is_kept
    for side in range(2):
        i, slot, step = (stop, end, 1) if side else (start - 1, offset - 1, -1)
        limit = slot + step * sides[side]
        while offset < end and slot != limit and 0 <= i < len(ids) and ids[i] != SENTENCE_END:
            words[slot], is_kept = _subsample_token(tokens, i, hash_counter(key, i))
            slot = slot + step * is_kept
            i = i + step
        words[slot] = SENTENCE_END
    return end
