"""word2vec's and fastText's text format: "rows dim", then a word and its vector on each line.

GloVe's is the same without the header. Only ASCII spaces and tabs separate fields. A file is *tab-delimited*
if its words end at a tab, as Wikipedia2Vec's do. In any other, a tab may be part of a word.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, takewhile
from statistics import mode
from typing import Any, BinaryIO

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow.formats.rows import (
    HEAD_BYTES,
    MAX_ROW_LENGTH,
    RowBuffer,
    WordsAndMatrix,
    create_decode_error,
    encode_words,
    is_number,
    parse_header,
)
from fastcbow.io.files import BLOCK_BYTES, FilePath, open_for_reading, open_for_writing

KERNEL_MIN_ELEMENTS = 1 << 18  # Python parses fewer in less time than importing Numba takes
_MAX_THREADS = 4  # that format floats; more would wait for the disk
_SAMPLE_ROWS = 25  # from which the separator is inferred, and `dim` if there is no header
_STRAY_NUMBER = re.compile(r" [-+]?\d*\.\d{4}| [-+]?\d[-+.\deE]*[,;]$")  # unlike "2.0", not in a word


def write_text(path: FilePath, words: list[Any], matrix: np.ndarray, has_header: bool) -> None:
    encoded_words = encode_words(words, matrix.shape[1])
    if not has_header and (not encoded_words or str(words[0]).startswith("\ufeff")):
        raise ValueError("a GloVe file needs a first word, with no byte order mark in front; save as .npz")
    if _is_tab_delimited([f"{word} 0" for word in words[:_SAMPLE_ROWS]]):
        raise ValueError("the tabs in these words would be read back as separators; save as .npz")
    with open_for_writing(path) as file:
        if has_header:
            file.write(b"%d %d\n" % matrix.shape)
        write_rows(file, [name + b" " for name in encoded_words], matrix, " ")


def write_rows(file: BinaryIO, prefixes: list[bytes], matrix: np.ndarray, separator: str) -> None:
    """Write one line per row of `matrix`, each after its entry in `prefixes`."""
    from fastcbow._support.resources import get_cpu_count, map_in_threads
    from fastcbow.formats import decimals

    def format_block(rows: slice) -> bytes:
        numbers = decimals.format_floats(matrix[rows], separator)
        return b"".join(chain.from_iterable(zip(prefixes[rows], numbers, strict=True)))

    with closing(
        map_in_threads(format_block, split_row_blocks(matrix), min(get_cpu_count(), _MAX_THREADS))
    ) as formatted_blocks:
        for data in formatted_blocks:
            file.write(data)


def read_text(
    path: FilePath, limit: int | None, encoding: str, errors: str, has_header: bool
) -> WordsAndMatrix:
    with open_for_reading(path) as file:
        return read_rows(path, iter_lines(file, encoding, errors, has_header), limit, has_header)


def iter_lines(file: BinaryIO, encoding: str, errors: str, has_header: bool = False) -> Iterator[str]:
    """Yield the non-blank lines, without their endings.

    Unlike `io.lines`, this keeps a lone CR inside a word, reads only a few kilobytes ahead, so that `limit`
    works on a truncated archive, and accepts the binary data that format detection passes.
    """
    # A lone CR ends a line only in a file with no LF: elsewhere it is part of a word.
    newline = "\n" if b"\n" in file.read(HEAD_BYTES) else None
    file.seek(0)
    # The decoder reads ahead, so an invalid byte is escaped until its row number is known.
    text = io.TextIOWrapper(file, encoding, "surrogateescape" if errors == "strict" else errors, newline)
    row = first = 0 if has_header else 1
    try:
        while line := text.readline(MAX_ROW_LENGTH + 1):
            if len(line) > MAX_ROW_LENGTH:
                raise ValueError(f"row {row} is over the limit of {MAX_ROW_LENGTH:,} characters")
            if errors == "strict" and not line.isascii():
                line.encode()
            line = (line.removeprefix("\ufeff") if row == first else line).rstrip("\r\n")
            if line.strip(" \t"):
                yield line
                row += 1
    except UnicodeError:
        raise create_decode_error(row, encoding) from None
    finally:
        if not file.closed:
            text.detach()


def read_rows(path: FilePath, source: Iterator[str], limit: int | None, has_header: bool) -> WordsAndMatrix:
    if (first := next(source, None)) is None:
        raise ValueError("the file is empty")
    if not has_header:
        sample = [first, *islice(source, _SAMPLE_ROWS - 1)]
        rows = RowBuffer(path, _infer_dim(sample), None, limit)
    elif shape := parse_header(first):
        rows = RowBuffer(path, shape[1], shape[0], limit)
        sample = list(islice(source, _SAMPLE_ROWS if limit is None else min(limit, _SAMPLE_ROWS)))
    else:
        raise ValueError(
            'its first line is not the number of rows and the dim; without one, pass format="glove"'
        )
    is_tab_delimited = _is_tab_delimited(sample)
    for block in _batch_lines(islice(chain(sample, source), limit)):
        _parse_block(rows, block, is_tab_delimited)
    return rows.to_words_and_matrix()


def _is_tab_delimited(sample: list[str]) -> bool:
    """Return whether a number follows the first tab in most rows."""
    starts = [line.partition("\t")[2].split(maxsplit=1) for line in sample]
    return 2 * sum(is_number(fields[0]) for fields in starts if fields) > len(sample)


def _infer_dim(sample: list[str]) -> int:
    """Return the modal count of numbers per row: a word may end in a number, and a row may be corrupt."""
    is_tab_delimited = _is_tab_delimited(sample)
    if not (dim := mode(_count_numbers(line, is_tab_delimited) for line in sample)):
        raise _create_row_error(1, sample[0], "numbers", is_tab_delimited)
    label, *columns = sample[0].split(" " if sample[0].startswith(" ") else "\t")
    if columns == list(map(str, range(dim))) and (not label or (dim > 2 and "." in sample[-1])):
        raise ValueError("row 1 numbers the columns, as pandas does; remove it, or save with header=False")
    if (
        not is_tab_delimited
        and min(dim, len(sample)) > 2
        and all(_starts_with_integer(line.split()[-dim:]) for line in sample)
    ):
        raise ValueError(
            "each row's first number is its only integer, so it may be part of the word. If "
            f'it is, put a tab after each word. If not, add a first line with the number of rows and "{dim}"'
        )
    return dim


def _starts_with_integer(numbers: list[str]) -> bool:
    return numbers[0].isdecimal() and all(re.search("[.eE]", number) for number in numbers[1:])


def _count_numbers(line: str, is_tab_delimited: bool) -> int:
    word, tab, rest = line.partition("\t")
    if not (is_tab_delimited and tab):
        return _count_trailing_numbers(line)
    # With tabs between the numbers, a space may still separate the word from the first.
    return len(rest.split()) + bool(" " not in rest.strip() and re.search(r" [-+]?\d*\.\d[-+\deE]*$", word))


def _batch_lines(source: Iterable[str]) -> Iterator[list[str]]:
    block = []
    size = 0
    for line in source:
        block.append(line)
        if (size := size + len(line)) >= BLOCK_BYTES:
            yield block
            block = []
            size = 0
    yield block


def _parse_block(rows: RowBuffer, block: list[str], is_tab_delimited: bool) -> None:
    first_row = len(rows.words)
    dim = rows.dim
    for row, line in enumerate(block, first_row + 1):
        if len(line) < 2 * dim:  # bounds the allocation below by the size of the text
            raise _create_row_error(row, line, f"{dim} numbers", is_tab_delimited)
    numbers = np.empty((len(block), dim), "<f4")
    if is_tab_delimited:
        parts = [line.partition("\t") for line in block]
        words = [_strip_padding(word) for word, _, _ in parts]
        kernel_lines = [" " + rest.replace("\t", " ") for _, _, rest in parts]
    else:
        words = [line[: line.find(" ")] for line in block]
        kernel_lines = block
    unparsed_rows: Iterable[int] = range(len(block))
    if (first_row + len(block)) * dim > KERNEL_MIN_ELEMENTS:
        from fastcbow.formats import decimals

        unparsed_rows = decimals.parse_lines(kernel_lines, numbers)
    with np.errstate(over="ignore"):
        for row in unparsed_rows:
            words[row], numbers[row] = _parse_row(block[row], first_row + row + 1, rows, is_tab_delimited)
    rows.append_rows(words, numbers.tobytes())


def _parse_row(line: str, row: int, rows: RowBuffer, is_tab_delimited: bool) -> tuple[str, list[float]]:
    """Return a line's word and vector. The kernel parses only plain lines, and must agree with this."""
    word, _, rest = line.partition("\t")
    fields = rest.split() if is_tab_delimited else []
    is_too_long = False
    if len(fields) < rows.dim:
        spaced = (line.replace("\t", " ") if is_tab_delimited else line).rstrip(" \t")
        word, *fields = spaced.rsplit(" ", rows.dim)
        if "" in fields:  # columns padded with spaces
            word, *fields = re.sub(" +", " ", spaced).rsplit(" ", rows.dim)
        # Words may contain spaces, but with a header a trailing number more likely means a long row.
        is_too_long = (
            rows.declared_rows is not None and bool(_count_trailing_numbers(word)) and not word[-1].isalpha()
        )
        is_too_long |= bool(_STRAY_NUMBER.search(word))
    try:
        numbers = list(map(float, fields))
    except ValueError:
        numbers = []
    if len(numbers) != rows.dim or is_too_long:
        hint = ". If a word with a space ends in a number, put a tab after each word" * is_too_long
        raise _create_row_error(row, line, f"{rows.dim} numbers", is_tab_delimited, hint)
    return _strip_padding(word), numbers


def _strip_padding(word: str) -> str:
    return word.rstrip(" ") or word


def _count_trailing_numbers(line: str) -> int:
    return len(list(takewhile(is_number, filter(None, line.split(" ")[:0:-1]))))


def _create_row_error(
    row: int, line: str, expected: str, is_tab_delimited: bool, hint: str = ""
) -> ValueError:
    excerpt = line if len(line) < 70 else f"{line[:40]} ... {line[-25:]}"
    if re.search(r"\d[,;] ?[-+.\d][-+.\deE]*\]?\s*$", line):
        return ValueError(
            f"row {row} has commas or semicolons among its numbers, which need tabs or spaces between them "
            f"and a point as their decimal mark: {excerpt!r}"
        )
    count = _count_trailing_numbers(line.replace("\t", " ") if is_tab_delimited else line)
    return ValueError(
        f"row {row} should be a word and {expected} with {'tabs or ' * is_tab_delimited}spaces between them, "
        f"but ends in {count}: {excerpt!r}{hint}"
    )
