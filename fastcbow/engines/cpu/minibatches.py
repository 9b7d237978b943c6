"""Builds a job's minibatches. Their row indices are listed in advance, so the training loop is arithmetic.

The job's center words are split into `batch_size` streams, and each minibatch takes the next word of every
stream. So a stream's window stays in the cache, while the examples that share negative samples are far apart
in the corpus: sharing them between adjacent examples lowers the vectors' quality.

A context slot holds one row index per example. An unused entry (past a sentence end) has coefficient 0. Both
row indices and coefficients are copied here as raw 32-bit values.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64  # an unsigned index avoids Numba's check for negative indices

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.lanes import LANES
from fastcbow.corpus import SENTENCE_END
from fastcbow.engines import sampling

MIN_BATCH_SIZE = 4


class Window(NamedTuple):
    sides: tuple[int, int]  # no wider than the longest sentence
    max_shrunk_window: int  # 0 disables dynamic window sizes
    left_slots: int  # the positions before the center; -1 where positions are ignored
    is_paired: bool  # whether a minibatch's depth is padded to an even number
    pooling_weights: np.ndarray  # [context size]: the pooling weight of one word


class SubsampledTokens(NamedTuple):
    words: np.ndarray  # the rows of the tokens that subsampling kept, and the sentence ends
    row_learning_rates: np.ndarray  # parallel to `words`
    centers: np.ndarray  # per word with a context: its offset, and the word counts to its left and right


class Contexts(NamedTuple):
    """The input rows. Minibatch i has the slots indptr[i] to indptr[i + 1], stored example by example."""

    indptr: np.ndarray
    rows: np.ndarray
    weights: np.ndarray  # pooling weights
    row_learning_rates: np.ndarray
    first_slots: np.ndarray  # [batch]: the position of its first slot in a concatenation
    newest_rows: np.ndarray  # [batch, example]: the row that has just entered the window


class Targets(NamedTuple):
    rows: np.ndarray  # [batch, example]
    mask: np.ndarray  # [batch, example]: 1, or 0 for padding
    lr_scales: np.ndarray  # [batch, example]: the row's learning rate factor


@jit_kernel
def subsample_job(
    tokens: sampling.TrainingTokens,
    key: int,
    starts: Any,
    span_length: int,
    sides: Any,
    subsampled: SubsampledTokens,
) -> Any:
    """Subsample the spans at `starts`. Return the center count and the used length of `subsampled.words`."""
    center_count = 0
    offset = sides[0] + 1
    for n, start in enumerate(starts):
        stop = min(start + span_length, len(tokens.ids))
        for i in range(0, span_length, FLOATS_PER_CACHE_LINE):
            simd.prefetch_read(tokens.ids, starts[min(n + 1, len(starts) - 1)] + i)
        for i in range(start, stop):
            simd.prefetch_read(tokens.rows, tokens.ids[uint64(i)] - SENTENCE_END)
        end = sampling.subsample_span(tokens, key, start, stop, sides, subsampled.words, offset)
        center_count = _append_centers(subsampled, offset, end, sides, center_count)
        offset = end + sides[0] + sides[1] + 2
    return center_count, offset - sides[0] - 1


@inline_jit
def _append_centers(
    subsampled: SubsampledTokens, offset: int, end: int, sides: Any, center_count: int
) -> int:
    """Append the centers in words[offset:end]. It is branchless, since sentence ends are unpredictable."""
    words = subsampled.words
    right_counts = subsampled.row_learning_rates  # used as scratch: the learning rates are written later
    centers = simd.view_flat(subsampled.centers)[0]
    first = offset
    last = end
    index = 3 * center_count
    while words[first - 1] != SENTENCE_END:
        first -= 1
    while offset < end and words[last] != SENTENCE_END:
        last += 1
    for i in range(end - 1, offset - 1, -1):
        last = i if words[uint64(i)] == SENTENCE_END else last
        right_counts[uint64(i)] = last - 1 - i
    left_mask = -(sides[0] > 0)
    right_mask = -(sides[1] > 0)
    left_count = offset - first - 1
    for i in range(offset, end):
        right_count = right_counts[uint64(i)]
        left_count = (left_count + 1) | (right_count >> 31)  # -1 at a sentence end
        centers[uint64(index)] = i
        centers[uint64(index + 1)] = left_count
        centers[uint64(index + 2)] = right_count
        index += 3 * (((left_count & left_mask) | (right_count & right_mask)) > 0)
    return index // 3


@jit_kernel
def gather_clamped(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    simd.assume_noalias()
    for i in range(len(rows)):
        simd.prefetch_read(values, rows[i])
    for i in range(len(rows)):
        out[i] = sampling.look_up_clamped(values, rows[i])  # gaps between spans hold invalid rows


@jit_kernel
def convert_to_coefficients(floats: np.ndarray, size: int, factor: np.float32, out: np.ndarray) -> None:
    """Write the first `size` of `floats`, times `factor`, to `out` in its dtype's coefficient format."""
    for i in range(0, size, simd.LANES):
        simd.store_block(simd.view_flat(out), 0, i, simd.load_block(simd.view_flat(floats), 0, i) * factor)


@jit_kernel
def build_cbow_batches(
    subsampled: SubsampledTokens,
    center_count: int,
    key: int,
    window: Window,
    contexts: Contexts,
    targets: Targets,
) -> int:
    """Fill `contexts` and `targets` with one example per center, and return the minibatch count."""
    simd.disable_loop_unrolling()
    centers = subsampled.centers
    batch_size = targets.rows.shape[1]
    words = simd.view_bits(subsampled.words)
    row_learning_rates = simd.view_bits(subsampled.row_learning_rates)
    slot_offset = 0
    batch_count = (center_count + batch_size - 1) // batch_size
    for padding in range(center_count, batch_count * batch_size):  # pad with examples that have no context
        centers[padding, 0] = centers[center_count - 1, 0]
        centers[padding, 1] = 0
        centers[padding, 2] = 0
    for batch in range(batch_count):
        left, right = sampling.sample_window(window.sides, window.max_shrunk_window, key, batch)
        depth = 0
        b = 0
        if window.left_slots >= 0:
            depth = left + right + ((left + right) & window.is_paired)
            contexts.first_slots[batch] = window.left_slots - left
        while window.left_slots < 0 and b < batch_size and depth < left + right:
            i = uint64(b * batch_count + batch)
            b += 1
            size = min(centers[i, 1], left) + min(centers[i, 2], right)
            depth = max(depth, size + (size & 1))  # pooled slots are processed in pairs

        # A store may overrun into the next example's first slots, so those are written last.
        for j in range((depth - 1) // LANES * LANES, -1, -LANES):
            for b in range(batch_size):
                i = uint64(b * batch_count + batch)
                index = slot_offset * batch_size + b * depth + j
                offset = centers[i, 0]
                left_count = min(centers[i, 1], left)
                right_count = min(centers[i, 2], right)
                # The hardware prefetcher tracks only a few streams.
                simd.prefetch_read(centers, uint64(3) * (i + uint64(FLOATS_PER_CACHE_LINE)))
                simd.prefetch_read(words, offset + FLOATS_PER_CACHE_LINE + LANES)
                simd.prefetch_read(row_learning_rates, offset + FLOATS_PER_CACHE_LINE + LANES)
                center = words[0, uint64(offset)]
                weight = window.pooling_weights[uint64(left_count + right_count)]
                left_slot_count = (left_count if window.left_slots < 0 else left) - j
                source = offset - left_slot_count
                low = left_slot_count - left_count
                high = left_slot_count + right_count
                _store_masked(
                    contexts.rows,
                    index,
                    low,
                    high,
                    _load_skipping_center(words, source, left_slot_count),
                    center,
                )
                _store_masked(
                    contexts.row_learning_rates,
                    index,
                    low,
                    high,
                    _load_skipping_center(row_learning_rates, source, left_slot_count),
                    np.uint32(0),
                )
                weights = simd.blend_lanes(0, simd.zero_block(0, 0, words), weight)
                _store_masked(contexts.weights, index, low, high, weights, np.uint32(0))
                targets.rows[uint64(batch), uint64(b)] = center
        slot_offset = contexts.indptr[batch + 1] = slot_offset + depth
    for index in range(0, batch_count * batch_size, LANES):
        source_index = min(index + window.sides[1] * batch_size, (batch_count - 1) * batch_size)
        simd.store_block(
            simd.view_bits(contexts.newest_rows),
            0,
            index,
            simd.load_block(simd.view_bits(targets.rows), 0, source_index),
        )
        simd.store_block(simd.view_flat(targets.mask), 0, index, 1)
    for padding in range(center_count, batch_count * batch_size):
        targets.mask[padding % batch_count, padding // batch_count] = 0
    return batch_count


@inline_jit
def _load_skipping_center(values: np.ndarray, start: int, left_count: int) -> Any:
    """Load a register of `values` from `start`, skipping the element after the first `left_count`."""
    return simd.blend_lanes(
        left_count, simd.load_block(values, 0, start), simd.load_block(values, 0, start + 1)
    )


@inline_jit
def _store_masked(table: np.ndarray, index: int, low: int, high: int, register: Any, fill_value: Any) -> None:
    """Store lanes `low` to `high` of `register`, and `fill_value` in the other lanes."""
    simd.store_block(
        simd.view_bits(table),
        0,
        index,
        simd.blend_lanes(low, fill_value, simd.blend_lanes(high, register, fill_value)),
    )


@jit_kernel
def build_skipgram_batches(
    subsampled: SubsampledTokens,
    center_count: int,
    key: int,
    window: Window,
    contexts: Contexts,
    targets: Targets,
) -> int:
    """Like `build_cbow_batches`, with one example per (context word, center) pair, so one slot per batch."""
    simd.disable_loop_unrolling()
    words, row_learning_rates, centers = subsampled
    batch_size = targets.rows.shape[1]
    pair_count = 0
    for i in range(center_count):
        left, right = sampling.sample_window(window.sides, window.max_shrunk_window, key, i)
        centers[i, 1] = min(centers[i, 1], left)
        centers[i, 2] = min(centers[i, 2], right)
        pair_count += centers[i, 1] + centers[i, 2]
    batch_count = (pair_count + batch_size - 1) // batch_size
    for padding in range(pair_count, batch_count * batch_size):
        batch, b = padding % batch_count, padding // batch_count
        contexts.rows[batch, b] = targets.rows[batch, b] = 0
        contexts.weights[batch, b] = contexts.row_learning_rates[batch, b] = targets.mask[batch, b] = 0
    batch = b = 0
    for i in range(center_count):
        offset = centers[i, 0]
        for j in range(-centers[i, 1], centers[i, 2]):
            index = (uint64(batch), uint64(b))
            word = words[uint64(offset + j + (j >= 0))]
            contexts.rows[index] = word
            targets.rows[index] = words[uint64(offset)]
            contexts.row_learning_rates[index] = row_learning_rates[uint64(offset + j + (j >= 0))]
            contexts.weights[index] = window.pooling_weights[1]
            contexts.newest_rows[index] = word
            targets.mask[index] = 1
            batch, b = (batch + 1, b) if batch + 1 < batch_count else (0, b + 1)
    return batch_count


@jit_kernel
def set_target_lr_scales(output_lr_scales: np.ndarray, targets: Targets, batch_count: int) -> None:
    simd.assume_noalias()
    rows = simd.view_flat(targets.rows)[0]
    mask = simd.view_flat(targets.mask)[0]
    lr_scales = simd.view_flat(targets.lr_scales)[0]
    for i in range(batch_count * targets.rows.shape[1]):
        lr_scales[i] = mask[i] * sampling.look_up_clamped(output_lr_scales, rows[i])
