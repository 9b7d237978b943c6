"""Measures the strength of a corpus's co-occurrence signal, which bounds the weight decay.

With C the co-occurrence counts and D their row sums, SGD grows a pattern only if its singular value in
M = D^-1/2 C D^-1/2 is above about twice the decay. If none is, all vectors collapse onto one direction.

The *signal* is the median L2 norm of a row of M, with rows weighted by their counts, after the strongest few
patterns are removed. No row's norm exceeds the largest remaining singular value. Unlike that value, the
median is not raised by a few strong clusters in an otherwise noisy log, and one pass over the corpus gives
it: a sample of rows is accumulated in a count sketch (Charikar et al., 2002), which preserves norms and is
additive across shards.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastcbow._support import resources
from fastcbow._support.jit import jit_kernel
from fastcbow.config import Config
from fastcbow.corpus import SENTENCE_END
from fastcbow.network import subsampling

_ROW_COUNT = 128
_BUCKET_COUNT = 32
_REMOVED_PATTERN_COUNT = 4  # popularity, and a few broad divisions such as countries
_CHUNK_SIZE = 1 << 20  # token ids per thread task

_ROW, _BUCKET, _VALUE, _KEEP_PROBABILITY = range(4)  # the columns of `SketchPlan.word_table`


class SketchPlan(NamedTuple):
    """How to sketch a corpus. `word_table` has four float32s per word; `_ROW` is -1 if not sampled."""

    word_table: np.ndarray
    config: Config
    max_context_size: int

    def reindex(self, indices: np.ndarray) -> "SketchPlan":
        return self._replace(word_table=self.word_table.take(indices, axis=0))


Sketcher = Callable[[SketchPlan], np.ndarray]


def measure_signal(config: Config, counts: np.ndarray, sketcher: Sketcher, max_context_size: int) -> float:
    """Return the signal of a corpus, from 0 to about 1.

    Args:
        config: Resolved options, for the window and the subsampling.
        counts: The count of each word in the corpus, or 0 if it is not in the vocabulary.
        sketcher: Sums `sketch_chunks` over the whole corpus, with words in the order of `counts`.
        max_context_size: A window with more words is scaled down in proportion, as its update is.
    """
    keep_probabilities = subsampling.compute_keep_probabilities(counts, config.sample) * (counts > 0)
    degrees = counts * keep_probabilities
    quantiles = (np.arange(_ROW_COUNT) + 0.5) / _ROW_COUNT * degrees.sum()
    sampled_words, repeats = np.unique(degrees.cumsum().searchsorted(quantiles), return_counts=True)
    # Rare words get too few updates to sustain a pattern, so a typical token's degree regularizes theirs.
    scales = (degrees + np.median(degrees[sampled_words].repeat(repeats)) / 3) ** -0.5

    hashes = np.random.default_rng(0).integers(2 * _BUCKET_COUNT, size=len(counts))
    word_table = np.empty((len(counts), 4), np.float32)
    word_table[:, _ROW] = -1
    word_table[sampled_words, _ROW] = np.arange(len(sampled_words))
    word_table[:, _BUCKET] = hashes >> 1
    word_table[:, _VALUE] = (2 * (hashes & 1) - 1) * keep_probabilities * scales
    word_table[:, _KEEP_PROBABILITY] = keep_probabilities
    sketch = sketcher(SketchPlan(word_table, config, max_context_size))[: len(sampled_words)]

    has_context = sketch[:, -1] > 0
    if not has_context.any():
        return 0.0
    rows = (
        sketch[has_context, :-1]
        / sketch[has_context, -1:]
        * (degrees * scales)[sampled_words[has_context], None]
    )
    # Not eigh, which wakes OpenBLAS's threads: they then spin for longer than a small fit takes.
    directions = np.linalg.svd(rows.T @ rows).U[:, _REMOVED_PATTERN_COUNT:]
    return float(np.median(np.linalg.norm(rows @ directions, axis=1).repeat(repeats[has_context])))


def sketch_chunks(ids: np.ndarray, plan: SketchPlan) -> Iterator[np.ndarray]:
    """Yield a sketch of each chunk of `ids`, which index `plan.word_table`. The last column has row sums."""
    config = plan.config
    left, right = config.sides
    slope = 1 / max(left, right) if config.shrink_window else 0.0

    def sketch_chunk(start: int) -> np.ndarray:
        sketch = np.zeros((_ROW_COUNT, _BUCKET_COUNT + 1))
        stop = min(start + _CHUNK_SIZE, len(ids))
        _accumulate_windows(
            ids, start, stop, plan.word_table, left, right, slope, plan.max_context_size, sketch
        )
        return sketch

    starts = range(0, len(ids), _CHUNK_SIZE)
    return resources.map_in_threads(sketch_chunk, starts, min(config.threads or 1, len(starts)))


@jit_kernel
def _accumulate_windows(
    ids: np.ndarray, start: int, stop: int, word_table: np.ndarray,
    left: int, right: int, slope: float, max_context_size: int, sketch: np.ndarray,
) -> None:  # fmt: skip
    """Add the windows of ids[start:stop]. A neighbor's weight falls by `slope` with each position."""
    for center in range(start, stop):
        row = -1 if ids[center] == SENTENCE_END else int(word_table[ids[center], _ROW])
        if row < 0:
            continue
        first = last = center
        while first > max(center - left, 0) and ids[first - 1] != SENTENCE_END:
            first -= 1
        while last < min(center + right, len(ids) - 1) and ids[last + 1] != SENTENCE_END:
            last += 1
        scale = max_context_size / max(last - first, max_context_size)
        total = 0.0
        for position in range(first, last + 1):
            if position != center:
                neighbor = ids[position]
                weight = scale * (1 - slope * (abs(position - center) - 1))
                sketch[row, int(word_table[neighbor, _BUCKET])] += weight * word_table[neighbor, _VALUE]
                total += weight * word_table[neighbor, _KEEP_PROBABILITY]
        sketch[row, _BUCKET_COUNT] += total
