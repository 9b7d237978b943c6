"""Parquet tables with the columns `word` and `vector`, as vector databases import them."""

from itertools import count
from typing import Any

import numpy as np

from fastcbow._support.extras import require_extra
from fastcbow.formats.rows import RowBuffer, WordsAndMatrix
from fastcbow.io.files import FilePath, open_for_writing, open_seekable

MAGIC = b"PAR1\x15"  # the signature, then the first Thrift field: "PAR1" alone could be a word
_COLUMNS = ["word", "vector"]
_ELEMENTS_PER_ROW_GROUP = 1 << 22
_ROWS_PER_BATCH = 1024


def import_pyarrow() -> Any:
    with require_extra("tables"):
        import pyarrow.parquet
    return pyarrow


def write_parquet(path: FilePath, words: list[Any], matrix: np.ndarray) -> None:
    pyarrow = import_pyarrow()
    dim = matrix.shape[1]
    try:
        has_integers = bool(words) and isinstance(words[0], int)
        word_type = ("uint64" if max(words) >= 2**63 else "int64") if has_integers else "string"
        word_column = pyarrow.array(words, word_type)
    except (OverflowError, UnicodeError):
        raise ValueError(
            "Parquet cannot store a word with a surrogate, or integers that need more than 64 bits. "
            "Save as .npz, which stores any string or integer"
        ) from None
    schema = pyarrow.schema({"word": word_column.type, "vector": pyarrow.list_(pyarrow.float32(), dim)})
    row_count = max(_ELEMENTS_PER_ROW_GROUP // dim, 1)
    with (
        open_for_writing(path) as file,
        pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer,
    ):
        for start in range(0, len(words), row_count):
            rows = slice(start, start + row_count)
            vectors = pyarrow.FixedSizeListArray.from_arrays(matrix[rows].ravel(), dim)
            writer.write_table(pyarrow.table([word_column[rows], vectors], schema=schema))


def read_parquet(path: FilePath, limit: int | None) -> WordsAndMatrix:
    pyarrow = import_pyarrow()
    with open_seekable(path, mmap=False) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            return _read_rows(path, table, limit)
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise ValueError(f"this Parquet file is truncated or corrupt ({error})") from None


def _read_rows(path: FilePath, table: Any, limit: int | None) -> WordsAndMatrix:
    schema = table.schema_arrow
    _validate_schema(schema)
    dim = getattr(schema.field("vector").type, "list_size", None)
    buffer = None if dim is None else RowBuffer(path, dim, None, limit)
    for batch in table.iter_batches(_ROWS_PER_BATCH, columns=_COLUMNS, use_threads=False):
        buffer = buffer or RowBuffer(path, len(batch["vector"][0].as_py() or ()), None, limit)
        _append_batch(buffer, batch if limit is None else batch[: limit - len(buffer.words)])
        if len(buffer.words) == limit:
            break
    if buffer is None:
        raise ValueError("the table has no rows, so the dimensionality of its vectors is unknown")
    return buffer.to_words_and_matrix()


def _validate_schema(schema: Any) -> None:
    types = import_pyarrow().types
    if any(schema.names.count(name) != 1 for name in _COLUMNS):
        raise ValueError(
            f"a Parquet table of vectors needs the columns 'word' and 'vector', but this has "
            f"{schema.names!r:.200}: rename them, or pass them to Vectors(words, matrix)"
        )
    word_type = schema.field("word").type
    word_type = word_type.value_type if types.is_dictionary(word_type) else word_type
    if not (types.is_integer(word_type) or str(word_type) in ("string", "large_string", "string_view")):
        raise ValueError(f"the column 'word' must hold strings or integers, not {word_type}")
    vector_type = schema.field("vector").type
    is_list = types.is_list(vector_type) or types.is_large_list(vector_type)
    element_type = vector_type.value_type if is_list or types.is_fixed_size_list(vector_type) else None
    if element_type is None or not (types.is_floating(element_type) or types.is_integer(element_type)):
        raise ValueError(f"the column 'vector' must hold lists of numbers, not {vector_type}")


def _append_batch(buffer: RowBuffer, batch: Any) -> None:
    words = batch["word"].to_pylist()
    lengths = batch["vector"].value_lengths().to_pylist()
    for row, word, length in zip(count(len(buffer.words) + 1), words, lengths):
        if word is None:
            raise ValueError(f"row {row} has a null word")
        if length != buffer.dim:
            raise ValueError(f"row {row} ({word!r:.80}) has {length or 0} numbers, expected {buffer.dim}")
    with np.errstate(over="ignore", invalid="ignore"):  # the buffer rejects infinities, and nulls as NaN
        elements = batch["vector"].flatten().to_numpy(zero_copy_only=False).astype("<f4", copy=False)
    buffer.append_rows(words, elements.tobytes())
