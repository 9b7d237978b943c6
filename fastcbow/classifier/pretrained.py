"""Prepares pretrained word vectors as further columns of a classifier's input matrix."""

import numpy as np

from fastcbow.engines.cpu.text_examples import SparseTexts
from fastcbow.vectors.ranking import normalize_matrix
from fastcbow.vectors.subwords import sum_rows_by_segment

_MAX_SAMPLED_TEXTS = 4096
_SHRINKAGE = 5  # directions with less than this many times the mean variance are nearly unchanged


def whiten_vectors(vectors: np.ndarray, vector_rows: np.ndarray, texts: SparseTexts) -> np.ndarray:
    """Return `vectors` transformed so that the texts' weighted sums of them have a mean squared norm of 1.

    vector_rows[row] is the index in `vectors` of an input row, or -1. The directions that dominate those sums
    are shrunk, since they would otherwise limit the learning rate of all the others.
    """
    vectors = normalize_matrix(vectors)
    rows, weights, offsets = texts.sample_texts(_MAX_SAMPLED_TEXTS)
    rows = vector_rows[rows]
    sums = sum_rows_by_segment(vectors, rows.clip(0), weights * (rows >= 0), offsets)
    variances, directions = np.linalg.eigh(sums.T.astype(np.float64) @ sums / len(sums))
    if not variances.mean() > 0:
        return vectors
    gains = 1 / (variances + _SHRINKAGE * variances.mean())
    return vectors @ (directions * np.sqrt(gains / (gains @ variances))).astype(np.float32)
