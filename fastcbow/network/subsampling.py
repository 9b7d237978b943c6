"""Subsampling of frequent words (Mikolov et al., 2013). Training applies it; prediction corrects for it."""

import numpy as np


def compute_keep_probabilities(counts: np.ndarray, sample: float) -> np.ndarray:
    """Return the probability that subsampling keeps an occurrence of each word, by word2vec's formula."""
    if not sample:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(np.sqrt(ratio) + ratio, 1)
