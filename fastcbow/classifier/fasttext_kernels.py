"""The forward pass of a fastText classifier (Joulin et al., 2017), from UTF-8 text to probabilities.

The hidden vector is the mean of the rows of a line's words, character n-grams and word n-grams. A vocabulary
word's character n-grams are added to its row in advance. The other n-grams' rows are scattered over a large
matrix, so each is prefetched, and they are added in groups. Within a call, the sums of out-of-vocabulary
words are cached, since a pruned model lacks many frequent words.
"""

from typing import NamedTuple

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow._support.lanes import LANES
from fastcbow.classifier.logits import apply_softmax, exponentiate_logits
from fastcbow.config import MAX_NGRAM
from fastcbow.formats.fasttext_classifier import LABEL_PREFIX, LOSS_NAMES
from fastcbow.language.ngram_kernel import (
    FNV_OFFSET_BASIS,
    hash_ngrams_at,
    is_end_of_sentence,
    starts_with,
    update_hash,
)

LINE_END = " </s>\n"  # must follow each text

_LOGIT_REGISTERS = 4
LOGIT_BLOCK = _LOGIT_REGISTERS * LANES  # logits are computed in blocks of this many
_QUEUE_SIZE = 64  # buckets whose rows are fetched together
SCRATCH_SIZE = 2 * _QUEUE_SIZE + MAX_NGRAM  # two queues; `predict_lines` needs 2 * word_ngrams more

_SOFTMAX = LOSS_NAMES.index("softmax")
_HIERARCHICAL = LOSS_NAMES.index("hs")
_NEWLINE = ord("\n")
_IS_SEPARATOR = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_LABEL_PREFIX = np.frombuffer(LABEL_PREFIX.encode(), np.int8)
_WORD_NGRAM_MULTIPLIER = 116049371
_MAX_LOGIT = np.float32(8)
_SIGMOID_STEPS = np.float32(32)  # fastText rounds a logit down to a multiple of 1/32
_SIGMOID_TABLE = (1 / (1 + np.exp(_MAX_LOGIT - np.arange(513) / _SIGMOID_STEPS))).astype(np.float32)


class Network(NamedTuple):
    entry_table: np.ndarray  # from the hash of a word or label to its index; the labels follow the words
    entry_bytes: np.ndarray
    entry_offsets: np.ndarray
    word_sums: np.ndarray  # each word's row plus the rows of its character n-grams
    word_row_counts: np.ndarray
    bucket_index: np.ndarray  # from `create_bucket_index`; empty unless the model is pruned
    ngram_matrix: np.ndarray  # in ascending order of bucket
    output_columns: np.ndarray  # the transposed output matrix, padded to a multiple of LOGIT_BLOCK
    tree: np.ndarray  # the two children of each inner node; a child below the label count is a label
    loss: int
    min_n: int
    max_n: int
    word_ngrams: int
    buckets: int


def create_bucket_index(buckets: np.ndarray) -> np.ndarray:
    """Index sorted `buckets`. Row i has a bit for each of 32 buckets from 32 i, and the first one's rank."""
    row_count = buckets.max(initial=0) // 32 + 2  # the last row stands for all later ones
    index = np.zeros((row_count, 2), np.uint32)
    rows, ranks = np.unique(buckets // 32, return_index=True)
    np.bitwise_or.at(index[:, 0], buckets // 32, np.uint32(1) << (buckets % 32).astype(np.uint32))
    index[rows, 1] = ranks
    return index


def create_entry_table(entry_bytes: np.ndarray, entry_offsets: np.ndarray) -> np.ndarray:
    """Return (hash, index + 1) slots, with linear probing and a load factor under 1/4 for fast misses."""
    slots = np.zeros((4 << len(entry_offsets).bit_length(), 2), np.uint32)
    _insert_entries(slots, entry_bytes, entry_offsets)
    return slots


@inline_jit
def _get_first_slot(slots: np.ndarray, key: np.uint32) -> np.uint64:
    return (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & np.uint64(len(slots) - 1)


@inline_jit
def _get_next_slot(slots: np.ndarray, slot: np.uint64) -> np.uint64:
    return (slot + np.uint64(1)) & np.uint64(len(slots) - 1)


@jit_kernel
def _insert_entries(slots: np.ndarray, entry_bytes: np.ndarray, entry_offsets: np.ndarray) -> None:
    for entry in range(len(entry_offsets) - 1):
        state = FNV_OFFSET_BASIS
        for index in range(entry_offsets[entry], entry_offsets[entry + 1]):
            state = update_hash(state, entry_bytes[index])
        slot = _get_first_slot(slots, state)
        while slots[slot, 1]:
            slot = _get_next_slot(slots, slot)
        slots[slot, 0] = state
        slots[slot, 1] = entry + 1


@inline_jit
def _find_entry(network: Network, token: np.ndarray, token_hash: np.uint32) -> int:
    slots = network.entry_table
    slot = _get_first_slot(slots, token_hash)
    while slots[slot, 1]:
        if slots[slot, 0] == token_hash:
            entry = slots[slot, 1] - np.int64(1)
            stored = network.entry_bytes[network.entry_offsets[entry] : network.entry_offsets[entry + 1]]
            if len(stored) == len(token) and starts_with(token, stored):
                return entry
        slot = _get_next_slot(slots, slot)
    return -1


@inline_jit
def _clear_row(total: np.ndarray) -> None:
    for column in range(0, total.shape[1], LANES):
        simd.store_block(total, 0, column, simd.zero_block(0, 0, total))


@inline_jit
def _add_row(total: np.ndarray, matrix: np.ndarray, row: int | np.integer) -> None:
    """Add to `total[0]`, whose padding to whole registers receives the start of the next rows."""
    start = row * matrix.shape[1]
    if start + total.shape[1] <= matrix.size:
        for column in range(0, total.shape[1], LANES):
            values = simd.load_block(simd.view_flat(matrix), 0, start + column)
            simd.store_block(total, 0, column, simd.load_block(total, 0, column) + values)
    else:
        for column in range(matrix.shape[1]):
            total[0, column] += matrix[row, column]


@inline_jit
def _add_buckets(network: Network, buckets: np.ndarray, total: np.ndarray) -> int:
    """Add the rows of those `buckets` that were not pruned, and return their count. Overwrites `buckets`."""
    count = len(buckets)
    if len(network.bucket_index):
        count = 0
        for bucket in buckets:  # without a branch, which would be unpredictable
            row = np.uint64(min(bucket >> 5, len(network.bucket_index) - 1))
            bits = np.int64(network.bucket_index[row, 0])
            rank = network.bucket_index[row, 1] + simd.popcount(bits & ((1 << (bucket & 31)) - 1))
            buckets[np.uint64(count)] = rank
            count += bits >> (bucket & 31) & 1
    for row in buckets[:count]:
        for column in range(0, total.shape[1] + 1, FLOATS_PER_CACHE_LINE):
            simd.prefetch_read(network.ngram_matrix, row * network.ngram_matrix.shape[1] + column)
    for row in buckets[:count]:
        _add_row(total, network.ngram_matrix, row)
    return count


@inline_jit
def _add_subwords(network: Network, word: np.ndarray, queue: np.ndarray, total: np.ndarray) -> int:
    """Add the rows of a word's character n-grams, and return their count."""
    row_count = 0
    if not is_end_of_sentence(word):
        size = 0
        for start in range(-1, len(word)):
            size += hash_ngrams_at(word, start, network.min_n, network.max_n, queue[size:])
            if size >= _QUEUE_SIZE or start == len(word) - 1:
                for index in range(size):
                    queue[index] = np.uint32(queue[index]) % np.uint32(network.buckets)
                row_count += _add_buckets(network, queue[:size], total)
                size = 0
    return row_count


@jit_kernel
def add_subwords_to_words(network: Network, scratch: np.ndarray, total: np.ndarray) -> None:
    simd.disable_loop_unrolling()
    for word in range(len(network.word_sums)):
        _clear_row(total)
        spelling = network.entry_bytes[network.entry_offsets[word] : network.entry_offsets[word + 1]]
        count = _add_subwords(network, spelling, scratch, total)
        for column in range(network.word_sums.shape[1]):
            network.word_sums[word, column] += total[0, column]
        network.word_row_counts[word] += count


@inline_jit
def _average_line(
    network: Network,
    text: np.ndarray,
    offset: int,
    scratch: np.ndarray,
    cache: np.ndarray,
    hidden: np.ndarray,
) -> int:
    """Set `hidden[0]` from the line at `offset`, and return the offset of the next line."""
    _clear_row(hidden)
    prefix_hashes = scratch[-network.word_ngrams :]  # element i is the hash of the last i + 1 words
    word_count = 0
    row_count = 0
    queue = scratch[SCRATCH_SIZE - _QUEUE_SIZE :]  # of word n-grams
    queue_size = 0
    is_last = False
    while not is_last:
        while _IS_SEPARATOR[np.uint8(text[np.uint64(offset)])]:
            offset += 1
        start = offset
        token_hash = FNV_OFFSET_BASIS
        while not _IS_SEPARATOR[np.uint8(text[np.uint64(offset)])]:
            token_hash = update_hash(token_hash, text[np.uint64(offset)])
            offset += 1
        token = text[start:offset]
        entry = _find_entry(network, token, token_hash)
        is_label = entry >= len(network.word_sums) or (entry < 0 and starts_with(token, _LABEL_PREFIX))
        if not is_label:
            if entry >= 0:
                _add_row(hidden, network.word_sums, entry)
                row_count += network.word_row_counts[entry]
            elif network.max_n:
                slot = np.int64(token_hash) * len(cache) >> 32
                cached = text[cache[slot, 0] : cache[slot, 1]]
                if len(cached) != len(token) or not starts_with(token, cached):
                    total = hidden[slot + 1 : slot + 2]
                    _clear_row(total)
                    cache[slot, 0] = start
                    cache[slot, 1] = offset
                    cache[slot, 2] = _add_subwords(network, token, scratch, total)
                _add_row(hidden, hidden, slot + 1)
                row_count += cache[slot, 2]
            signed_hash = np.int64(np.int32(token_hash))
            for index in range(min(word_count, network.word_ngrams - 1), 0, -1):
                prefix_hashes[index] = prefix_hashes[index - 1] * _WORD_NGRAM_MULTIPLIER + signed_hash
                queue[queue_size] = np.uint64(prefix_hashes[index]) % np.uint64(network.buckets)
                queue_size += 1
            prefix_hashes[0] = signed_hash
            word_count += 1
        is_last = is_end_of_sentence(token)
        if is_last or queue_size >= _QUEUE_SIZE:
            row_count += _add_buckets(network, queue[:queue_size], hidden)
            queue_size = 0
    scale = np.float32(1 / max(row_count, 1))
    for column in range(0, hidden.shape[1], LANES):
        simd.store_block(hidden, 0, column, simd.load_block(hidden, 0, column) * scale)
    while text[offset] != _NEWLINE:
        offset += 1
    return offset + 1


@inline_jit
def _compute_logits(output_columns: np.ndarray, hidden: np.ndarray, logits: np.ndarray) -> None:
    for first in range(0, output_columns.shape[1], LOGIT_BLOCK):
        columns = simd.get_register_columns(first, _LOGIT_REGISTERS)
        sums = simd.zero_block(0, columns, logits)
        for row in range(len(output_columns)):
            sums = sums + simd.load_block(output_columns, row, columns) * hidden[0, row]
        simd.store_block(logits, 0, columns, sums)


@inline_jit
def _apply_sigmoid_table(logits: np.ndarray, probabilities: np.ndarray) -> None:
    for label in range(len(probabilities)):
        logit = logits[0, label]
        if abs(logit) <= _MAX_LOGIT:
            probabilities[label] = _SIGMOID_TABLE[np.uint32((logit + _MAX_LOGIT) * _SIGMOID_STEPS)]
        else:
            probabilities[label] = logit > 0


@inline_jit
def _descend_tree(tree: np.ndarray, logits: np.ndarray, probabilities: np.ndarray) -> None:
    """Multiply the branch probabilities from the root, which is the last node, down to each label."""
    label_count = len(probabilities)
    exponentiate_logits(logits, label_count, 0)
    for first in range(0, label_count, LANES):  # each node's probability of its left child
        simd.store_block(logits, 0, first, 1 / (1 + simd.load_block(logits, 0, first)))
    nodes = simd.view_flat(logits)[0, logits.shape[1] :]
    nodes[2 * label_count - 2] = 1
    for index in range(label_count - 2, -1, -1):
        inner = np.uint64(index)
        parent = nodes[np.uint64(label_count + index)]
        nodes[np.uint32(tree[inner, 0])] = parent * logits[0, inner]
        nodes[np.uint32(tree[inner, 1])] = parent * (np.float32(1) - logits[0, inner])
    for label in range(label_count):
        probabilities[label] = nodes[label]


@jit_kernel
def predict_lines(
    fields: tuple,
    text: np.ndarray,
    scratch: np.ndarray,
    cache: np.ndarray,
    hidden: np.ndarray,
    logits: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Fill a row of `probabilities` for each line.

    `fields` is a `Network` as a plain tuple, which Numba dispatches faster. `cache` starts as zeros, and
    has a word's start and stop in `text` and its row count. `hidden` is padded to whole registers; its rows
    after the first are the cached words' sums. `logits` has three rows as wide as `output_columns`, of which
    the last two are for the tree's nodes.
    """
    simd.disable_loop_unrolling()
    network = Network(*fields)
    offset = 0
    for line in range(len(probabilities)):
        offset = _average_line(network, text, offset, scratch, cache, hidden)
        _compute_logits(network.output_columns, hidden, logits)
        if network.loss == _SOFTMAX:
            apply_softmax(logits, probabilities[line])
        elif network.loss == _HIERARCHICAL:
            _descend_tree(network.tree, logits, probabilities[line])
        else:
            _apply_sigmoid_table(logits, probabilities[line])
