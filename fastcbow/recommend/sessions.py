"""Validation and tokenization of the sessions that scoring and evaluation read."""

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from fastcbow.language.texts import is_corpus
from fastcbow.vectors import Vectors
from fastcbow.vectors.embedding import adapt_corpus
from fastcbow.words import is_missing, iter_python_values


class Session(NamedTuple):
    items: list[Any]
    weights: list[float] | None = None  # None if every weight is 1

    def get_prefix(self, length: int) -> "Session":
        return Session(self.items[:length], self.weights and self.weights[:length])


def iter_sessions(source: Any, name: str, vectors: Vectors) -> Iterator[Session]:
    """Yield tokenized sessions from lists or a `Corpus`. A missing session is empty."""
    if is_corpus(source):
        yield from map(Session, adapt_corpus(vectors, source).iter_items())
        return
    source_type = type(source)
    is_table = (
        hasattr(source_type, "columns")
        or hasattr(source_type, "tocsr")
        or source_type.__name__.endswith("GroupBy")
    )
    if is_table or isinstance(source, str | Mapping) or not isinstance(source, Iterable):
        raise TypeError(
            f"{name} must be lists of items, such as [[item, item], ...], not a {source_type.__name__}. "
            "For a table, pass Corpus.from_events(table, ...)"
        )
    for session in iter_python_values(source):
        yield session if isinstance(session, Session) else _parse_session(session, name, vectors)


def _parse_session(values: Any, name: str, vectors: Vectors) -> Session:
    if is_missing(values):
        return Session([])
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(
            f"each element of {name} must be a list, not {values!r:.80}; for one list, pass [items]"
        )
    items = [item for item in iter_python_values(values) if type(item) in (str, int) or not is_missing(item)]
    if any(issubclass(item_type, tuple) for item_type in set(map(type, items))):
        pairs = [_validate_pair(item, name) if isinstance(item, tuple) else (item, 1.0) for item in items]
        pairs = [pair for pair in pairs if not is_missing(pair[0])]
        if any(weight != 1 for _, weight in pairs):
            return Session(vectors.normalize_spellings([item for item, _ in pairs]), [w for _, w in pairs])
        items = [item for item, _ in pairs]
    if any(vectors.tokenizer_config):
        items = vectors.tokenizer_config.join_phrases([vectors.normalize_spellings(items)])[0]
    return Session(items)


def _validate_pair(pair: tuple[Any, ...], name: str) -> tuple[Any, float]:
    if len(pair) != 2 or not isinstance(pair[1], Real):
        raise TypeError(f"a tuple in {name} must be an (item, weight) pair, not {pair!r:.80}")
    if not math.isfinite(pair[1]):
        raise ValueError(f"a weight in {name} must be finite, but got {pair!r:.80}")
    return pair[0], float(pair[1])
