"""The statistics of a corpus that planning uses, and the classification of a corpus as text or items."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastcbow.corpus import SENTENCE_END, Corpus
from fastcbow.planning.cooccurrence import Sketcher, SketchPlan, sketch_chunks

# The sample of token ids that measures whether word order matters.
_SPAN_COUNT = 512
_SPAN_LENGTH = 256

_ASCII_NON_LETTER = re.compile(r"(?![A-Za-z'-])[\0-\x7f]")


class CorpusStats(NamedTuple):
    """Everything that planning reads from a corpus."""

    words: Sequence[Any]  # in descending order of count
    counts: np.ndarray
    sentence_count: int
    max_sentence_length: int
    repeated_bigram_count: int  # bigrams (a, b) of one sample that also occur in a second sample
    reversed_bigram_count: int  # those for which (b, a) occurs in the second sample
    has_items: bool = False  # whether the words are known to be item ids
    sketcher: Sketcher | None = None  # references the corpus, so it is never sent to another process

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> "CorpusStats":
        encoded = corpus.encoded

        def sketch_corpus(plan: SketchPlan) -> np.ndarray:
            return reduce(np.add, sketch_chunks(encoded.ids, plan.reindex(encoded.ranks)))

        return cls(
            corpus.words,
            corpus.counts,
            encoded.sentence_count,
            encoded.max_sentence_length,
            *_count_recurring_bigrams(encoded.ids),
            corpus.has_items,
            sketch_corpus,
        )

    @property
    def token_count(self) -> int:
        return int(self.counts.sum())

    @property
    def is_text(self) -> bool:
        """Whether the corpus is natural language, as opposed to event logs or random walks.

        In text, reversed bigrams recur a third as often as bigrams do; in logs and walks the ratio is 0.9 or
        more. Playlists and directed walks are ordered too, so a corpus of id-like words must also have a
        Zipfian head: the top 1% of words are about half of the tokens in text, and under a quarter in logs.
        """
        is_ordered = not self.has_items and self.reversed_bigram_count <= 0.7 * self.repeated_bigram_count
        top_counts = self.counts[: len(self.counts) // 100]
        return is_ordered and (not self.has_id_like_words or 3 * top_counts.sum() > self.token_count)

    @property
    def has_id_like_words(self) -> bool:
        """Whether most of the top 1,000 words are integers, or contain digits, spaces or punctuation."""
        top_words = self.words[:1000]
        if isinstance(top_words[0], int):
            return True
        return 2 * sum(map(bool, map(_ASCII_NON_LETTER.search, top_words))) > len(top_words)


def _count_recurring_bigrams(ids: np.ndarray) -> tuple[int, int]:
    """Sample evenly spaced spans, and look up the bigrams of the odd spans among those of the even spans.

    Returns the number of matches in the same order, and the number in reverse order.
    """
    starts = np.arange(0, len(ids) - _SPAN_LENGTH, max(len(ids) // _SPAN_COUNT, _SPAN_LENGTH))
    positions = starts[:, None] + np.arange(_SPAN_LENGTH)
    left = ids[positions].astype(np.int64)
    right = ids[positions + 1].astype(np.int64)
    is_bigram = (left != SENTENCE_END) & (right != SENTENCE_END) & (left != right)
    forward_keys = left << 32 | right
    reference = np.sort(np.append(forward_keys[::2][is_bigram[::2]], -1))

    def count_matches(keys: np.ndarray) -> int:
        queries = np.sort(keys[1::2][is_bigram[1::2]])
        return int(np.sum(reference[reference.searchsorted(queries, "right") - 1] == queries))

    return count_matches(forward_keys), count_matches(right << 32 | left)
