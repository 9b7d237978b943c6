"""Validation of an argument that has a raw text or a list of tokens for each item."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastcbow.words import is_missing, iter_python_values


def is_corpus(value: object) -> bool:
    """Return whether `value` is a `Corpus`, without importing that class, which would import Numba."""
    return isinstance(value, getattr(sys.modules.get("fastcbow.corpus"), "Corpus", ()))


def iter_text_items(items: Any, name: str) -> Iterable[Any]:
    """Return an iterable of `items`, or raise `TypeError` if the argument `name` is a table or one text."""
    if isinstance(items, Mapping) or hasattr(type(items), "columns"):
        raise TypeError(
            f"{name} must not be a {type(items).__name__}: pass one column, such as "
            'table["text"], or values()'
        )
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(
            f"{name} must be a list of texts or of token lists, such as [text], not {items!r:.80}"
        )
    return iter_python_values(items)


def convert_to_tokens(item: Any) -> list[Any]:
    """Return an item that is not a `str` as a list of tokens. A missing item has none."""
    if is_missing(item):
        return []
    if isinstance(item, bytes | Mapping) or not isinstance(item, Iterable):
        raise TypeError(f"each text must be a list of tokens, or a str, not {item!r:.80}")
    return item.tolist() if type(item) is np.ndarray else list(item)
