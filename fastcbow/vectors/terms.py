"""Query parsing: words, vectors and weights, in every form that `Vectors` accepts."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from fastcbow.vectors.ranking import l2_normalize
from fastcbow.words import OutOfVocabularyError, WordTypeError, is_missing, is_word

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class UndefinedQueryError(ValueError):
    """The query has no direction: it is empty, zero or not finite."""


def parse_query(
    vectors: Any, query: Any, sign: int | None, normalize: bool = True
) -> tuple[list[np.ndarray], set[int]]:
    """Return the weighted vectors of `query`, and the rows of its words.

    `sign` is the default weight; if it is None, explicit weights raise `TypeError`. `normalize` L2-normalizes
    the vectors of words, but not explicit vectors.
    """
    if query is None:
        return [], set()
    items: Any = [query] if isinstance(query, str | bytes) or not isinstance(query, Iterable) else query
    if hasattr(items, "__array__"):
        items = np.asarray(items)
    items = [items] if isinstance(items, np.ndarray) and _is_vector(items) else list(items)
    terms = []
    rows = set()
    for item in [items] if _is_vector(items) else items:
        weight = sign or 1
        if _is_weighted_term(item):
            item, weight = item
            if sign is None:
                raise TypeError("only most_similar with method='add' takes (word, weight) pairs")
            if not abs(weight) <= _FLOAT32_MAX:
                raise UndefinedQueryError(f"the weight {weight!r:.80} is NaN, infinite or beyond float32")
        if is_word(item):
            row, vector = vectors._lookup_word(item)
            vector = l2_normalize(vector) if normalize else vector.astype(np.float64)
            rows.update([row] * (row >= 0))
        else:
            vector = _parse_vector(vectors.dim, item)
        terms.append(vector if weight == 1 else float(weight) * vector)
    return terms, rows


def _parse_vector(dim: int, item: Any) -> np.ndarray:
    vector = np.asarray(item)
    if vector.dtype.kind != "f" or vector.ndim != 1:
        raise TypeError(f"a query holds words (str or int) and vectors (of floats), not {item!r:.80}")
    if len(vector) != dim:
        raise ValueError(f"floats are read as a vector, which needs {dim} elements, not {len(vector)}")
    vector = vector.astype(np.float64)
    if not np.abs(vector).max() <= _FLOAT32_MAX:
        raise UndefinedQueryError("the query holds NaN, infinity or a number beyond float32")
    return vector


def compute_direction(vectors: Any, terms: list[np.ndarray], query_rows: set[int]) -> np.ndarray:
    """Return the L2-normalized sum of `terms`. `query_rows` serves to explain a zero sum."""
    if not terms:
        raise UndefinedQueryError("the query is empty: pass a word or a vector")
    total = l2_normalize(np.asarray(sum(terms)))
    if total.any():
        return total
    zero_words = [vectors._words[row] for row in sorted(query_rows) if not vectors._matrix[row].any()]
    cause = "; an out-of-vocabulary word with no known n-gram has one" * bool(
        vectors.subwords and not query_rows
    )
    cause = f"; {zero_words[0]!r:.80} has one, as has any word that had no context" if zero_words else cause
    raise UndefinedQueryError(f"the query is a zero vector, which has no neighbors{cause}")


def parse_batch_row(vectors: Any, query: Any) -> tuple[np.ndarray, set[int]] | None:
    """Return a query's direction and its words' rows, or None if it is undefined. A wrong type raises."""
    if is_missing(query):
        return None
    try:
        terms, query_rows = parse_query(vectors, query, 1)
        return compute_direction(vectors, terms, query_rows), query_rows
    except WordTypeError:
        raise
    except (OutOfVocabularyError, UndefinedQueryError):
        return None


def _is_vector(items: list[Any] | np.ndarray) -> bool:
    if isinstance(items, np.ndarray):
        return items.dtype.kind == "f" and items.ndim == 1 and len(items) > 0
    return any(isinstance(item, float | np.floating) for item in items)


def _is_weighted_term(item: Any) -> bool:
    """Return whether `item` is a (word or vector, weight) pair. A list of two numbers is a vector."""
    if not isinstance(item, tuple | list) or len(item) != 2 or not isinstance(item[1], Real):
        return False
    return isinstance(item[0], Iterable) or (isinstance(item, tuple) and is_word(item[0]))
