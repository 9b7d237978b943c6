"""A column of ids, such as users, items or nodes, becomes integer codes."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NULLS = pa.array(["NULL", "\\N"])
MISSING_NUMBERS = pa.array(["", "NULL", "\\N", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "None"])


def concatenate_chunks(arrays: Iterable[Any]) -> Any:
    """Join the batches of a column. Without a common type, they become uint64 or else strings."""
    arrays = [_decode_dictionary(chunk) for array in arrays for chunk in getattr(array, "chunks", [array])]
    with suppress(pa.ArrowException):
        tables = [pa.table({"": array}) for array in arrays or [pa.nulls(0)]]
        return pa.concat_tables(tables, promote_options="permissive")[0]
    with suppress(pa.ArrowException):
        if all(pa.types.is_integer(array.type) for array in arrays):
            return pa.chunked_array([array.cast(pa.uint64()) for array in arrays])
    return pa.chunked_array([array.cast(pa.large_string()) for array in arrays])


def _decode_dictionary(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        return _decode_dictionary(array.dictionary).take(array.indices)
    if isinstance(array.type, pa.BaseExtensionType):  # such as UUIDs
        return array.storage
    if array.type == pa.string_view() and int(pa.__version__.split(".")[0]) < 18:  # which added the cast
        return pa.array(array.to_pylist(), pa.large_string())
    return array.cast(pa.large_string()) if array.type in (pa.string(), pa.string_view()) else array


def factorize(arrays: Iterable[Any], label: str, is_untyped: bool) -> tuple[np.ndarray, Any]:
    """Return each row's index among the sorted distinct ids, or -1 for a missing id; and those ids.

    `is_untyped` marks the cells of a delimited file, which become integers if that changes no spelling.
    """
    parts = []  # values, and for a dictionary-encoded chunk each row's index in them
    for chunk in (chunk for array in arrays for chunk in getattr(array, "chunks", [array])):
        if pa.types.is_dictionary(chunk.type):
            used = pc.dictionary_encode(chunk.indices)
            parts.append(
                (_decode_dictionary(chunk.dictionary).take(used.dictionary), used.indices.fill_null(-1))
            )
        else:
            parts.append((chunk, None))
    column = concatenate_chunks(_validate_ids(values, label) for values, _ in parts)
    encoded = pc.dictionary_encode(column.cast(pa.int64()) if pa.types.is_null(column.type) else column)
    encoded = encoded.combine_chunks()
    values = encoded.dictionary
    if pa.types.is_large_string(values.type):
        trimmed = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.equal(trimmed, ""), None, trimmed if is_untyped else values)
        values = _parse_cells(values, label) if is_untyped else values
    ids = pc.unique(values).drop_null().sort()
    codes = np.append(pc.index_in(values, ids).fill_null(-1), np.int32(-1)).take(
        encoded.indices.fill_null(-1)
    )
    if any(indices is not None for _, indices in parts):
        splits = np.split(codes, np.cumsum([len(values) for values, _ in parts[:-1]], dtype=int))
        codes = np.concatenate(
            [
                split if indices is None else np.append(split, np.int32(-1))[indices]
                for split, (_, indices) in zip(splits, parts, strict=True)
            ]
        )
    return codes, ids


def _validate_ids(values: Any, label: str) -> Any:
    """Return floats as integers, since pandas converts a column of integers that has a missing value."""
    if pa.types.is_nested(values.type):
        raise TypeError(f"{label} must be one id in each row, not a {values.type}")
    if not pa.types.is_floating(values.type):
        return values
    limit = 2.0 ** (np.finfo(f"float{values.type.bit_width}").nmant + 1)
    values = values.cast(pa.float64())
    values = pc.if_else(pc.is_nan(values), None, values)
    if (largest := pc.max(pc.abs(values)).as_py() or 0) >= limit:
        raise _create_rounding_error(label, largest)
    with suppress(pa.ArrowInvalid):  # some have fractions
        return values.cast(pa.int64())
    return values


def _create_rounding_error(label: str, value: Any) -> ValueError:
    return ValueError(
        f"{label} include the float {value}, which may have lost digits, so distinct ids would merge. "
        'Load and save the ids as strings or integers, as with dtype=str or dtype="Int64" in pandas'
    )


def _parse_cells(cells: Any, label: str) -> Any:
    """NULL and \\N are always missing. NA and the like are missing only among integers."""
    numbers = pc.if_else(pc.is_in(cells, MISSING_NUMBERS), None, cells)
    if pc.all(pc.match_substring_regex(numbers, r"^-?\d\.\d{18}e\+\d\d$")).as_py():  # as np.savetxt writes
        return _validate_ids(numbers.cast(pa.float64()), label)
    if len(
        rounded := cells.filter(
            pc.match_substring_regex(cells, r"^-?(\d(\.\d+)?[eE]\+\d\d|(9\d{15}|\d{17,})\.0)$")
        )
    ):
        raise _create_rounding_error(label, rounded[0])
    if pc.all(pc.match_substring_regex(numbers, r"^(0|-?[1-9]\d*)(\.0)?$")).as_py():
        for dtype in pa.int64(), pa.uint64():
            with suppress(pa.ArrowInvalid):  # out of range
                return pc.replace_substring(numbers, ".0", "").cast(dtype)
    return pc.if_else(pc.is_in(cells, _NULLS), None, cells)


def convert_to_values(ids: Any) -> list[Any]:
    """Return ids of any type as Python values."""
    if ids.type == pa.binary(16):
        return [str(UUID(bytes=value)) for value in ids.to_pylist()]
    if pa.types.is_decimal(ids.type) and ids.type.scale == 0:  # as databases export integers
        return list(map(int, ids.to_pylist()))
    return ids.to_pylist()


def convert_to_words(ids: Any, label: str) -> list[Any]:
    words = convert_to_values(ids)
    if words and type(words[0]) not in (str, int):
        raise TypeError(f"{label} must be strings or integers, not of type {ids.type}")
    return words
