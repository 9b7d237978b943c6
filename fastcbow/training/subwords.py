"""Character n-grams as the parts of a `CompositionEngine` (Bojanowski et al., 2017).

N-grams that occur in exactly the same words always have equal deltas, so they share one row: a *group*.
"""

import numpy as np
from scipy.sparse import csr_array

from fastcbow._support.arrays import split_row_blocks
from fastcbow.config import Config
from fastcbow.engines import Engine
from fastcbow.language import ngrams
from fastcbow.planning.plan import Plan
from fastcbow.training.composition import CompositionEngine
from fastcbow.vectors.subwords import WORDS_PER_BATCH, Subwords, check_finite, gather_rows


def create_subword_engine(
    engine: Engine, plan: Plan, words: list[str], old: Subwords | None, norm_scale: float
) -> tuple[Engine, Subwords]:
    """Wrap `engine`, whose weights must already be initialized. `old` has the n-grams of `init`."""
    if old and (old.lengths != plan.config.subwords or old.is_unit):
        old = None
    subwords, group_words, group_sizes = _group_ngrams(words, plan.config, old)
    wrapper = CompositionEngine(
        engine, plan, "subwords", subwords.matrix, group_words, group_sizes, norm_scale
    )
    if old_count := plan.old_vocab_size:
        if not old:
            wrapper.initialize_parts(slice(None))
        vectors = engine.weights.get_parameters()["vectors"]
        vectors[old_count:] = subwords.compose_vectors(words[old_count:]) * norm_scale
    return wrapper, subwords


def _group_ngrams(
    words: list[str], config: Config, old: Subwords | None
) -> tuple[Subwords, csr_array, np.ndarray]:
    """Group the n-grams of `words`.

    Returns the `Subwords`, initialized from `old` or to zero; the (group, word) incidence matrix; and the
    number of n-grams in each group.
    """
    buckets = old.buckets if old else 2**32
    chunks = []
    for start in range(0, len(words), WORDS_PER_BATCH):
        hashes, indptr = ngrams.hash_ngrams(
            ngrams.encode_words(words[start : start + WORDS_PER_BATCH]), *config.subwords
        )
        word_indices = np.repeat(np.arange(start, start + len(indptr) - 1), np.diff(indptr))
        chunks.append((hashes % np.uint64(buckets)) << 32 | word_indices.astype(np.uint64))
    if not len(pairs := np.sort(np.concatenate(chunks))):
        raise ValueError(f"no word is long enough for subwords={config.subwords}: use shorter n-grams")
    keys = (pairs >> 32).astype(np.uint32)
    word_indices = pairs.astype(np.int32)
    indptr = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
    group_words = csr_array(
        (np.ones(len(word_indices), np.float32), word_indices, indptr), (len(indptr) - 1, len(words))
    )
    keys = keys[indptr[:-1]]
    old_rows = old.find_rows(keys) if old else np.full(len(keys), -1)

    # Hash each n-gram's set of words as the sum of a random integer per word.
    word_hashes = np.random.default_rng(0).integers(2**63, size=len(words))
    set_hashes = np.add.reduceat(word_hashes[word_indices], indptr[:-1]) + old_rows
    _, representatives, groups = np.unique(set_hashes, return_index=True, return_inverse=True)
    order = np.argsort(word_indices[indptr[representatives]], kind="stable")  # for cache locality
    representatives = representatives[order]
    groups = np.argsort(order)[groups]
    old_rows = old_rows[representatives]
    table = np.stack([keys, groups])
    if old:  # old n-grams that occur in none of `words`, as after `top`, are copied to the last rows
        unused_keys = np.setdiff1d(np.arange(buckets) if old.table is None else old.table[0], keys, True)
        unused_rows, indices = np.unique(old.find_rows(unused_keys), return_inverse=True)
        table = np.hstack([table, [unused_keys, len(representatives) + indices]])
        old_rows = np.append(old_rows, unused_rows)
        table = table[:, table[0].argsort()]
    matrix = np.zeros((len(old_rows), config.dim), np.float32)
    if old:
        for rows in split_row_blocks(matrix):
            matrix[rows] = check_finite(gather_rows(old.matrix, old_rows[rows])) * (old_rows[rows, None] >= 0)
    subwords = Subwords(config.subwords, buckets, matrix, table.astype(np.uint32, order="C"))
    return subwords, group_words[representatives], np.bincount(groups)
