"""The kernels that turn token ids into TF-IDF features, and features into probabilities.

A feature is a row of the input matrix: a word, a word n-gram or a character n-gram. An n-gram is identified
by a 64-bit key, (the row of its first n - 1 words) << 32 | (the row of its last), so no two share a row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow.classifier.logits import apply_sigmoid, apply_softmax
from fastcbow.corpus.hashtable import mix_bits

_GOLDEN_RATIO = uint64(0x9E3779B97F4A7C15)
_REGISTERS = 2  # summed at a time
PADDING = _REGISTERS * FLOATS_PER_CACHE_LINE
_TERM_FREQUENCY_WEIGHTS = (1 + np.log(np.arange(256).clip(1))).astype(np.float32)  # larger counts are clipped


class EncodedTexts(NamedTuple):
    """Text i has the words ids[offsets[i] : offsets[i + 1]]. The other arrays are indexed by id."""

    ids: np.ndarray
    offsets: np.ndarray
    word_rows: np.ndarray  # -1 for a word that has no row
    subword_indptr: np.ndarray  # empty without subwords
    subword_rows: np.ndarray


class ScoringModel(NamedTuple):
    """The arguments of `compute_probabilities` that are the same for every text. See `LinearWeights`."""

    table: np.ndarray
    max_order: int
    feature_weights: np.ndarray
    matrix: np.ndarray  # flattened to one row, and followed by PADDING zeros
    rank: int  # the number of rows in `output`
    output: np.ndarray  # flattened likewise
    bias: np.ndarray
    prior: np.ndarray
    is_multilabel: bool
    scratch_size: int  # for the logits and the hidden vector, each with PADDING


def build_key_table(keys: np.ndarray, first_row: int) -> np.ndarray:
    """Return a hash table in which keys[i] has the row first_row + i. A slot is (key, row), or (-1, -1)."""
    table = np.full((2 << len(keys).bit_length(), 2), -1, np.int64)
    _insert_keys(table, keys, first_row)
    return table


@inline_jit
def _hash_key(key: int, size: int) -> Any:
    """Return the first slot to probe in a table whose `size` is a power of two."""
    return mix_bits(uint64(key)) & uint64(size - 1)


@inline_jit
def _find_slot(table: np.ndarray, key: int) -> Any:
    slot = _hash_key(key, len(table))
    while (table[slot, 0] != key) & (table[slot, 0] != -1):
        slot = (slot + uint64(1)) & uint64(len(table) - 1)
    return slot


@jit_kernel
def _insert_keys(table: np.ndarray, keys: np.ndarray, first_row: int) -> None:
    for i in range(len(keys)):
        simd.prefetch_read(table, uint64(2) * _hash_key(keys[min(i + 16, len(keys) - 1)], len(table)))
        slot = _find_slot(table, keys[i])
        table[slot, 0] = keys[i]
        table[slot, 1] = first_row + i


@jit_kernel
def look_up_keys(table: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
    """Write each key's row to `rows`, or -1 if it has none."""
    for i in range(len(keys)):
        simd.prefetch_read(table, uint64(2) * _hash_key(keys[min(i + 16, len(keys) - 1)], len(table)))
        rows[i] = table[_find_slot(table, keys[i]), 1]


@jit_kernel
def hash_tokens(data: np.ndarray, spans: np.ndarray, keys: np.ndarray) -> None:
    """Write a 63-bit hash of each span of bytes. data[i] holds the eight bytes from offset i on."""
    for i in range(len(spans)):
        offset = spans[i, 0]
        stop = spans[i, 1]
        bits = mix_bits(uint64(stop - offset))
        while stop - offset > 8:
            bits = mix_bits(bits ^ data[uint64(offset)])
            offset += 8
        keys[i] = mix_bits(bits ^ data[uint64(offset)] << uint64(8 * (offset + 8 - stop))) >> uint64(1)


@inline_jit
def _list_features(
    texts: EncodedTexts, text: int, table: np.ndarray, max_order: int, rows: np.ndarray
) -> int:
    """Write the row of each occurrence of a feature in `text`, or -1 if it has none. Return their number."""
    simd.disable_loop_unrolling()
    ids = texts.ids[texts.offsets[text] : texts.offsets[text + 1]]
    for i in range(len(ids)):
        rows[i] = texts.word_rows[uint64(ids[i])]
    prefix_start = 0
    size = len(ids)
    for last in range(1, min(max_order, len(ids))):
        prefixes = rows[prefix_start:]
        words = rows[last:]
        ngrams = rows[size:]
        for i in range(len(ids) - last):
            simd.prefetch_read(
                table, uint64(2) * _hash_key(np.int64(prefixes[i]) << 32 | words[i], len(table))
            )
        for i in range(len(ids) - last):  # a row of -1 gives a negative key, which the table lacks
            ngrams[i] = table[_find_slot(table, np.int64(prefixes[i]) << 32 | words[i]), 1]
        prefix_start = size
        size += len(ids) - last
    for i in range(len(ids) if len(texts.subword_indptr) else 0):
        for k in range(texts.subword_indptr[ids[i]], texts.subword_indptr[ids[i] + 1]):
            rows[size] = texts.subword_rows[k]
            size += 1
    return size


@inline_jit
def _count_features(
    texts: EncodedTexts, text: int, table: np.ndarray, max_order: int, scratch: np.ndarray,
    rows: np.ndarray, weights: np.ndarray,
) -> int:  # fmt: skip
    """Write the distinct features of `text` to `rows` and 1 + log(count) to `weights`. Return their number.

    For a text with n occurrences of features, `scratch` needs 10 * n + 1 elements.
    """
    simd.disable_loop_unrolling()
    size = _list_features(texts, text, table, max_order, scratch)
    slot_count = 1
    while slot_count < 4 * size:
        slot_count *= 2
    counts = scratch[size:]
    positions = scratch[2 * size : 2 * size + slot_count]  # a hash table of indices into `rows`
    for i in range(slot_count):
        positions[i] = -1
    distinct_count = 0
    for i in range(size):
        row = scratch[i]
        if row >= 0:
            slot = (uint64(row) * _GOLDEN_RATIO >> uint64(32)) & uint64(slot_count - 1)
            while positions[slot] >= 0 and rows[uint64(positions[slot])] != row:
                slot = (slot + uint64(1)) & uint64(slot_count - 1)
            if positions[slot] >= 0:
                counts[uint64(positions[slot])] += 1
            else:
                positions[slot] = distinct_count
                rows[uint64(distinct_count)] = row
                counts[uint64(distinct_count)] = 1
                distinct_count += 1
    for i in range(distinct_count):
        weights[i] = _TERM_FREQUENCY_WEIGHTS[uint64(min(counts[i], len(_TERM_FREQUENCY_WEIGHTS) - 1))]
    return distinct_count


@inline_jit
def _apply_feature_weights(feature_weights: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """Multiply one text's `weights` by those of its features, and scale them to an L2 norm of 1."""
    simd.disable_loop_unrolling()
    squared_norm = float32(1e-30)
    for i in range(len(rows)):
        weights[i] *= feature_weights[uint64(rows[i])]
        squared_norm += weights[i] * weights[i]
    scale = float32(1) / math.sqrt(squared_norm)
    for i in range(len(rows)):
        weights[i] *= scale


@jit_kernel
def count_features(
    texts: EncodedTexts, table: np.ndarray, max_order: int, scratch: np.ndarray, start: int,
    extents: np.ndarray, rows: np.ndarray, weights: np.ndarray,
) -> None:  # fmt: skip
    """Write each text's features to `rows` and `weights` from `start` on, and their range to `extents`."""
    for text in range(len(extents)):
        extents[text, 0] = start
        start += _count_features(texts, text, table, max_order, scratch, rows[start:], weights[start:])
        extents[text, 1] = start


@jit_kernel
def accumulate_label_statistics(
    extents: np.ndarray, rows: np.ndarray, group_texts: np.ndarray, group_indptr: np.ndarray,
    scratch: np.ndarray, totals: np.ndarray,
) -> None:  # fmt: skip
    """Group g has the texts group_texts[group_indptr[g] : group_indptr[g + 1]], a fraction p of all.

    For a feature that n > 0 of them have, add n to totals[row, 0], and (n + p) * log((n + p) / p) to
    totals[row, 1]. `scratch` is two rows of zeros, with a column for each feature and one more.
    """
    counts = scratch[0]
    seen_rows = scratch[1]
    for group in range(len(group_indptr) - 1):
        seen_count = 0
        for i in range(group_indptr[group], group_indptr[group + 1]):
            simd.prefetch_read(extents, 2 * group_texts[min(i + 8, len(group_texts) - 1)])
            later = group_texts[min(i + 4, len(group_texts) - 1)]
            for k in range(extents[later, 0], extents[later, 1], FLOATS_PER_CACHE_LINE):
                simd.prefetch_read(rows, k)
            for k in range(extents[group_texts[i], 0], extents[group_texts[i], 1]):
                row = seen_rows[uint64(seen_count)] = rows[uint64(k)]
                seen_count += counts[uint64(row)] == 0
                counts[uint64(row)] += 1
        prior = (group_indptr[group + 1] - group_indptr[group]) / len(group_texts)
        for i in range(seen_count):
            row = seen_rows[i]
            totals[row, 0] += counts[row]
            totals[row, 1] += (counts[row] + prior) * math.log(counts[row] / prior + 1)
            counts[row] = 0


@jit_kernel
def apply_feature_weights(
    feature_weights: np.ndarray, extents: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> None:
    for text in range(len(extents)):
        start, stop = extents[text]
        _apply_feature_weights(feature_weights, rows[start:stop], weights[start:stop])


@inline_jit
def _sum_rows(matrix: np.ndarray, width: int, rows: Any, weights: np.ndarray, sums: np.ndarray) -> None:
    """Write the weighted sum of `rows` to sums[0, :width]. `matrix` is flat; both have PADDING to spare."""
    simd.disable_loop_unrolling()
    for c in range(0, width, _REGISTERS * simd.LANES):
        columns = simd.get_register_columns(c, _REGISTERS)
        total = simd.zero_block(columns, 0, matrix)
        for i, row in enumerate(rows):
            total = total + simd.load_block(matrix, 0, simd.offset_columns(columns, row * width)) * weights[i]
        simd.store_block(sums, 0, columns, total)


@jit_kernel
def compute_probabilities(
    model: tuple[Any, ...], ids: np.ndarray, offsets: np.ndarray, word_rows: np.ndarray,
    subword_indptr: np.ndarray, subword_rows: np.ndarray, scratch: np.ndarray, probabilities: np.ndarray,
) -> None:  # fmt: skip
    """Fill `probabilities`. `model` has the fields of a `ScoringModel`, as a faster plain tuple.

    With n occurrences of features in the longest text, `scratch` needs 12 * (n + 1) + `scratch_size` int32s.
    """
    table, max_order, feature_weights, matrix, rank, output, bias, prior, is_multilabel, scratch_size = model
    texts = EncodedTexts(ids, offsets, word_rows, subword_indptr, subword_rows)
    capacity = (len(scratch) - scratch_size) // 12
    rows = scratch[:capacity]
    weights = scratch[capacity : 2 * capacity].view(np.float32)
    logits = scratch[12 * capacity :].view(np.float32)[None, :]
    hidden = scratch[12 * capacity + len(bias) + PADDING :].view(np.float32)[None, :]
    width = rank or len(bias)
    for text in range(len(probabilities)):
        size = _count_features(texts, text, table, max_order, scratch[2 * capacity :], rows, weights)
        for i in range(size):
            simd.prefetch_read(feature_weights, rows[i])
            for c in range(0, width + FLOATS_PER_CACHE_LINE, FLOATS_PER_CACHE_LINE):
                simd.prefetch_read(matrix, rows[i] * width + c)
        _apply_feature_weights(feature_weights, rows[:size], weights)
        _sum_rows(matrix, width, rows[:size], weights, hidden if rank else logits)
        if rank:
            _sum_rows(output, len(bias), range(rank), hidden[0], logits)
        for c in range(len(bias)):
            logits[0, c] += bias[c]
        if not size:
            for c in range(len(bias)):
                probabilities[text, c] = prior[c]
        elif is_multilabel:
            apply_sigmoid(logits, probabilities[text])
        else:
            apply_softmax(logits, probabilities[text])
