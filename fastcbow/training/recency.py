"""Counts a log's recent events, and validates each half-life and weight of popularity on its latest ones.

Vectors predict their own training events too well, which would understate popularity. So the validation uses
a model that never saw the events: `init` in a warm start, and otherwise a small *pilot* model that is trained
on the events before them.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from fastcbow._support.jit import jit_kernel
from fastcbow.corpus import SENTENCE_END, Corpus
from fastcbow.model import Model
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.vocabulary import Vocabulary
from fastcbow.recommend.popularity import HALF_LIVES, WEIGHTS, Recency

_HELD_OUT_FRACTION = 0.1
_MAX_CASE_COUNT = 4000  # with half as many, the choice on a film log varies by a point of hit rate
_MIN_PILOT_EVENTS = 2000  # fewer give too few cases to change the defaults
_MAX_PILOT_EVENTS = 400_000
_PILOT_SPAN_COUNT = 100  # runs of whole sessions, which the pilot of a larger log is trained on
_MAX_HISTORY_LENGTH = 1000
_CANDIDATE_COUNT = 8192  # of the most popular items, and again of a sample of the others
_CASES_PER_BATCH = 128
_COLUMNS_PER_BLOCK = 512  # candidates that are compared between two checks of _MAX_RANK
_RANK_SCALE = 15  # a case gains exp(-rank / _RANK_SCALE), a smooth hit rate at about 10
_MAX_RANK = 4 * _RANK_SCALE
_GAIN_MEMORY_CASES = 10_000  # after this many later cases, a case has half its weight

FitPilot = Callable[[Corpus], Model]


def estimate_recency(
    corpus: Corpus, vocabulary: Vocabulary, warm_start: WarmStart, fit_pilot: FitPilot
) -> Recency | None:
    """Return the recency of the trained words, or None if neither `corpus` nor `init` has times."""
    old = warm_start.recency
    if not (corpus.timeline or old):
        return None
    ids = corpus.encoded.ids
    rows = vocabulary.get_rows_of_ids(corpus.encoded.ranks)
    periods = corpus.timeline.periods if corpus.timeline else np.zeros(len(ids), np.uint16)
    counts = _count_recent_events(ids, periods, rows, len(vocabulary.words), warm_start)
    gains = old.gains if old else np.zeros((len(HALF_LIVES), len(WEIGHTS)))
    latest_time = old.latest_time if old else -np.inf
    if not corpus.timeline:
        return Recency(counts, gains, latest_time)
    end_times = corpus.timeline.end_times
    if warm_start.model:
        model = warm_start.model
        # A period that starts by `latest_time` may have events that `init` was trained on.
        is_held_out = (corpus.timeline.start_times > latest_time)[periods]
        model_rows = np.where(rows < len(model), rows, -1)
        new_gains, case_count = _validate_grid(model, ids, model_rows, is_held_out)
        gains = gains * 0.5 ** (case_count / _GAIN_MEMORY_CASES) + new_gains
    elif len(corpus) >= _MIN_PILOT_EVENTS:
        gains = _validate_with_pilot(corpus, periods, fit_pilot)
    return Recency(counts, gains, max(latest_time, float(end_times[-1])))


def _count_recent_events(
    ids: np.ndarray, periods: np.ndarray, rows: np.ndarray, word_count: int, warm_start: WarmStart
) -> np.ndarray:
    """Return `Recency.counts`. The events of a period are evenly spread over its range of ages."""
    old_count = warm_start.counts.sum()
    sizes = np.append(old_count, _count_period_events(ids, periods))
    end_ages = (1 - sizes.cumsum() / sizes.sum())[:, None]
    widths = np.maximum(sizes / sizes.sum(), 1e-12)[:, None]
    rates = np.log(2) / np.array(HALF_LIVES[:-1])
    decays = np.exp(-rates * end_ages)
    weights = decays * np.expm1(-rates * widths) / np.expm1(-rates) / widths
    counts = np.zeros((word_count, len(rates)))
    old = warm_start.recency
    counts[: len(warm_start.counts)] = (
        old.counts * decays[0] if old else np.outer(warm_start.counts, weights[0])
    )
    _add_period_weights(ids, periods, rows, weights[1:], counts)
    return counts.astype(np.float32)


def _validate_with_pilot(corpus: Corpus, periods: np.ndarray, fit_pilot: FitPilot) -> np.ndarray:
    ids = corpus.encoded.ids
    if len(ids) > _MAX_PILOT_EVENTS:
        span_length = _MAX_PILOT_EVENTS // _PILOT_SPAN_COUNT
        starts = np.linspace(0, len(ids) - span_length, _PILOT_SPAN_COUNT).astype(np.intp)
        positions = (starts[:, None] + np.arange(span_length)).ravel()
        ids = ids[positions]
        ids[span_length - 1 :: span_length] = SENTENCE_END
        periods = periods[positions]
    cumulative_sizes = _count_period_events(ids, periods).cumsum()
    first_period = cumulative_sizes.searchsorted((1 - _HELD_OUT_FRACTION) * cumulative_sizes[-1], "right")
    is_held_out = (periods >= first_period) & (ids != SENTENCE_END)
    with suppress(ValueError, FloatingPointError):  # the earlier events may be too few to train on
        earlier = corpus.copy_with_ids(ids[~is_held_out])
        if earlier.encoded.sentence_count <= 0.99 * len(earlier):
            model = fit_pilot(earlier)
            rows = model.find_rows(corpus.words)[corpus.encoded.ranks]
            no_history = WarmStart(None)
            counts = _count_recent_events(
                ids[~is_held_out], periods[~is_held_out], rows, len(model), no_history
            )
            model.recency = Recency(counts, np.zeros((len(HALF_LIVES), len(WEIGHTS))), 0.0)
            return _validate_grid(model, ids, rows, is_held_out)[0]
    return np.zeros((len(HALF_LIVES), len(WEIGHTS)))


def _validate_grid(
    model: Model, ids: np.ndarray, rows: np.ndarray, is_held_out: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return `Recency.gains` on a sample of the held-out events, and the number of cases."""
    gains = np.zeros((len(HALF_LIVES), len(WEIGHTS)))
    histories, targets = _sample_cases(ids, rows, is_held_out)
    if not histories:
        return gains, 0
    recency = model.recency or Recency(np.repeat(model.counts[:, None], len(HALF_LIVES) - 1, 1), gains, 0)
    log_counts = np.array([recency.compute_log_counts(model.counts, i) for i in range(len(HALF_LIVES))], "f4")
    order = np.argsort(-log_counts.max(axis=0), kind="stable")
    stride = max(-(-(len(order) - _CANDIDATE_COUNT) // _CANDIDATE_COUNT), 1)
    candidates = np.append(order[:_CANDIDATE_COUNT], order[_CANDIDATE_COUNT::stride])
    columns = np.full(len(model), -1)
    columns[candidates] = np.arange(len(candidates))
    # The sample omits most of a rare target's closest competitors, such as items with the same features.
    min_ranks = np.where(np.isin(targets, order[:_CANDIDATE_COUNT]), 0, stride - 1)
    candidate_log_counts = np.ascontiguousarray(log_counts[:, candidates])

    recommender = model.recommender
    queries = recommender.embed_histories(histories)
    candidate_vectors = recommender.get_item_matrix(candidates)[:, :-1]
    target_cosines = np.vecdot(queries, recommender.get_item_matrix(targets)[:, :-1])
    for start in range(0, len(histories), _CASES_PER_BATCH):
        cases = slice(start, start + _CASES_PER_BATCH)
        cosines = queries[cases] @ candidate_vectors.T
        for case_cosines, history, target in zip(cosines, histories[cases], targets[cases], strict=True):
            excluded = columns[np.append(history, target)]
            case_cosines[excluded[excluded >= 0]] = -np.inf
        _add_gains(
            cosines, candidate_log_counts, stride, min_ranks[cases], target_cosines[cases],
            np.ascontiguousarray(log_counts[:, targets[cases]]), np.array(WEIGHTS, np.float32), gains,
        )  # fmt: skip
    return gains, len(histories)


def _sample_cases(
    ids: np.ndarray, rows: np.ndarray, is_held_out: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return histories and targets, as rows. A target is known to the model, and new to its session."""
    rows = np.append(rows, -1)
    positions = np.flatnonzero(is_held_out & (rows[ids] >= 0))
    size = min(len(positions), _MAX_CASE_COUNT, int(_HELD_OUT_FRACTION * len(ids)))
    positions = np.random.default_rng(0).choice(positions, size, replace=False)
    session_starts = np.append(0, np.flatnonzero(ids == SENTENCE_END) + 1)
    starts = session_starts[session_starts.searchsorted(positions, "right") - 1]
    histories = []
    targets = []
    for start, position in zip(starts.tolist(), positions.tolist(), strict=True):
        history = rows[ids[max(start, position - _MAX_HISTORY_LENGTH) : position]]
        if (target := rows[ids[position]]) not in history:
            histories.append(history[history >= 0])
            targets.append(target)
    return histories, np.array(targets, np.intp)


def _count_period_events(ids: np.ndarray, periods: np.ndarray) -> np.ndarray:
    return np.bincount(periods[ids != SENTENCE_END])


@jit_kernel
def _add_period_weights(
    ids: np.ndarray, periods: np.ndarray, rows: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> None:
    """For each in-vocabulary event, add weights[period] to counts[row]."""
    for i in range(len(ids)):
        row = -1 if ids[i] == SENTENCE_END else rows[ids[i]]
        if row >= 0:
            for column in range(counts.shape[1]):
                counts[row, column] += weights[periods[i], column]


@jit_kernel
def _add_gains(
    cosines: np.ndarray, log_counts: np.ndarray, stride: int, min_ranks: np.ndarray,
    target_cosines: np.ndarray, target_log_counts: np.ndarray, weights: np.ndarray, gains: np.ndarray,
) -> None:  # fmt: skip
    """Add each case's gains. A candidate after the first `_CANDIDATE_COUNT` stands for `stride` items."""
    for case in range(len(cosines)):
        for half_life in range(len(log_counts)):
            for index in range(len(weights)):
                weight = weights[index]
                target_score = target_cosines[case] + weight * target_log_counts[half_life, case]
                rank = min_ranks[case]
                for start in range(0, cosines.shape[1], _COLUMNS_PER_BLOCK):
                    higher_count = np.int32(0)
                    stop = min(start + _COLUMNS_PER_BLOCK, cosines.shape[1])
                    for column in range(np.uint64(start), np.uint64(stop)):
                        score = cosines[case, column] + weight * log_counts[half_life, column]
                        higher_count = np.int32(higher_count + np.int32(score > target_score))
                    rank += int(higher_count) * (1 if start < _CANDIDATE_COUNT else stride)
                    if rank > _MAX_RANK:
                        break
                if rank <= _MAX_RANK:
                    gains[half_life, index] += np.exp(-rank / _RANK_SCALE)
