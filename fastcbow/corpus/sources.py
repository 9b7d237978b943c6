"""Dispatch on the type of a corpus's source, and reject the sources that would be misread."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, islice
from typing import Any

import numpy as np

from fastcbow.corpus.encoding import Task
from fastcbow.corpus.objects import (
    RawBatch,
    batch_sentences,
    create_array_tasks,
    create_token_tasks,
    describe_value,
)
from fastcbow.corpus.text import create_text_tasks
from fastcbow.corpus.text_checks import check_labels
from fastcbow.io import ReadOptions
from fastcbow.io.files import get_format_suffix
from fastcbow.io.lines import READ_BYTES, Chunk, TextStream, open_text, read_chunks, read_lines
from fastcbow.io.paths import TABLE_SUFFIXES, is_file, list_files
from fastcbow.language import tokenization_checks
from fastcbow.language.rules import Tokenizer
from fastcbow.words import is_missing, iter_python_values

_SAMPLE_TOKEN_COUNT = 5_000  # tokens that are checked for untokenized text
_BLOCK_CHARS = READ_BYTES // 3  # a Chinese character takes three bytes
_TEXT_BATCH_ROWS = 2**9
MISSING_CELLS = {"nan", "NaN", "NULL", "\\N"}


def create_tasks(
    source: Any, column: Any, tokenizer: Tokenizer, default_tokenizer: Tokenizer, options: ReadOptions
) -> tuple[Iterator[Task], bool]:
    """Return the source's tasks in order, and whether it is text, to which `default_tokenizer` applies."""
    if column is not None:
        first, source = peek_first_item(read_texts(source, column, options))
        if isinstance(first, str | None):
            return create_tokenizer_tasks(source, tokenizer or default_tokenizer), True
    elif options.header is not None or options.delimiter:
        raise ValueError("header= and delimiter= describe a table, so give column= too")
    if isinstance(source, str) or is_file(source):
        return _create_file_tasks([source], tokenizer or default_tokenizer, options), True
    _reject_container(source)
    if hasattr(type(source), "to_pylist") and (tokenizer or source.null_count):
        source = iter_python_values(source)
    if hasattr(source, "__array__") and tokenizer is None:
        array = source if np.ma.isMaskedArray(source) else np.asarray(source)
        if array.dtype.kind in "iu" and array.ndim in (1, 2):
            return create_array_tasks(np.atleast_2d(array)), False
        if array.dtype.kind != "f":  # pandas converts integers with nulls to floats, which hides the nulls
            source = array.compressed() if np.ma.isMaskedArray(array) and array.ndim == 1 else array
    first, source = peek_first_item(source)
    if is_file(first):
        return _create_file_tasks(source, tokenizer or default_tokenizer, options), True
    if isinstance(first, str) and (tokenizer is None or os.path.exists(first)):
        sample = list(islice(source, _SAMPLE_TOKEN_COUNT))
        source = chain(sample, source) if isinstance(source, Iterator) else source
        _reject_file_names(sample)
        if tokenizer is None and default_tokenizer and tokenization_checks.are_texts(sample):
            tokenizer = default_tokenizer
        elif tokenizer is None:
            check_labels(sample[:1])
            tokenization_checks.check_items(sample)
    if tokenizer:
        return create_tokenizer_tasks(source, tokenizer), True
    if isinstance(first, str | bytes) or not (first is None or isinstance(first, Iterable)):
        return create_token_tasks(batch_sentences([source])), False
    return create_token_tasks(_check_first_batch(batch_sentences(source))), False


def read_texts(source: Any, column: Any, options: ReadOptions) -> Iterator[Any]:
    """Yield the values in a table's column or, if `column` is None, the lines of some files."""
    if column is None:
        yield from (line for file in list_files(source) for line in read_lines(file, options))
        return
    from fastcbow.tables import reader

    for table in reader.list_sources(source):
        missing = MISSING_CELLS if reader.get_format(table) == "delimited" else ()
        for (values,) in reader.read_columns([table], [column], options, _TEXT_BATCH_ROWS):
            for cell in iter_python_values(values):
                if not isinstance(cell, str | list) and not is_missing(cell):
                    raise TypeError(
                        f"the column {column!r} must hold texts or lists, not {describe_value(cell)}"
                    )
                yield None if cell in missing else cell


def create_tokenizer_tasks(
    texts: Iterable[Any], tokenizer: Tokenizer, check_tokenization: bool = True
) -> Iterator[Task]:
    """Return the tasks that tokenize each text into a sentence."""
    if callable(tokenizer):
        return create_token_tasks(
            batch_sentences(
                map(tokenizer, _validate_texts(texts)), "the tokenizer's result for item {}".format
            )
        )
    return create_text_tasks(
        [TextStream("the texts", _join_lines(texts))], tokenizer, check_tokenization=check_tokenization
    )


def peek_first_item(source: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """Return the first item that is not missing (else None), and an iterable of the whole source."""
    iterator = iter(source)
    seen = []
    for item in iterator:
        seen.append(item)
        if not is_missing(item):
            return item, source if isinstance(source, list | tuple | np.ndarray) else chain(seen, iterator)
    return None, []


def _create_file_tasks(items: Iterable[Any], tokenizer: Tokenizer, options: ReadOptions) -> Iterator[Task]:
    streams = [open_text(file, options) for file in list_files(items)]
    if not callable(tokenizer):
        return create_text_tasks(
            streams, tokenizer, any(get_format_suffix(name) in TABLE_SUFFIXES for name, *_ in streams)
        )

    def tokenize_lines(chunk: Chunk) -> Iterator[RawBatch]:
        sentences = (tokenizer(line) if line.strip() else [] for line in chunk.split_lines())
        return batch_sentences(sentences, chunk.format_location)

    chunks = chain.from_iterable(map(read_chunks, streams))
    return create_token_tasks(chain.from_iterable(map(tokenize_lines, chunks)))


def _validate_texts(items: Iterable[Any]) -> Iterator[str]:
    for index, item in enumerate(items):
        if not isinstance(item, str) and not is_missing(item):
            raise TypeError(
                f"with a tokenizer each item is a text, but item {index} is {describe_value(item)}"
            )
        yield item if isinstance(item, str) else ""


def _join_lines(items: Iterable[Any]) -> Iterator[bytes]:
    """Yield the blocks of a file that would have a text on each line."""
    texts = _validate_texts(items)
    while True:
        batch = []
        size = 0
        for text in texts:
            batch.append(text)
            if (size := size + len(text) + 1) > _BLOCK_CHARS:
                break
        if not batch:
            return
        if (lines := "\n".join([*batch, ""])).count("\n") > len(batch):
            lines = "".join([text.replace("\n", " ") + "\n" for text in batch])
        for start in range(0, len(lines), _BLOCK_CHARS):
            yield lines[start : start + _BLOCK_CHARS].replace("\r", " ").encode("utf-8", "surrogatepass")


def _reject_container(source: Any) -> None:
    source_type = type(source)  # not the instance: a pandas Series has an attribute for each label
    if source_type.__name__.lower().endswith("groupby"):
        hint = 'Pass the table to Corpus.from_events, or the groups as lists: groups["item"].agg(list)'
    elif hasattr(source_type, "columns") or hasattr(source_type, "column_names"):
        hint = 'Name one column, as in Corpus(table, column="text", tokenizer="words"), '
        hint += "or call Corpus.from_events or Corpus.from_graph"
    elif isinstance(source, Mapping):
        hint = "Its keys would become the words. Pass the sentences: Corpus(source.values())"
    elif isinstance(source, Set):
        hint = "It has no order. Pass a list"
    elif hasattr(source_type, "tocsr") or hasattr(source_type, "adjacency"):
        hint = "Pass sessions as lists, or for walks on a graph call Corpus.from_graph"
    elif isinstance(source, bytes | bytearray):
        hint = "Pass data.decode().split(), or io.BytesIO(data) to read it as a file"
    elif not hasattr(source_type, "__iter__") and not hasattr(source_type, "__getitem__"):
        hint = "Pass a path, or an iterable of tokens or of sentences"
    else:
        return
    raise TypeError(f"cannot read this {source_type.__name__} as a corpus. {hint}.")


def _reject_file_names(sample: list[Any]) -> None:
    all_exist = all(isinstance(item, str) and os.path.exists(item) for item in sample)
    if all_exist and any(map(os.path.isfile, sample)):
        raise ValueError(
            f"these strings, such as {sample[0]!r}, all name files, and the names would become the words. "
            "To read the files, pass paths: Corpus([Path(name) for name in names])."
        )


def _check_first_batch(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    """Check a sample of the first batch's sentences for untokenized text."""
    batch = next(batches)
    if any(isinstance(token, str) for token in batch.get_first_token()):
        sentences = batch.sample_sentences(_SAMPLE_TOKEN_COUNT)
        check_labels(next(filter(None, sentences), []))
        tokenization_checks.check_sentences(sentences)
    yield batch
    del batch
    yield from batches
