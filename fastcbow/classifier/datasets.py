"""Labeled texts: from two sequences, two columns of a table, or a file in fastText's `__label__` format."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from fastcbow.formats.fasttext_classifier import LABEL_PREFIX
from fastcbow.io import ReadOptions
from fastcbow.io.files import get_format_suffix
from fastcbow.io.lines import Chunk, open_text, read_chunks
from fastcbow.io.paths import TABLE_SUFFIXES, is_file, list_files
from fastcbow.words import is_missing, iter_python_values

# The lookbehind follows the literal, so that `re` can search for the literal alone.
LABEL_PATTERN = re.compile(rf"{LABEL_PREFIX}(?<!\S{LABEL_PREFIX})(\S*)")
# The `str` of a collection of strings, or of a list of integers.
_COLLECTION_PATTERN = re.compile(r"""[\[({]['"].*['"],?[\])}]|\[[-\d,\s]*\]""", re.DOTALL)
_TABLE_BATCH_ROWS = 2**12


class EncodedLabels(NamedTuple):
    """Text i has the labels names[indices[indptr[i] : indptr[i + 1]]]. The names are sorted."""

    names: list[Any]
    indptr: np.ndarray
    indices: np.ndarray
    is_multilabel: bool


def is_file_source(source: Any) -> bool:
    """Return whether `source` is a path, an open file, or a list of `Path` or open files."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    return is_file(source[0]) if is_list else isinstance(source, str) or is_file(source)


def read_labeled_texts(
    source: Any, column: Any, label: Any, options: ReadOptions, labels: list[Any]
) -> Iterator[Any]:
    """Yield the texts of a table or of `__label__` files. Once they are exhausted, `labels` has theirs."""
    if column is not None and label is not None:
        return chain.from_iterable(_read_table(source, column, label, options, labels))
    if column is not None or label is not None or options.header is not None or options.delimiter:
        raise ValueError("a table needs both column= and label=, which name its texts and its labels")
    if not is_file_source(source):
        raise ValueError(
            "labels= is missing: give a label for each text, or a table with column= and label=, "
            f"or the path of a file in fastText's {LABEL_PREFIX} format"
        )
    files = source if isinstance(source, list | tuple) else [source]
    _reject_tables(files, "name its texts with column= and its labels with label=")
    return chain.from_iterable(_split_labeled_lines(chunk, labels) for chunk in _read_chunks(files, options))


def read_unlabeled_lines(files: list[Any], options: ReadOptions) -> Iterator[list[str]]:
    """Yield the lines of `files` in batches, without any `__label__` words."""
    if options.header is not None or options.delimiter:
        raise ValueError("header= and delimiter= describe a table, so give column= too")
    _reject_tables(files, "name its texts with column=")
    for chunk in _read_chunks(files, options):
        yield LABEL_PATTERN.sub("", _decode_chunk(chunk)).split("\n")[:-1]


def _reject_tables(files: Iterable[Any], advice: str) -> None:
    for file in files:
        if not hasattr(file, "read") and get_format_suffix(file) in TABLE_SUFFIXES:
            raise ValueError(f"{file} is a table: {advice}")


def _read_chunks(files: Iterable[Any], options: ReadOptions) -> Iterator[Chunk]:
    return (chunk for file in list_files(files) for chunk in read_chunks(open_text(file, options)))


def _decode_chunk(chunk: Chunk) -> str:
    """Return the text of `chunk` with a line feed after each line."""
    text = chunk.decode()
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _split_labeled_lines(chunk: Chunk, labels: list[Any]) -> list[str]:
    """Return the non-blank lines without their labels. Append each one's label, or list of several."""
    parts = LABEL_PATTERN.split(_decode_chunk(chunk))
    pieces = parts[::2]
    names = parts[1::2]
    lines = "".join(pieces).split("\n")[:-1]
    line_indices = np.cumsum(np.fromiter(map(str.count, pieces, repeat("\n")), np.int64, len(names)))
    if np.array_equal(line_indices, np.arange(len(lines))) and all(names):
        labels += names
        return lines
    names_by_line: dict[int, dict[str, None]] = {}
    for index, name in zip(line_indices.tolist(), names, strict=True):
        if not name:
            raise ValueError(f"{chunk.format_location(index)} has {LABEL_PREFIX} with no name after it")
        names_by_line.setdefault(index, {})[name] = None
    for index, line in enumerate(lines):
        if index not in names_by_line and line.strip():
            raise ValueError(
                f"{chunk.format_location(index)} has no label, such as {LABEL_PREFIX}spam. "
                "If the file is a table, give column= and label="
            )
    labels += [list(names) if len(names) > 1 else next(iter(names)) for names in names_by_line.values()]
    return [lines[index] for index in names_by_line]


def _read_table(
    source: Any, column: Any, label: Any, options: ReadOptions, labels: list[Any]
) -> Iterator[list[Any]]:
    from fastcbow.corpus.sources import MISSING_CELLS
    from fastcbow.tables import ids, reader

    if column == label:
        raise ValueError(f"column= and label= must be two columns, and both are {label!r}")
    sources = reader.list_sources(source)
    is_untyped = "delimited" in map(reader.get_format, sources)
    label_arrays = []
    for texts, label_array in reader.read_columns(sources, [column, label], options, _TABLE_BATCH_ROWS):
        cells = texts.to_pylist()
        if not all(cells):  # skip the rows with neither a text nor a label, which spreadsheets export
            is_kept = [
                bool(cell) or name not in (None, "")
                for cell, name in zip(cells, label_array.to_pylist(), strict=True)
            ]
            cells = list(compress(cells, is_kept))
            label_array = label_array.filter(is_kept)
        label_arrays.append(label_array)
        if not set(map(type, cells)) <= {str, list, type(None)}:
            raise TypeError(f"the column {column!r} must hold texts or lists of tokens, not {texts.type}")
        yield [None if cell in MISSING_CELLS else cell for cell in cells] if is_untyped else cells
    if is_untyped:
        codes, names = ids.factorize(label_arrays, f"the values of the column {label!r}", is_untyped)
        labels += np.array([*names.to_pylist(), None], object)[codes].tolist()
    else:
        labels += chain.from_iterable(array.to_pylist() for array in label_arrays)


def list_labels(labels: Any) -> list[Any]:
    """Return the label, or the collection of labels, of each text."""
    shape: tuple[int, ...] = getattr(labels, "shape", ())
    if shape[1:] == (1,) and not hasattr(labels, "tocsr"):
        return np.asarray(labels, object)[:, 0].tolist()
    if isinstance(labels, str | bytes | Mapping | set) or not isinstance(labels, Iterable):
        raise TypeError(
            f"labels takes a label for each text, not {labels!r:.80}. To name a column, use label="
        )
    if hasattr(type(labels), "columns") or hasattr(labels, "tocsr"):
        raise TypeError(
            f"labels takes one column, not a {type(labels).__name__} of shape {shape}: "
            "for multi-label, pass a list of labels for each text"
        )
    if hasattr(labels, "to_list"):  # Polars would otherwise yield a Series for each list
        return labels.to_list()
    return labels.tolist() if hasattr(labels, "tolist") else list(iter_python_values(labels))


def encode_labels(labels: list[Any]) -> EncodedLabels:
    """Encode the result of `list_labels`. It is multi-label if any item is a collection."""
    collection_types = (list, tuple, set, frozenset, np.ndarray)
    is_multilabel = any(issubclass(item_type, collection_types) for item_type in set(map(type, labels)))
    indptr = np.arange(len(labels) + 1)
    values = labels
    if is_multilabel:
        lists = [item if isinstance(item, collection_types) else [item] for item in labels]
        indptr = np.cumsum([0, *map(len, lists)])
        values = list(chain.from_iterable(lists))
    names = _list_distinct_labels(values, indptr)
    codes = {name: code for code, name in enumerate(names)}
    indices = np.fromiter(map(codes.__getitem__, values), np.int32, len(values))
    if is_multilabel:
        sizes = np.diff(indptr)
        pairs = np.unique(np.repeat(np.arange(len(labels)), sizes) * len(names) + indices)
        if names == [0, 1] and sizes.min() == sizes.max() > 1:
            raise ValueError(
                "labels looks like a matrix of 0 and 1 with a column for each label: "
                "pass each text's list of labels instead, such as np.flatnonzero(row)"
            )
        indptr = pairs.searchsorted(np.arange(len(labels) + 1) * len(names))
        indices = (pairs % len(names)).astype(np.int32)
    return EncodedLabels(names, indptr, indices, is_multilabel)


def check_classes(labels: EncodedLabels) -> None:
    """Reject continuous targets and lists saved as text. Warn if most labels are unique."""
    for name in labels.names:
        if isinstance(name, float) and not name.is_integer():
            raise ValueError(
                f"labels must be classes, not continuous values such as {name}: "
                "put them into bins or, if each value is a class, convert them to strings"
            )
    if all(_COLLECTION_PATTERN.fullmatch(str(name)) for name in labels.names):
        raise ValueError(
            f"the labels are lists saved as text, such as {labels.names[0]!r:.80}. For multi-label, parse "
            "them with ast.literal_eval, or save the table as Parquet or JSON Lines, which keep lists"
        )
    text_count = len(labels.indptr) - 1
    if not labels.is_multilabel and 20 < text_count < 2 * len(labels.names):  # scikit-learn's thresholds
        warnings.warn(
            f"{text_count:,} texts have {len(labels.names):,} distinct labels, such as "
            f"{labels.names[0]!r:.80}: check that the labels are classes, and not swapped with the texts",
            stacklevel=4,
        )


def warn_about_similar_labels(names: list[Any]) -> None:
    """Warn about two labels that differ only in case, Unicode form, surrounding spaces or a final period."""
    spellings: dict[str, Any] = {}
    for name in names:
        first = spellings.setdefault(
            unicodedata.normalize("NFKC", str(name)).casefold().strip().removesuffix("."), name
        )
        if first != name:
            message = f"the labels {first!a:.80} and {name!a:.80} are two classes"
            warnings.warn(f"{message}: if they are one, spell them alike", stacklevel=4)
            return


def _list_distinct_labels(values: list[Any], indptr: np.ndarray) -> list[Any]:
    """Return the sorted distinct `values` as built-in types, or raise an error that locates a bad one."""
    try:
        distinct = list(set(values))
    except TypeError:  # an unhashable value, which is reported below
        distinct = values
    if any(is_missing(value) or (isinstance(value, str) and not value.strip()) for value in distinct):
        position = next(i for i, value in enumerate(values) if is_missing(value) or not str(value).strip())
        raise ValueError(
            f"text {indptr.searchsorted(position, 'right') - 1} (counting from 0) has a missing label, "
            f"{values[position]!r}: drop such texts, or give them a label"
        )
    names = [value.item() if isinstance(value, np.generic) else value for value in distinct]
    for name in names:
        if not isinstance(name, str | int | float):
            raise TypeError(f"each label must be a string, a number or a bool, not {name!r:.80}")
        if isinstance(name, str) != isinstance(names[0], str):
            raise TypeError(
                f"labels must be all strings or all numbers, not {names[0]!r:.80} and {name!r:.80}"
            )
    return sorted(names)
