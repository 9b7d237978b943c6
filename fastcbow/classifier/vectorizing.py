"""Chooses a classifier's features from its training texts, and converts those to sparse TF-IDF vectors."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fastcbow._support.arrays import stable_argsort
from fastcbow._support.resources import map_in_threads
from fastcbow.classifier import feature_kernels
from fastcbow.classifier.datasets import EncodedLabels
from fastcbow.classifier.feature_kernels import EncodedTexts
from fastcbow.classifier.features import (
    SUBWORD_KEY_BASE,
    FeatureVocabulary,
    compute_subword_keys,
)
from fastcbow.config import Config
from fastcbow.engines.cpu.text_examples import SparseTexts

_MAX_COUNTED_TOKENS = 2**24  # n-grams are counted in a sample of this size, which bounds the memory
_MIN_RELATIVE_DIVERGENCE = 0.05  # added to each feature's, so that none has a weight of 0
_WORD_NGRAM_WEIGHT = 0.7  # relative to a word's
_SUBWORD_WEIGHT = 0.3
_BLOCK_TOKENS = 2**18  # vectorized by one thread at a time


def build_vocabulary(
    words: list[Any], counts: np.ndarray, ids: np.ndarray, offsets: np.ndarray, word_ngrams: int,
    config: Config, extra_words: list[Any],
) -> FeatureVocabulary:  # fmt: skip
    """Return the features of the texts words[ids[offsets[i] : offsets[i + 1]]], plus `extra_words`.

    `words` is sorted by descending `counts`. At most `config.max_vocab` features of each kind are kept.
    """
    word_count = min(int(np.count_nonzero(counts >= (config.min_count or 1))), config.max_vocab or len(words))
    if not word_count:
        raise ValueError(f"no word occurs min_count={config.min_count} times: lower min_count")
    kept_words = list(dict.fromkeys(words[:word_count] + extra_words)) if extra_words else words[:word_count]
    vocabulary = FeatureVocabulary(kept_words, np.zeros(0, np.int64), word_ngrams, config.subwords or None)

    def add_frequent_keys(keys: np.ndarray) -> FeatureVocabulary:
        keys = np.append(vocabulary.keys, _select_frequent_keys(keys, config))
        return FeatureVocabulary(kept_words, keys, word_ngrams, vocabulary.subwords)

    word_rows = _sample_tokens(ids, offsets, word_count) if word_ngrams > 1 else ids[:0]
    prefix_rows = word_rows
    for last in range(1, word_ngrams):
        keys = prefix_rows[:-1].astype(np.int64)
        keys <<= 32
        keys |= word_rows[last:]
        is_final = last + 1 == word_ngrams
        vocabulary = add_frequent_keys(keys if is_final else keys.copy())
        if not is_final:
            prefix_rows = vocabulary.find_ngram_rows(keys)
    if config.subwords:
        keys, indptr = compute_subword_keys(words, config.subwords)
        repeats = np.repeat(np.minimum(counts, max(config.min_count or 0, 2)), np.diff(indptr))
        vocabulary = add_frequent_keys(np.repeat(keys, repeats))
    return vocabulary


def _sample_tokens(ids: np.ndarray, offsets: np.ndarray, word_count: int) -> np.ndarray:
    """Return the word rows of evenly spaced texts, with -1 between texts and for words without a row."""
    if len(ids) > _MAX_COUNTED_TOKENS:
        lengths = np.diff(offsets)
        is_sampled = np.diff(np.arange(len(offsets)) * _MAX_COUNTED_TOKENS // len(ids), prepend=-1)[:-1] > 0
        ids = ids[np.repeat(is_sampled, lengths)]
        offsets = np.cumsum(lengths[is_sampled])
    rows = np.insert(ids, offsets, -1)
    rows[rows >= word_count] = -1
    return rows


def _select_frequent_keys(keys: np.ndarray, config: Config) -> np.ndarray:
    """Sort `keys` in place, and return the most frequent non-negative ones, in ascending order."""
    keys.sort()
    keys = keys[keys.searchsorted(0) :]
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
    starts = np.flatnonzero(is_first)
    counts = np.diff(starts)
    kept = np.flatnonzero(counts >= (2 if config.min_count is None else config.min_count))
    if config.max_vocab and len(kept) > config.max_vocab:
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[: config.max_vocab]])
    return keys[starts[kept]]


def vectorize_texts(
    vocabulary: FeatureVocabulary, texts: EncodedTexts, labels: EncodedLabels, thread_count: int
) -> tuple[SparseTexts, np.ndarray, np.ndarray]:
    """Return the texts as unit vectors, and each feature's weight and document frequency."""
    thread_count = min(thread_count, 1 + len(texts.ids) // _BLOCK_TOKENS)
    sparse = _count_features(vocabulary, texts, thread_count)
    feature_weights, text_counts = _compute_feature_weights(vocabulary, sparse, labels)

    def weight_block(extents: np.ndarray) -> None:
        feature_kernels.apply_feature_weights(feature_weights, extents, sparse.rows, sparse.weights)

    list(map_in_threads(weight_block, np.array_split(sparse.extents, thread_count), thread_count))
    return sparse, feature_weights, text_counts


def _count_features(vocabulary: FeatureVocabulary, texts: EncodedTexts, thread_count: int) -> SparseTexts:
    """Return the texts with the weight 1 + log(count) for each feature."""
    blocks = list(_split_texts(texts.offsets, _BLOCK_TOKENS))
    sizes = [vocabulary.count_occurrences(_select_texts(texts, block)) for block in blocks]
    starts = np.cumsum([0, *map(np.sum, sizes)])
    sparse = SparseTexts(
        np.empty((len(texts.offsets) - 1, 2), np.int64),
        np.empty(starts[-1], np.int32),
        np.empty(starts[-1], np.float32),
    )
    table = vocabulary.key_table

    def count_block(index: int) -> None:
        scratch = np.empty(10 * sizes[index].max() + 1, np.int32)
        block = blocks[index]
        feature_kernels.count_features(
            _select_texts(texts, block), table, vocabulary.word_ngrams, scratch, starts[index],
            sparse.extents[block], sparse.rows, sparse.weights,
        )  # fmt: skip

    list(map_in_threads(count_block, range(len(blocks)), thread_count))
    return sparse


def _compute_feature_weights(
    vocabulary: FeatureVocabulary, texts: SparseTexts, labels: EncodedLabels
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's weight, and its document frequency with a text counted once for each label.

    The weight is the inverse document frequency times a measure of what the feature says about the labels:
    the Kullback-Leibler divergence of its texts' labels from all texts', smoothed by one average text.
    """
    sizes = np.diff(labels.indptr)
    unlabeled_texts = np.flatnonzero(sizes == 0)  # they count as one more label
    groups = np.append(labels.indices, np.full(len(unlabeled_texts), len(labels.names)))
    group_texts = np.append(np.repeat(np.arange(len(sizes)), sizes), unlabeled_texts)[stable_argsort(groups)]
    group_sizes = np.bincount(groups)
    totals = np.zeros((len(vocabulary), 2))
    scratch = np.zeros((2, len(vocabulary) + 1), np.int32)
    feature_kernels.accumulate_label_statistics(
        texts.extents, texts.rows, group_texts, np.append(0, np.cumsum(group_sizes)), scratch, totals
    )
    text_counts = totals[:, 0]
    divergences = totals[:, 1] / (text_counts + 1) - np.log1p(text_counts)
    priors = group_sizes / len(groups)
    entropy = -priors @ np.log(priors)
    weights = 1 + np.log((1 + len(groups)) / (1 + text_counts))
    # The limit binds only for the words of a rare label, which would outweigh all others in any text.
    weights *= np.sqrt(_MIN_RELATIVE_DIVERGENCE + np.minimum(divergences / entropy, 1))
    weights[len(vocabulary.words) :] *= np.where(
        vocabulary.keys < SUBWORD_KEY_BASE, _WORD_NGRAM_WEIGHT, _SUBWORD_WEIGHT
    )
    return weights.astype(np.float32), text_counts


def _split_texts(offsets: np.ndarray, block_tokens: int) -> Iterator[slice]:
    """Yield ranges of texts that have about `block_tokens` tokens each."""
    starts = offsets.searchsorted(np.arange(block_tokens, offsets[-1], block_tokens))
    return (slice(*pair) for pair in pairwise(sorted({0, *starts.tolist(), len(offsets) - 1})))


def _select_texts(texts: EncodedTexts, block: slice) -> EncodedTexts:
    return texts._replace(offsets=texts.offsets[block.start : block.stop + 1])
