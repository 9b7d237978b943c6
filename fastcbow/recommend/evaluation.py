"""Evaluation of recommendations on the last items of held-out sessions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

import numpy as np

from fastcbow.config import validate_integer
from fastcbow.language.texts import is_corpus
from fastcbow.recommend.sessions import Session, iter_sessions
from fastcbow.vectors.evaluation import Evaluation
from fastcbow.vectors.ranking import QUERIES_PER_BATCH


@dataclass(frozen=True, kw_only=True)
class SessionEvaluation(Evaluation):
    """The result of `evaluate_sessions`. Its `score` is the hit rate, and a miss counts as 0 in each mean.

    Attributes:
        mrr: The mean of 1 / rank of the target, where the first recommendation has rank 1.
        ndcg: The mean of 1 / log2(1 + rank).
        catalog_coverage: The fraction of the model's items that were recommended at least once.
    """

    mrr: float
    ndcg: float
    catalog_coverage: float


def evaluate_sessions(
    model: Any, sessions: Any, topn: int = 10, *, last: int | Iterable[int] = 1, exclude_seen: bool = True
) -> SessionEvaluation:
    """Measure how well each of a session's last items is recommended from the items before it.

    Args:
        model: A trained `Model`.
        sessions: Lists of items, or a `Corpus`. The model must not have trained on the targets.
        topn: The number of recommendations per target. Defaults to 10.
        last: The number of targets at the end of every session, or a number for each session, such as its
            events after a date. The index of a pandas Series must equal the `keys` of a `Corpus`, or the
            index of a Series of sessions. Defaults to 1.
        exclude_seen: As in `Model.recommend`. If True, the default, a target that also occurs earlier in its
            session is a miss.

    Returns:
        The hit rate (`score`), `mrr`, `ndcg` and `catalog_coverage`. A target that is out of vocabulary is a
            miss. One that starts its session has no history, so it counts in `total` but not in `covered`.

    Raises:
        TypeError: If `model` is not a `Model`, or `sessions` is not a list of lists.
        ValueError: If `last` is invalid, or no target has a history.

    Examples:
        >>> model = fastcbow.fit([["tea", "milk", "cup"]] * 3, dim=8, epochs=2)
        >>> result = fastcbow.evaluate_sessions(model, [["tea", "milk", "cup"], ["cup"]], last=2)
        >>> result.score, result.covered, result.total
        (1.0, 2, 3)
    """
    if not hasattr(model, "recommend"):
        raise TypeError(f"model must be a trained Model, not {model!r:.80}")
    _check_last_index(last, sessions)
    pending = _iter_cases(iter_sessions(sessions, "sessions", model), last)
    hit_ranks = []
    recommended_items: set[Any] = set()
    covered = total = 0
    while batch := list(islice(pending, QUERIES_PER_BATCH)):
        cases = [(session, index) for session, index in batch if index > 0]
        histories = [session.get_prefix(index) for session, index in cases]
        results = model.recommend(histories, topn, exclude_seen=exclude_seen)
        for (session, index), pairs in zip(cases, results, strict=True):
            items = [item for item, _ in pairs]
            recommended_items.update(items)
            if session.items[index] in items:
                hit_ranks.append(1 + items.index(session.items[index]))
        covered += len(cases)
        total += len(batch)
    if not covered:
        raise ValueError(f"none of the {total:,} targets has a history: a session needs two items")
    ranks = np.array(hit_ranks)
    return SessionEvaluation(
        len(ranks) / covered,
        covered,
        total,
        mrr=float(np.sum(1 / ranks)) / covered,
        ndcg=float(np.sum(1 / np.log2(1 + ranks))) / covered,
        catalog_coverage=len(recommended_items) / len(model),
    )


def _check_last_index(last: Any, sessions: Any) -> None:
    """Raise `ValueError` if `last` is a pandas Series whose index differs from the keys of `sessions`."""
    keys = sessions.keys if is_corpus(sessions) else sessions.index if hasattr(sessions, "iloc") else None
    if hasattr(last, "iloc") and keys is not None and list(last.index) != list(keys):
        raise ValueError(
            "last has an index that is not the keys of sessions in order: select them, as in "
            "last.loc[corpus.keys], or pass last.tolist() if it is already in the order of sessions"
        )


def _iter_cases(sessions: Iterator[Session], last: Any) -> Iterator[tuple[Session, int]]:
    """Yield each target's session and index. An empty session has one target, at index 0."""
    is_per_session = isinstance(last, Iterable) and not isinstance(last, str)
    if hasattr(last, "items") and not hasattr(last, "dtype"):
        raise TypeError("last takes a number or a list of numbers in the order of sessions, not a mapping")
    counts = iter(last) if is_per_session else repeat(validate_integer("last", last, 1, 1))
    for session in sessions:
        if (count := next(counts, None)) is None:
            raise ValueError("last needs a number for each session, but it has fewer")
        length = max(len(session.items), 1)
        first = max(length - validate_integer("last", count, 1, 0), 0)
        yield from zip(repeat(session), range(first, length))
    if is_per_session and next(counts, None) is not None:
        raise ValueError("last needs a number for each session, but it has more")
