"""Phrase (collocation) detection and joining, on token ids (Mikolov et al., 2013).

A bigram's score is its normalized pointwise mutual information (NPMI; Bouma, 2009), from -1 to 1:

    log(p(a, b) / (p(a) p(b))) / -log p(a, b),  where each p is a count divided by the number of tokens

A table of all bigrams could outgrow the corpus. So each pass over the ids collects the successors of a range
of words, and then each word's successors are counted separately.

As in gensim, connector words may stand between a and b. Then p(a, b) is the frequency of that exact sequence.
Those sequences are counted in a hash table, over the same ranges of first words.
"""

import math
from collections.abc import Iterator, Set
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import uint64

from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow.corpus.encoding import SENTENCE_END, EncodedCorpus
from fastcbow.corpus.hashtable import HashTable, PackedTokens, pad_bytes
from fastcbow.language.phrases import PhraseTable

_MIN_SUCCESSOR_CAPACITY = 2**24
_MAX_PASSES = 16
_CHUNK_SIZE = 2**20  # token ids
_CONNECTOR_RANK = -1


def find_phrases(
    encoded: EncodedCorpus, words: list[str], counts: np.ndarray, min_count: int, threshold: float,
    connector_words: Set[str],
) -> PhraseTable:  # fmt: skip
    """Return the phrases that occur at least `min_count` times and score above `threshold`, best first."""
    frequent_count = int(np.count_nonzero(counts >= min_count))
    # Indexed by id - SENTENCE_END. Rare words and SENTENCE_END have the rank `frequent_count`.
    ranks = np.append(frequent_count, np.minimum(encoded.ranks, frequent_count)).astype(np.int32)
    if connector_words:
        is_connector = np.fromiter(map(connector_words.__contains__, words), bool, len(words))
        ranks[1:][is_connector[encoded.ranks]] = _CONNECTOR_RANK
    starts = np.append(0, np.cumsum(counts[:frequent_count]))
    token_count = int(counts.sum())
    capacity = max(_MIN_SUCCESSOR_CAPACITY, starts[-1] // _MAX_PASSES)
    boundaries = np.unique([*starts.searchsorted(np.arange(0, starts[-1], capacity)), frequent_count])
    results: list[tuple[list[int], float]] = []

    for first_rank, stop_rank in pairwise(boundaries.tolist()):
        indptr = starts[first_rank : stop_rank + 1] - starts[first_rank]
        successors, ends = _list_successors(encoded.ids, ranks, frequent_count, first_rank, indptr)
        out = np.empty((indptr[-1] // min_count, 3))
        scratch = np.zeros(frequent_count, np.int64)
        size = _score_bigrams(
            successors, indptr, ends, counts, first_rank, token_count, min_count, threshold, scratch, out
        )
        results += zip(out[:size, :2].astype(int).tolist(), out[:size, 2].tolist(), strict=True)
        del successors, out
        if connector_words:
            ids, spans, joint_counts = _count_sequences(
                encoded.ids, ranks, frequent_count, first_rank, stop_rank, min_count
            )
            scores = np.empty(len(spans))
            _score_sequences(joint_counts, counts[encoded.ranks[ids[spans - [0, 4]]]], token_count, scores)
            for index in np.flatnonzero(scores > threshold):
                start, stop = spans[index]
                results.append((encoded.ranks[ids[start:stop:4]].tolist(), float(scores[index])))
    results.sort(key=lambda result: -result[1])
    return PhraseTable({tuple(map(words.__getitem__, phrase)): score for phrase, score in results})


def _list_successors(
    ids: np.ndarray, ranks: np.ndarray, frequent_count: int, first_rank: int, indptr: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (successors, ends): the word of rank first_rank + i has successors[indptr[i] : ends[i]]."""
    ends = indptr[:-1].copy()
    successors = np.empty(indptr[-1], np.int32)
    for offset in range(0, len(ids), 16 * _CHUNK_SIZE):
        chunk = ids[offset : offset + 16 * _CHUNK_SIZE + 1]
        _collect_successors(chunk, ranks, frequent_count, first_rank, ends, successors)
    return successors, ends


def _count_sequences(
    ids: np.ndarray, ranks: np.ndarray, frequent_count: int, first_rank: int, stop_rank: int, min_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count one pass's sequences of a word, one or more connector words, and a word.

    Returns (ids, spans, counts) for those that occur `min_count` times. `ids` is indexed by byte offset, so
    the span (start, stop) is the sequence ids[start:stop:4].
    """
    table = HashTable(2**10)
    counts = np.zeros(0, np.int64)
    spans = np.empty((_CHUNK_SIZE // 2 + 1, 2), np.int64)
    for offset in range(0, len(ids), _CHUNK_SIZE):
        size = _find_sequences(
            ids, offset, offset + _CHUNK_SIZE, ranks, frequent_count, first_rank, stop_rank, spans
        )
        lengths = spans[:size, 1] - spans[:size, 0]
        indptr = np.append(0, np.cumsum(lengths))
        packed = ids[np.repeat(spans[:size, 0] - indptr[:-1], lengths) + np.arange(indptr[-1])]
        rows = table.insert_tokens(
            PackedTokens(pad_bytes(packed), 4 * np.stack([indptr[:-1], indptr[1:]], 1))
        )
        counts = np.pad(counts, (0, table.size - len(counts)))
        np.add.at(counts, rows, 1)
    data, spans = table.get_tokens()
    ids_by_offset = np.ndarray(len(data) - 3, np.int32, data, strides=(1,))
    return ids_by_offset, spans[counts >= min_count], counts[counts >= min_count]


def join_phrases(
    encoded: EncodedCorpus, words: list[Any], phrases: PhraseTable
) -> tuple[Iterator[np.ndarray], list[Any]]:
    """Join `phrases` from left to right. Return chunks of codes, and the word of each code."""
    codes = {word: rank for rank, word in enumerate(words)}
    # The trie as rows (node, word's rank, target). The first nodes are the ranks of first words. A target is
    # the code of a phrase, or the complement of another node.
    edges = [(codes[a], b, child) for (a, b), child in phrases.trie.items() if a in codes]
    node_count = vocab_size = len(words)
    rows = []
    for node, word, child in edges:  # which grows in the loop
        if (rank := codes.get(word, vocab_size)) >= vocab_size:
            continue
        if isinstance(child, str):
            rows.append((node, rank, codes.setdefault(child, len(codes))))
        else:
            rows.append((node, rank, ~node_count))
            edges += [(node_count, next_word, target) for next_word, target in child.items()]
            node_count += 1
    table = np.array(sorted(rows), np.int32).reshape(-1, 3)
    indptr = table[:, 0].searchsorted(np.arange(SENTENCE_END, node_count + 1))
    ranks = np.append(SENTENCE_END, encoded.ranks).astype(np.int32)

    def generate_chunks() -> Iterator[np.ndarray]:
        offset = 0
        while offset < len(encoded.ids):
            chunk = np.empty(_CHUNK_SIZE, np.int32)
            size, offset = _join_chunk(encoded.ids, offset, ranks, indptr, table, chunk)
            yield chunk[:size]

    return generate_chunks(), list(codes)


@jit_kernel
def _collect_successors(
    ids: np.ndarray,
    ranks: np.ndarray,
    frequent_count: int,
    first_rank: int,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    """Append each frequent word to the successors of the previous word, if that is in this pass's range."""
    previous_rank = frequent_count
    for i in range(len(ids)):
        rank = ranks[uint64(ids[i] - SENTENCE_END)]
        if 0 <= rank < frequent_count and uint64(previous_rank - first_rank) < uint64(len(ends)):
            out[uint64(ends[uint64(previous_rank - first_rank)])] = rank
            ends[uint64(previous_rank - first_rank)] += 1
        previous_rank = rank


@inline_jit
def _compute_npmi(joint_count: int, first_count: int, last_count: int, token_count: int) -> float:
    joint = joint_count / token_count
    return math.log(joint / ((first_count / token_count) * (last_count / token_count))) / -math.log(joint)


@jit_kernel
def _score_bigrams(
    successors: np.ndarray, starts: np.ndarray, ends: np.ndarray, counts: np.ndarray, first_rank: int,
    token_count: int, min_count: int, threshold: float, successor_counts: np.ndarray, out: np.ndarray,
) -> int:  # fmt: skip
    """Write each phrase's ranks and score to `out` and return their number. `successor_counts` stays zero."""
    size = 0
    for i in range(len(ends)):
        for j in range(starts[i], ends[i]):
            successor_counts[uint64(successors[uint64(j)])] += 1
        for j in range(starts[i], ends[i]):
            successor = successors[uint64(j)]
            bigram_count = successor_counts[uint64(successor)]
            successor_counts[uint64(successor)] = 0
            if bigram_count >= min_count:
                score = _compute_npmi(bigram_count, counts[first_rank + i], counts[successor], token_count)
                out[size, 0] = first_rank + i
                out[size, 1] = successor
                out[size, 2] = score
                size += score > threshold
    return size


@jit_kernel
def _score_sequences(counts: np.ndarray, word_counts: np.ndarray, token_count: int, out: np.ndarray) -> None:
    """`word_counts` has the counts of each sequence's first and last word."""
    for i in range(len(counts)):
        out[i] = _compute_npmi(counts[i], word_counts[i, 0], word_counts[i, 1], token_count)


@jit_kernel
def _find_sequences(
    ids: np.ndarray, offset: int, stop: int, ranks: np.ndarray, frequent_count: int, first_rank: int,
    stop_rank: int, spans: np.ndarray,
) -> int:  # fmt: skip
    """Write the spans of the sequences that start in ids[offset:stop], and return their number."""
    size = 0
    for start in range(offset, stop if stop < len(ids) else len(ids)):
        if first_rank <= ranks[uint64(ids[start] - SENTENCE_END)] < stop_rank:
            last = start + 1
            while ranks[uint64(ids[last] - SENTENCE_END)] == _CONNECTOR_RANK:
                last += 1
            if last > start + 1 and ranks[uint64(ids[last] - SENTENCE_END)] < frequent_count:
                spans[size, 0] = start
                spans[size, 1] = last + 1
                size += 1
    return size


@jit_kernel
def _join_chunk(
    ids: np.ndarray, offset: int, ranks: np.ndarray, indptr: np.ndarray, table: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Fill `out` from ids[offset:]. Return the number of codes written, and the next offset."""
    size = 0
    while size < len(out) and offset < len(ids):
        code = ranks[uint64(ids[uint64(offset)] - SENTENCE_END)]
        offset += 1
        low = indptr[uint64(code - SENTENCE_END)]
        high = indptr[uint64(code - SENTENCE_END + 1)]
        position = offset
        while low < high:  # so the last id was not SENTENCE_END, and another follows
            successor = ranks[uint64(ids[uint64(position)] - SENTENCE_END)]
            position += 1
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if table[uint64(middle), 1] <= successor else (low, middle)
            if table[uint64(low), 1] != successor:
                break
            target = table[uint64(low), 2]
            if target >= 0:
                code = target
                offset = position
                break
            low = indptr[uint64(~target - SENTENCE_END)]
            high = indptr[uint64(~target - SENTENCE_END + 1)]
        out[uint64(size)] = code
        size += 1
    return size, offset
