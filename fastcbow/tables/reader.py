"""The table reader: columns of a DataFrame, an Arrow table, or CSV, JSON Lines or Parquet files."""

import json
import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from fastcbow.io import ReadOptions
from fastcbow.io.files import get_codec, get_format_suffix
from fastcbow.io.lines import read_lines
from fastcbow.io.paths import is_file, list_files
from fastcbow.tables.delimited import find_column, read_delimited
from fastcbow.words import is_word

_JSON_BATCH_ROWS = 2**12
_PARQUET_BATCH_VALUES = 2**18  # in each column, counting the elements of lists
_PARQUET_BATCH_BYTES = 2**24  # in each column


def read_columns(
    sources: list[Any], columns: Sequence[Any], options: ReadOptions, batch_rows: int = 2**18
) -> Iterator[list[Any]]:
    """Yield an Arrow array for each of `columns`, a batch at a time. `batch_rows` limits Parquet's."""
    if not all(isinstance(column, Hashable) and not isinstance(column, bool) for column in columns):
        raise TypeError(f"each column is given by one name or position, not by {columns!s:.80}")
    for source in sources:
        with prefix_errors(source):
            if (table_format := get_format(source)) == "delimited":
                yield from read_delimited(source, columns, options)
            elif table_format == "json":
                yield from _read_json(source, columns, options)
            elif table_format == "parquet":
                yield from _read_parquet(source, columns, batch_rows)
            else:
                names = get_column_names(source, options)
                yield [_convert_column(source[names[find_column(name, names)]], name) for name in columns]


def list_sources(table: Any) -> list[Any]:
    """Return a table's files, or the table itself if it is in memory."""
    items = table if isinstance(table, list | tuple) else [table]
    if not items or not all(isinstance(item, str) or get_format(item) != "memory" for item in items):
        return [table]
    if not (files := list_files(items, are_tables=True)):
        raise ValueError(f"{items[0]} holds no file")
    return [file for file in files if not _is_empty_partition(file)] or files


def _is_empty_partition(file: Any) -> bool:
    """Spark writes empty text files. An empty Parquet or compressed file is truncated."""
    is_text = (
        isinstance(file, Path) and file.is_file() and not get_codec(file) and get_format(file) != "parquet"
    )
    return is_text and not file.stat().st_size


def get_format(source: Any) -> str:
    if hasattr(type(source), "columns") or not is_file(source):
        return "memory"
    name = str(getattr(source, "name", ""))
    if re.search(r"(?i)\.(parquet|pq|parq)(\.(gz|gzip|snappy|zstd?|br|brotli|lz4))?$", name):
        return "parquet"
    if isinstance(source, Path) and source.is_file():
        with open(source, "rb") as file:
            if file.read(5) == b"PAR1\x15":  # the magic number, and the start of a page header
                return "parquet"
    return "json" if get_format_suffix(name) in (".jsonl", ".ndjson", ".json") else "delimited"


def get_column_names(source: Any, options: ReadOptions) -> list[Any]:
    """Return the names of a table that is not delimited text."""
    if get_format(source) == "parquet":
        from pyarrow.parquet import read_schema

        return read_schema(source).names
    if isinstance(source, Path):
        return _list_keys(list(islice(_read_records(source, options), _JSON_BATCH_ROWS)))
    if hasattr(type(source), "collect"):
        raise TypeError("this table is lazy: pass table.collect()")
    if not isinstance(source, dict) and not hasattr(type(source), "columns"):
        raise TypeError(f"a table is a DataFrame, an Arrow table or a path, not a {type(source).__name__}")
    is_arrow = isinstance(source, pa.Table | pa.RecordBatch)
    return list(source.column_names if is_arrow else getattr(source, "columns", source))


@contextmanager
def prefix_errors(source: Any) -> Iterator[None]:
    """Turn an error in a file's contents into a ValueError that starts with its name."""
    try:
        yield
    except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
        name = source if isinstance(source, Path) else getattr(source, "name", "the open file")
        if (
            get_format(source) == "memory"
            or getattr(error, "errno", None)
            or str(error).startswith(str(name))
        ):
            raise
        raise ValueError(f"{name}: {error}") from None


def _convert_column(values: Any, name: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if (
        hasattr(type(values), "to_arrow") and str(values.dtype) != "Object"
    ):  # Polars exports objects' addresses
        return values.to_arrow()
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(values, from_pandas=True)
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        if not any(isinstance(value, UUID) for value in values):  # PyArrow 16 would call int() on them
            return pa.array(values, pa.uint64(), from_pandas=True)
    try:  # mixed ids become strings, and the lone surrogate of a truncated emoji becomes U+FFFD
        values = [
            re.sub("[\ud800-\udfff]", "\ufffd", str(value))
            if is_word(value) or isinstance(value, UUID)
            else value
            for value in values
        ]
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"the values of the column {name!r} must be all of one type: {error}") from None


def _read_parquet(file: Any, columns: Sequence[Any], batch_rows: int) -> Iterator[list[Any]]:
    """In a partitioned table, a directory named column=value holds the rows with that value."""
    from pyarrow.parquet import ParquetFile, read_metadata

    directories = re.findall(r"([^/=]+)=([^/]*)/", file.as_posix()) if isinstance(file, Path) else []
    partition = {
        unquote(name): pa.scalar(
            None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value), pa.string()
        )
        for name, value in directories
    }
    metadata = read_metadata(file)
    schema = metadata.schema
    stored = schema.to_arrow_schema().names
    names = stored + [name for name in partition if name not in stored]
    names = [names[find_column(column, names)] for column in columns]
    batch_rows = _limit_batch_rows(metadata, names, batch_rows)
    with ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=2**20) as parquet:
        wrapped = {
            field.path: ParquetFile(file).read([field.path])[0]
            for field in schema
            if field.physical_type == "INT96" and field.path in names
        }
        for batch in parquet.iter_batches(batch_rows, columns=[name for name in stored if name in names]):
            arrays = {
                name: batch[name] if name in stored else pa.repeat(partition[name], len(batch))
                for name in names
            }
            for name, times in wrapped.items():
                arrays[name] = _restore_nanoseconds(batch[name], times[: len(batch)])
                wrapped[name] = times[len(batch) :]
            yield [arrays[name] for name in names]


def _limit_batch_rows(metadata: Any, names: list[str], batch_rows: int) -> int:
    """Reduce `batch_rows` for long rows, by the mean row size in each row group of the columns `names`."""
    prefixes = tuple(f"{name}." for name in names)
    leaves = [i for i, field in enumerate(metadata.schema) if f"{field.path}.".startswith(prefixes)]
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, leaves):
            if not column.num_values:
                continue
            batch_count = max(
                column.num_values / _PARQUET_BATCH_VALUES,
                column.total_uncompressed_size / _PARQUET_BATCH_BYTES,
            )
            batch_rows = min(batch_rows, math.ceil(group.num_rows / batch_count))
    return batch_rows


def _restore_nanoseconds(microseconds: Any, wrapped: Any) -> Any:
    """No Arrow timestamp has both the range and the precision of INT96, but ISO 8601 does."""
    remainders = pc.subtract(wrapped.cast(pa.int64()), pc.multiply(microseconds.cast(pa.int64()), 1000))
    if not pc.max(remainders).as_py():
        return microseconds
    digits = pc.utf8_lpad(remainders.cast(pa.string()), 3, "0")
    return pc.binary_join_element_wise(microseconds.cast(pa.string()), digits, "")


def _read_json(file: Any, columns: Sequence[Any], options: ReadOptions) -> Iterator[list[Any]]:
    """PyArrow's own reader rejects a file in which any other field changes its type."""
    records = _read_records(file, options)
    batch = list(islice(records, _JSON_BATCH_ROWS))
    keys = _list_keys(batch)
    names = [column if isinstance(column, str) else keys[find_column(column, keys)] for column in columns]
    absent = names
    while batch:
        absent = [name for name in absent if not any(name in record for record in batch)]
        yield [_convert_column([record.get(name) for record in batch], name) for name in names]
        batch = list(islice(records, _JSON_BATCH_ROWS))
    if absent:
        raise ValueError(f"the table has no column {absent[0]!r}, but has {str(keys)[1:-1]:.300}")


def _list_keys(records: list[dict[str, Any]]) -> list[str]:
    return list({key: None for record in records for key in record})


def _read_records(file: Any, options: ReadOptions) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(read_lines(file, options), 1):
        record = None
        with suppress(ValueError, RecursionError):
            record = json.loads(line.strip())
        if isinstance(record, dict):
            yield record
        elif line.strip():
            raise ValueError(f"line {number} is not one JSON object, as JSON Lines needs: {line!r:.80}")
