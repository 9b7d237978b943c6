"""A table of items becomes (item, feature) pairs. A cell is the feature "column=value"."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcbow.io import parse_read_options
from fastcbow.tables import delimited, ids, reader

_INDEX_COLUMN_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # of an index that pandas saved


def read_feature_table(table: Any) -> tuple[list[Any], list[str], np.ndarray, np.ndarray, str]:
    """Return the items, the feature names, each pair's item index and feature index, and the item column."""
    index_names = [name for name in getattr(getattr(table, "index", None), "names", []) if name is not None]
    if index_names and not set(index_names) <= {*table.columns[:1], *_INDEX_COLUMN_NAMES}:
        raise ValueError(
            f"features has the index {index_names!r:.80}, but the items must be its first column: pass "
            "features.reset_index() if the index holds them, or else features.reset_index(drop=True)"
        )
    sources = reader.list_sources(table)
    is_untyped = "delimited" in map(reader.get_format, sources)
    names, batches = zip(*map(_read_table, sources), strict=True)
    if any(other != names[0] for other in names):
        raise ValueError("every file of features must have the same columns")
    item_column, *columns = ([batch[i] for part in batches for batch in part] for i in range(len(names[0])))
    label = f"the items of features, in its first column {names[0][0]!r},"
    item_codes, items = ids.factorize(item_column, label, is_untyped)
    features: list[str] = []
    pairs = []
    for name, arrays in zip(names[0][1:], columns, strict=True):
        column = ids.concatenate_chunks(arrays).combine_chunks()
        rows = item_codes
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            rows = rows.repeat(np.asarray(pc.list_value_length(column).fill_null(0)))
            column = column.flatten()
        codes, values = ids.factorize([column], f"the values of the column {name!r}", is_untyped)
        is_complete = (rows >= 0) & (codes >= 0)
        pairs.append(np.stack([rows[is_complete], len(features) + codes[is_complete]]))
        features += (f"{name}={value}" for value in values.to_pylist())
    rows, feature_indices = np.hstack(pairs)
    return ids.convert_to_words(items, label), features, rows, feature_indices, str(names[0][0])


def _read_table(source: Any) -> tuple[list[Any], list[list[Any]]]:
    """Return the names of a table's columns, and its batches of columns."""
    options = parse_read_options("utf-8", "strict", None, None)
    with reader.prefix_errors(source):
        if reader.get_format(source) != "delimited":
            names = _select_names(reader.get_column_names(source, options))
            return names, list(reader.read_columns([source], names, options))
        lines, blocks = delimited.sample_lines(delimited.read_blocks(source, options))
        header = delimited.find_first_row(lines, list(delimited.DELIMITERS))
        names = _select_names(header.cells)
        if names[0].isdecimal():
            raise ValueError(f"a file of features needs a header, but its first row is {header.cells!r:.200}")
        indices = [delimited.find_column(name, header.cells) for name in names]
        return names, list(delimited.parse_rows(blocks, header, True, indices))


def _select_names(names: list[Any]) -> list[Any]:
    names = [name for name in names if name not in _INDEX_COLUMN_NAMES]
    if len(names) < 2:
        raise ValueError(f"features needs a column of items and then columns of features, not {names!r:.200}")
    return names
