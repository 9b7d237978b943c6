"""The argument `features=`: a mapping or a table becomes a sparse matrix of items by features."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcbow.io.paths import is_file
from fastcbow.words import has_word_type, is_missing, parse_integer_id, validate_words

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Catalog(NamedTuple):
    items: list[Any]
    names: list[str]  # of the features
    incidence: "csr_array"  # 1 where an item (row) has a feature (column)
    item_column: str = ""  # the name of the first column, if the source is a table

    @classmethod
    def from_pairs(
        cls, items: list[Any], names: list[str], rows: Any, columns: Any, item_column: str = ""
    ) -> "Catalog":
        """Item `rows[i]` has feature `columns[i]`. A repeated pair counts once."""
        from scipy.sparse import csr_array

        incidence = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(items), len(names)))
        incidence.data[:] = 1
        return cls(items, names, incidence, item_column)

    def select_items(self, items: Sequence[Any]) -> "csr_array":
        """Return the incidence row of each of `items`, which is empty if the catalog lacks the item."""
        index = dict(zip(self.items, count()))
        incidence = self.incidence.copy()
        incidence.resize(len(self.items) + 1, len(self.names))
        return incidence[np.fromiter(map(index.get, items, repeat(len(self.items))), np.intp, len(items))]

    def drop_items(self, items: Container[Any]) -> "Catalog":
        rows = [row for row, item in enumerate(self.items) if item not in items]
        return Catalog([self.items[row] for row in rows], self.names, self.incidence[np.array(rows, np.intp)])

    def update_items(self, other: "Catalog") -> "Catalog":
        """Return this catalog with the rows of `other` replaced or appended. Old indices stay valid."""
        items, item_indices = _factorize_values(self.items + other.items)
        names, name_indices = _factorize_values(self.names + other.names)
        new_rows = item_indices[len(self.items) :]
        old = self.incidence.tocoo()
        new = other.incidence.tocoo()
        is_kept = ~np.isin(old.row, new_rows)
        rows = np.append(old.row[is_kept], new_rows[new.row])
        columns = np.append(old.col[is_kept], name_indices[len(self.names) :][new.col])
        return self.from_pairs(items, names, rows, columns)

    def match_words(self, words: Sequence[Any], lowercase: bool) -> "Catalog":
        """Spell the items as a vocabulary of `words` does, unless it has integers and an item is not one."""
        items = self.items
        if items and not has_word_type(items[0], words):
            converted = list(map(str if isinstance(words[0], str) else parse_integer_id, items))
            items = converted if list(map(str, converted)) == list(map(str, items)) else items
        if not (lowercase and items and isinstance(items[0], str)):
            return self._replace(items=items)
        items, rows = _factorize_values(list(map(str.lower, items)))
        pairs = self.incidence.tocoo()
        return self.from_pairs(items, self.names, rows[pairs.row], pairs.col, self.item_column)

    def check_item_column(self, words: Sequence[Any]) -> None:
        """Raise `ValueError` if another column of the table has more of `words` than the first has."""
        if not self.item_column:
            return
        spellings = set(map(str, words))
        cells = (name.partition("=") for name in self.names)
        match_counts = Counter({self.item_column: len(spellings.intersection(map(str, self.items)))})
        match_counts.update(column for column, _, value in cells if value in spellings)
        if (column := max(match_counts, key=match_counts.__getitem__)) != self.item_column:
            raise ValueError(
                f"the first column of features must be the item, but {self.item_column!r} has "
                f"{match_counts[self.item_column]:,} of the corpus's items and {column!r} has "
                f"{match_counts[column]:,}: put {column!r} first or, if it is a feature, pass a mapping"
            )

    def check_feature_names(self, known_names: list[str]) -> None:
        """Validate this catalog as an addition to a model whose features are `known_names`."""
        prefix = f"{self.item_column}="
        if self.item_column and any(name.startswith(prefix) for name in known_names):
            raise ValueError(
                f"the first column of features must be the item, but {self.item_column!r} is a feature "
                "of the model"
            )
        if self.names and known_names and set(self.names).isdisjoint(known_names):
            warnings.warn(
                f"none of the given features, such as {self.names[0]!r:.80}, is among the model's, such as "
                f"{known_names[0]!r:.80}, so a new item with no events may get a zero vector",
                stacklevel=3,
            )

    def check_item_type(self, words: Sequence[Any]) -> None:
        if self.items and not has_word_type(self.items[0], words):
            item = next(item for item in self.items if str(parse_integer_id(item)) != item)
            raise TypeError(
                f"features has the item {item!r:.80}, but the vocabulary has integers such as {words[0]}: "
                "remove that item, train with ids that are strings, or put the ids in the first column"
            )


def read_catalog(source: Any) -> Catalog:
    """Read a mapping from item to a list of strings, or a table whose first column is the item."""
    if isinstance(source, Catalog):
        return source
    if hasattr(type(source), "columns") or isinstance(source, str) or is_file(source):
        from fastcbow.tables.features import read_feature_table

        return Catalog.from_pairs(*read_feature_table(source))
    if not hasattr(source, "items"):
        raise TypeError(
            "features takes a mapping from each item to a list of strings, or a table whose first column is "
            f"the item, not {source!r:.80}"
        )
    try:
        items = validate_words(item for item, _ in source.items())
    except (TypeError, ValueError) as error:
        raise type(error)(f"the keys of features are invalid: {error}") from None
    lists = [
        values if type(values) is list else _convert_to_list(item, values) for item, values in source.items()
    ]
    values = list(chain.from_iterable(lists))
    rows = np.repeat(np.arange(len(items)), np.fromiter(map(len, lists), np.intp, len(lists)))
    if not all(issubclass(value_type, str) for value_type in set(map(type, values))):
        index = next(index for index, value in enumerate(values) if not isinstance(value, str))
        raise TypeError(
            f"features[{items[rows[index]]!r:.80}] must hold strings, such as 'brand=7', not "
            f"{values[index]!r:.80}. A dict is a mapping from items; pass a table as a DataFrame"
        )
    names, columns = _factorize_values(values)
    return Catalog.from_pairs(items, list(map(str, names)), rows, columns)


def _convert_to_list(item: Any, values: Any) -> list[Any]:
    if is_missing(values):
        return []
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__iter__"):
        raise TypeError(
            f"features[{item!r:.80}] must be a list of strings, such as ['brand=7'], not {values!r:.80}"
        )
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)


def _factorize_values(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values in order of first occurrence, and each value's index among them."""
    index: dict[Any, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(index.__getitem__, values), np.intp, len(values))
    return list(index), indices
