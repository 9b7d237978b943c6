"""The kernels that sum and average word vectors, for one text and for a batch alike.

A token's row is an index into `matrix`, or else -1 - i for row i of `oov_vectors`. A token has no vector, and
is skipped, if i is out of range or that row is zero.
"""

import numpy as np

from fastcbow._support.jit import inline_jit, jit_kernel

_SIF_SMOOTHING = 1e-3  # the frequency at which a word's weight is 1/2 (Arora, Liang and Ma, 2017)


@inline_jit
def _get_weight(row: int, frequencies: np.ndarray, oov_vectors: np.ndarray) -> float:
    if row >= 0:
        return _SIF_SMOOTHING / (_SIF_SMOOTHING + frequencies[row]) if len(frequencies) else 1.0
    if -1 - row < len(oov_vectors):
        for column in range(oov_vectors.shape[1]):
            if oov_vectors[-1 - row, column]:
                return 1.0
    return 0.0


@inline_jit
def _add_scaled(total: np.ndarray, weight: np.float32, vector: np.ndarray) -> None:
    for column in range(len(total)):
        total[column] += weight * vector[column]


@jit_kernel
def search_table(table: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
    """Set `rows` to the value in `table[1]` of each key in the sorted `table[0]`, or -1 if it is absent."""
    for index in range(len(keys)):
        first = 0
        size = table.shape[1]
        while size > 1:
            half = size // 2
            first += half if table[0, first + half] <= keys[index] else 0
            size -= half
        rows[index] = np.int64(table[1, first]) if size and table[0, first] == keys[index] else -1


@jit_kernel
def add_weighted_rows(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    for segment in range(len(sums)):
        for index in range(offsets[segment], offsets[segment + 1]):
            _add_scaled(sums[segment], weights[index], matrix[rows[index]])


@jit_kernel
def average_rows(
    matrix: np.ndarray,
    frequencies: np.ndarray,
    oov_vectors: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    means: np.ndarray,
) -> None:
    """Set `means[i]` to the mean over `rows[offsets[i] : offsets[i + 1]]`.

    If `frequencies` is not empty, the mean is weighted by smooth inverse frequency.
    """
    for sentence in range(len(means)):
        mean = means[sentence]
        for column in range(len(mean)):
            mean[column] = 0
        tokens = rows[offsets[sentence] : offsets[sentence + 1]]
        total_weight = 0.0
        for row in tokens:
            total_weight += _get_weight(row, frequencies, oov_vectors)
        for row in tokens:
            weight = _get_weight(row, frequencies, oov_vectors)
            if row >= 0:
                _add_scaled(mean, np.float32(weight / total_weight), matrix[row])
            elif weight:
                _add_scaled(mean, np.float32(weight / total_weight), oov_vectors[-1 - row])
