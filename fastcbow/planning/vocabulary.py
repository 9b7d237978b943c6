"""Builds a model's vocabulary: which words are trained, and the matrix row of each."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcbow.config import Config
from fastcbow.planning.corpus_stats import CorpusStats


class Vocabulary(NamedTuple):
    """A corpus indexes its words by first occurrence (ids) and by count (ranks); a model, by row."""

    words: list[Any]
    counts: np.ndarray  # in this corpus, plus the counts of `init`
    rows: np.ndarray  # the row of each word of `CorpusStats.words`, or -1 if it is out of vocabulary

    def get_rows_of_ids(self, ranks: np.ndarray) -> np.ndarray:
        """Return the row, or -1, of each token id, given its rank. Engines see no other form of a word."""
        return self.rows[ranks]


def build_vocabulary(
    stats: CorpusStats, config: Config, old_words: Sequence[Any], old_counts: np.ndarray
) -> Vocabulary:
    """Keep `old_words` in their rows, and append the corpus's words that pass `min_count` and `max_vocab`."""
    rows = np.full(len(stats.words), -1, np.int32)
    if old_words:
        if type(old_words[0]) is not type(stats.words[0]):
            raise TypeError(
                f"init has words such as {old_words[0]!r} and the corpus words such as {stats.words[0]!r}: "
                "make both str or both int"
            )
        old_rows = {word: row for row, word in enumerate(old_words)}
        rows[:] = [old_rows.get(word, -1) for word in stats.words]
    new_ranks = np.flatnonzero((rows < 0) & (stats.counts >= config.min_count))
    if config.max_vocab:
        new_ranks = new_ranks[: max(config.max_vocab - len(old_words), 0)]
    rows[new_ranks] = len(old_words) + np.arange(len(new_ranks))
    counts = np.concatenate([old_counts, np.zeros(len(new_ranks), np.int64)])
    counts[rows[rows >= 0]] += stats.counts[rows >= 0]
    is_all_frozen = config.freeze and not len(new_ranks) and len(counts) > 1 and counts.any()
    if not is_all_frozen:
        _check_trainable(stats, config, rows)
    return Vocabulary([*old_words, *map(stats.words.__getitem__, new_ranks.tolist())], counts, rows)


def _check_trainable(stats: CorpusStats, config: Config, rows: np.ndarray) -> None:
    if stats.max_sentence_length < 2:
        problem = "only one token" if stats.token_count == 1 else "no sentence with two tokens"
        raise ValueError(f"the corpus has {problem}, so no word has a context to train on")
    if len(stats.words) < 2:
        raise ValueError(f"the corpus repeats the one word {stats.words[0]!r:.80}: training needs at least 2")
    if stats.sentence_count > 0.99 * stats.token_count:
        advice = (
            "For an event log, use a longer gap= or none, or a by= column with larger groups"
            if stats.has_items
            else "For an event log, use Corpus.from_events"
        )
        warnings.warn(
            f"nearly every sentence has one token, and so no training example. {advice}",
            stacklevel=6,  # the caller of `fit`
        )
    if np.count_nonzero(rows >= 0) < 2:
        raise ValueError(
            f"fewer than two of the corpus's words are left after min_count={config.min_count} and "
            f"max_vocab={config.max_vocab}; the second most frequent word has a count of {stats.counts[1]}"
        )
