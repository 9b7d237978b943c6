"""Delimited text files, in one pass. PyArrow parses the rows, and every cell is a string."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fastcbow.io import ReadOptions
from fastcbow.io.lines import count_lines, open_text, read_chunks

DELIMITERS = "\t,;|"
MAX_QUOTED_ROW_BYTES = 2**24
_UNIT_SEPARATOR = "\x1f"  # replaces a delimiter of several bytes, and delimits a single column
_SAMPLE_LINE_COUNT = 1000


class Row(NamedTuple):
    cells: list[str]
    delimiter: str
    start: int  # the index of its first line
    stop: int

    @property
    def value_count(self) -> int:
        return sum(map(bool, self.cells))


def read_blocks(file: Any, options: ReadOptions) -> Iterator[bytes]:
    return (chunk.decode().encode("utf-8", "replace") for chunk in read_chunks(open_text(file, options)))


def sample_lines(blocks: Iterator[bytes]) -> tuple[list[str], Iterator[bytes]]:
    """Return the first lines, and all the blocks again. Excel's `sep=` line is removed."""
    head = re.sub(rb"\Asep=.\r?\n", b"", b"".join(islice(blocks, 2)))
    if not head.strip():
        raise ValueError("the file is empty")
    return list(map(bytes.decode, head.splitlines()[:_SAMPLE_LINE_COUNT])), chain([head], blocks)


def find_column(column: Any, names: list[Any]) -> int:
    """Return the index of a column: by its name, else by its name in any case, else as a position."""
    indices = [index for index, name in enumerate(names) if name == column]
    if isinstance(column, str) and not indices:
        indices = [index for index, name in enumerate(names) if str(name).casefold() == column.casefold()]
    elif not indices and column in range(len(names)) and all(isinstance(name, str) for name in names):
        indices = [column]
    if len(indices) > 1:
        raise ValueError(f"the table has several columns named {column!r}")
    if not indices:
        hint = '. If its cells are not split, give the delimiter, as in delimiter="::"' * (len(names) == 1)
        raise ValueError(f"the table has no column {column!r}, but has {str(names)[1:-1]:.300}{hint}")
    return indices[0]


def find_header(lines: list[str], names: list[str], delimiters: list[str]) -> Row:
    """Return the first row that has these names and more values than every row above it, which is a title."""
    expected = set(map(str.casefold, names))
    matches = []
    for delimiter in delimiters:
        rows = _split_rows(lines, delimiter)
        value_count = 0
        for row in rows:
            has_names = row.value_count > value_count and expected <= set(map(str.casefold, row.cells))
            is_padded = len(row.cells) > 1 and not any(row.cells[1:])
            if has_names and not (is_padded and any(other.value_count > 1 for other in rows)):
                matches.append(row)
            value_count = max(value_count, row.value_count)
    if not matches:
        first_rows = [row for delimiter in delimiters for row in _split_rows(lines, delimiter)[:1]]
        cells = max((row.cells for row in first_rows), key=len, default=[])
        absent = [name for name in names if name not in cells] or names
        raise ValueError(
            f"the table has no column {absent[0]!r}, but has {str(cells)[1:-1]:.300} in its first row. "
            "If the header is missing, give each column's position from 0. For another delimiter, give "
            'it as in delimiter="::"'
        )
    return min(matches, key=lambda row: (len(row.cells) == 1 or row.stop == len(lines), row.start))


def find_first_row(lines: list[str], delimiters: list[str]) -> Row:
    """Return the first row, split by the one delimiter that fits the file. A tab wins a tie."""
    counts = {line.count("::") for line in lines if line}
    if len(delimiters) > 1 and len(counts) == 1 and 0 not in counts:
        raise ValueError(f'every line has "::", as in {lines[0]!r:.80}: give delimiter="::" or another')
    candidates = []
    for delimiter in delimiters:
        if (rows := _split_rows(lines, delimiter)) and len(rows[0].cells) > 1:
            is_ragged = any(len(row.cells) != len(rows[0].cells) for row in rows[:-1] + rows[1:2])
            candidates.append(((is_ragged, delimiter != "\t"), rows[0]))
    best = [row for rank, row in candidates if rank == min(candidates)[0]]
    if len(best) > 1:
        choices = " or ".join(f'delimiter="{row.delimiter}"' for row in best)
        raise ValueError(f"the line {lines[best[0].start]!r:.80} can be split in two ways: give {choices}")
    return best[0] if best else Row(lines[:1], _UNIT_SEPARATOR, 0, 1)


def _split_rows(lines: list[str], delimiter: str) -> list[Row]:
    """Return the rows that are not blank. From a malformed row on, quotes are ordinary characters."""
    if delimiter == " ":  # spaces around another delimiter are padding
        lines = [re.sub(" ?([,;|]) ?", r"\1", " ".join(line.split())) for line in lines]
    character = _get_character(delimiter)
    reader = csv.reader(
        (line.replace(delimiter, character) for line in lines), delimiter=character, strict=True
    )
    rows = [Row([], delimiter, 0, 0)]
    with suppress(csv.Error):
        for cells in reader:
            rows.append(Row(cells, delimiter, rows[-1].stop, reader.line_num))
    rows += [Row(lines[i].split(delimiter), delimiter, i, i + 1) for i in range(rows[-1].stop, len(lines))]
    rows = [row._replace(cells=[cell.strip().strip('"') for cell in row.cells]) for row in rows]
    return [row for row in rows if row.value_count]


def _get_character(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else _UNIT_SEPARATOR


def read_delimited(file: Any, columns: Sequence[Any], options: ReadOptions) -> Iterator[list[Any]]:
    lines, blocks = sample_lines(read_blocks(file, options))
    delimiters = [options.delimiter] if options.delimiter else list(DELIMITERS)
    if (names := [column for column in columns if isinstance(column, str)]) and options.header is False:
        raise ValueError(f"with header=False, give each column's position from 0, not the name {names[0]!r}")
    first_row = find_header(lines, names, delimiters) if names else find_first_row(lines, delimiters)
    indices = [find_column(column, first_row.cells) for column in columns]
    return parse_rows(blocks, first_row, bool(names or options.header), indices)


def parse_rows(
    blocks: Iterator[bytes], first_row: Row, has_header: bool, indices: Sequence[int]
) -> Iterator[list[Any]]:
    """Yield batches of the columns at `indices`. A copy of the header, as in joined files, is no row."""
    names = list(map(str, range(len(first_row.cells))))
    delimiter = _get_character(first_row.delimiter) if len(names) > 1 else _UNIT_SEPARATOR
    skipped_count = first_row.stop if has_header else first_row.start
    blocks = chain([b"".join(next(blocks).splitlines(keepends=True)[skipped_count:])], blocks)
    is_replaced = len(names) > 1 and delimiter != first_row.delimiter
    if is_replaced:
        blocks = (block.replace(first_row.delimiter.encode(), delimiter.encode()) for block in blocks)
    for data, is_quoted in _align_to_rows(blocks, delimiter, skipped_count + 1):
        table = _parse_block(data, names, indices, delimiter, is_quoted)
        columns = [table[names[index]].chunk(0) for index in indices if len(table)]
        if is_replaced:
            columns = [pc.replace_substring(column, delimiter, first_row.delimiter) for column in columns]
        if not is_quoted:  # well-formed quoted cells have the same value in every block
            columns = list(map(_unquote, columns))
        if has_header and len(columns) > 1 and first_row.cells[indices[0]].encode() in data:
            columns = remove_header(columns, [first_row.cells[index] for index in indices])
        if columns:
            yield columns


def remove_header(columns: list[Any], names: list[str]) -> list[Any]:
    is_data = False
    for name, column in zip(names, columns, strict=True):
        is_data = pc.or_(is_data, pc.not_equal(pc.utf8_trim(column, ' \t"\xa0\ufeff'), name))
    return [column.filter(is_data) for column in columns]


def _unquote(cells: Any) -> Any:
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^"([^"]|"")*"$'), unquoted, cells)


def _align_to_rows(blocks: Iterator[bytes], delimiter: str, line: int) -> Iterator[tuple[bytes, bool]]:
    """Yield whole rows, and whether their quotes are well-formed. PyArrow does not check that."""
    separator = f"\\x{ord(delimiter):02x}"
    # In TSV, quotes around both a tab and a line break belong to different rows.
    quoted = r'"(?:[^"\t]|"")*"|"(?:[^"\r\n]|"")*"' if delimiter == "\t" else '"(?:[^"]|"")*"'
    cell = rf'(?:{quoted}|[^"{separator}\r\n][^{separator}\r\n]*|)'
    rows = rf"\A(?:(?:{cell}{separator})*{cell}[\r\n])+"
    pending = b""
    for block in chain(filter(None, blocks), [b""]):
        data = pending + block
        pending = pc.replace_substring_regex(data, rows, "").as_py() if b'"' in data else b""
        if complete := data[: len(data) - len(pending)]:
            yield complete, True
            line += count_lines(complete)
        if len(pending) > (MAX_QUOTED_ROW_BYTES if block else 0):
            if delimiter != "\t":  # many programs write TSV without quoting
                raise ValueError(
                    f"line {line} has a cell that opens with a quote and does not end with one within "
                    f"{MAX_QUOTED_ROW_BYTES:,} bytes. Quote the whole cell, and double each quote inside it"
                    + """. In Spark, save with .option("escape", '"')"""
                    * (b'\\"' in pending)
                )
            yield pending, False
            pending = b""


def _parse_block(
    data: bytes, names: list[str], indices: Sequence[int], delimiter: str, is_quoted: bool
) -> Any:
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=is_quoted and '"',
                ignore_empty_lines=len(names) > 1,  # in a single column, a blank line is an empty cell
                invalid_row_handler=lambda row: "error" if row.text.strip(delimiter + " \t") else "skip",
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                include_columns=[names[index] for index in set(indices)],
            ),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{re.sub('^.*?(?=Expected)', '', str(error)):.200}. Every row needs {len(names)} cells: quote a "
            f"cell that holds {delimiter!r}, or give delimiter="
        ) from None
