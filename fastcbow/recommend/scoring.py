"""Next-item scoring.

    score = cosine(item, history) * confidence in the item's vector + popularity of the item

The history vector is the recency-weighted sum of its items' unit vectors. Cosines are computed after partial
whitening, which attenuates the directions that most items share, since those carry little information.

The figures below are hit rates at 10, in percent, on MovieLens, Online Retail and #nowplaying. With every
term they are 9, 35 and 19; ranking by `predict` gives 9, 30 and 10.
"""

from collections.abc import Iterator
from itertools import chain, islice, repeat, zip_longest
from typing import Any

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow.recommend.candidates import CandidateIndex
from fastcbow.recommend.popularity import Recency, compute_popularity
from fastcbow.recommend.sessions import Session, iter_sessions
from fastcbow.vectors import Neighbors, Vectors
from fastcbow.vectors.ranking import BLOCK_ELEMENTS, QUERIES_PER_BATCH, l2_normalize, select_top_k
from fastcbow.vectors.subwords import sum_rows_by_segment

_POSITION_WEIGHTS = np.arange(30, 0, -1) ** -1.4  # using only the last item loses 1 or 2 points
_WHITENING_EXPONENT = 0.25  # 0.5 would be full whitening; adds 1.5 points on #nowplaying
_NORM_PENALTY_EXPONENT = 0.15  # a large norm indicates few events; adds 0.5 points on Online Retail
_MIN_RELATIVE_NORM = 0.5  # to the median, at a count of 0; one feature of full weight gives this norm
_RARE_ITEM_COUNT = 10  # the count at which that minimum has halved
_WHITENING_SAMPLE_ROWS = 20_000
_MAX_WHITENING_DIM = 2048  # above this dimensionality, whitening is skipped
_MIN_MASKED_FRACTION = 1 / 8  # with more candidates, scoring every row is faster than copying theirs


class Recommender:
    """Scores the rows of `vectors`. Rows that are composed of features alone affect no other row's score."""

    def __init__(
        self, vectors: Vectors, counts: np.ndarray, recency: Recency | None, is_composed: Any
    ) -> None:
        self.ranker = vectors.ranker
        self.candidate_index = CandidateIndex(vectors.words)
        self._popularity = compute_popularity(counts, recency)
        matrix = self.ranker.matrix
        trained_rows = np.arange(len(matrix)) if is_composed is None else np.flatnonzero(~is_composed)
        self._whitening_matrix = None
        if self.ranker.inverse_norms[trained_rows].any() and matrix.shape[1] <= _MAX_WHITENING_DIM:
            sample_rows = trained_rows[:: -(-len(trained_rows) // _WHITENING_SAMPLE_ROWS)]
            sample = l2_normalize(matrix[sample_rows]).astype(np.float32)
            eigenvalues, eigenvectors = np.linalg.eigh(sample.T @ sample)
            gains = (eigenvalues / max(eigenvalues.mean(), 1e-30) + 0.3) ** -_WHITENING_EXPONENT
            self._whitening_matrix = (eigenvectors * gains @ eigenvectors.T).astype(np.float32)
        norms = np.concatenate(
            [np.linalg.norm(self._whiten_rows(matrix[rows]), axis=1) for rows in split_row_blocks(matrix)]
        )
        trained_norms = norms[trained_rows][norms[trained_rows] > 0]
        median_norm = max(float(np.median(trained_norms)), 1e-30) if len(trained_norms) else 1.0
        # A rare item's short vector, as weak features give, has an uncertain direction and is not scaled up.
        floored_norms = np.maximum(
            norms, np.float32(_MIN_RELATIVE_NORM * median_norm / (1 + counts / _RARE_ITEM_COUNT))
        )
        self._inverse_norms = (norms > 0) / floored_norms
        self._scales = self._inverse_norms * (floored_norms / median_norm) ** -_NORM_PENALTY_EXPONENT

    def get_item_matrix(self, rows: Any = slice(None)) -> np.ndarray:
        """Return the scaled vectors of `rows`, with the popularity as a last column."""
        vectors = self.ranker.matrix[rows]
        matrix = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
        np.multiply(vectors, self._scales[rows, None], out=matrix[:, :-1])
        matrix[:, -1] = self._popularity[rows]
        return matrix

    def embed_histories(self, histories: list[np.ndarray], weights: list[Any] | None = None) -> np.ndarray:
        """Return the query vector of each history of rows. A history's `weights` are None if all are 1."""
        recent_rows = []
        recent_weights = []
        for rows, row_weights in zip(histories, weights or repeat(None), strict=False):
            if row_weights is not None:
                rows = rows[row_weights != 0]
                row_weights = row_weights[row_weights != 0][-len(_POSITION_WEIGHTS) :]
            recent_rows.append(rows[-len(_POSITION_WEIGHTS) :])
            recent_weights.append(_POSITION_WEIGHTS[len(_POSITION_WEIGHTS) - len(recent_rows[-1]) :])
            if row_weights is not None and len(row_weights):
                recent_weights[-1] = recent_weights[-1] * (row_weights / np.abs(row_weights).max())
        rows = np.concatenate(recent_rows)
        sums = sum_rows_by_segment(
            self.ranker.matrix,
            rows,
            np.concatenate(recent_weights) * self._inverse_norms[rows],
            np.cumsum([0, *map(len, recent_rows)]),
        )
        return self._whiten_rows(l2_normalize(self._whiten_rows(sums)).astype(np.float32))

    def rank_items(self, queries: np.ndarray, k: int, among: Any, excluded: list[np.ndarray]) -> Any:
        """Return the top `k` rows and their scores for each query. Its `excluded` rows score -inf."""
        query_ids = np.repeat(np.arange(len(queries)), list(map(len, excluded)))
        columns = np.concatenate(excluded)
        popularity = self._popularity if among is None else self._popularity[among]
        is_small_batch = len(queries) < queries.shape[1]
        if among is not None and is_small_batch and len(among) > _MIN_MASKED_FRACTION * len(self._scales):
            masked = np.full(len(self._scales), -np.inf, np.float32)
            masked[among] = popularity
            popularity = masked
            among = None
        elif among is not None:
            is_candidate = np.isin(columns, among)
            query_ids = query_ids[is_candidate]
            columns = among.searchsorted(columns[is_candidate])

        def iter_scores() -> Iterator[np.ndarray]:
            start = 0
            for block in self.ranker.iter_score_blocks(queries, among, self._scales):
                stop = start + block.shape[1]
                block += popularity[start:stop]
                in_block = (columns >= start) & (columns < stop)
                block[query_ids[in_block], columns[in_block] - start] = -np.inf
                yield block
                start = stop

        indices, values = select_top_k(iter_scores(), k)
        return (indices if among is None else among[indices]).tolist(), values.tolist()

    def _whiten_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._whitening_matrix is None else rows @ self._whitening_matrix


def iter_recommendations(
    vectors: Vectors, recommender: Recommender, histories: Any, topn: int, among: Any, exclude_seen: bool,
    exclude: Any,
) -> Iterator[Neighbors]:  # fmt: skip
    words = vectors.words
    pending = _pair_exclusions(vectors, histories, exclude)
    among = None if among is None else recommender.candidate_index.find_rows(vectors, among)
    k = min(topn, len(words if among is None else among))
    while batch := list(islice(pending, max(min(QUERIES_PER_BATCH, BLOCK_ELEMENTS // (4 * k + 1)), 1))):
        history_rows, weights = find_session_rows(vectors, [history for history, _ in batch])
        excluded = history_rows if exclude_seen else [rows[:0] for rows in history_rows]
        if exclude is not None:
            listed_rows, _ = find_session_rows(vectors, [listed for _, listed in batch])
            excluded = list(map(np.append, excluded, listed_rows))
        if not k:
            yield from ([] for _ in batch)
            continue
        queries = recommender.embed_histories(history_rows, weights)
        for best_rows, scores in zip(*recommender.rank_items(queries, k, among, excluded), strict=True):
            yield [
                (words[row], score) for row, score in zip(best_rows, scores, strict=True) if score > -np.inf
            ]


def embed_histories(vectors: Vectors, recommender: Recommender, histories: Any) -> np.ndarray:
    """Return the query vectors, with a last column of ones that selects the popularity."""
    pending = iter_sessions(histories, "histories", vectors)
    blocks = [np.zeros((0, vectors.dim), np.float32)]
    while batch := list(islice(pending, QUERIES_PER_BATCH)):
        blocks.append(recommender.embed_histories(*find_session_rows(vectors, batch)))
    return np.pad(np.concatenate(blocks), [(0, 0), (0, 1)], constant_values=1)


def find_session_rows(vectors: Vectors, sessions: list[Session]) -> tuple[list[np.ndarray], list[Any]]:
    """Return the rows of each session's in-vocabulary items, and their weights or None."""
    rows = vectors.find_rows(list(chain.from_iterable(session.items for session in sessions)))
    splits = np.split(rows, np.cumsum([len(session.items) for session in sessions])[:-1])
    weights = [
        np.array(session.weights)[split >= 0] if session.weights else None
        for session, split in zip(sessions, splits, strict=True)
    ]
    return [split[split >= 0] for split in splits], weights


def _pair_exclusions(vectors: Vectors, histories: Any, exclude: Any) -> Iterator[tuple[Session, Any]]:
    sessions = iter_sessions(histories, "histories", vectors)
    if exclude is None:
        yield from zip(sessions, repeat(None))
        return
    for history, listed in zip_longest(sessions, iter_sessions(exclude, "exclude", vectors)):
        if history is None or listed is None:
            quantity = "more" if history is None else "fewer"
            raise ValueError(f"exclude needs a list of items for each history, but it has {quantity} lists")
        yield history, listed
