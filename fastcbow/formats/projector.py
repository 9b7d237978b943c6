"""The TensorFlow Projector's two files: tab-separated vectors in "a.tsv", and words in "a_metadata.tsv"."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fastcbow.formats import text
from fastcbow.formats.rows import WordsAndMatrix, encode_words, is_number, parse_header
from fastcbow.io.atomic_write import is_stream
from fastcbow.io.files import FilePath, get_codec, get_format_suffix, open_for_reading, open_for_writing

_WORD_COLUMNS = ("word", "words", "token", "term", "key", "name")
_MAX_COLUMNS = 100  # metadata columns that are searched for the words


def get_metadata_path(path: FilePath) -> Path:
    """Return the path to which saving writes the words."""
    if is_stream(os.fspath(path)):
        raise ValueError(f"{path}: the Projector's format is two files, so it cannot go through a stream")
    return Path(path).with_name(f"{_get_stem(path)}_metadata.tsv")


def find_metadata_file(path: FilePath) -> Path | None:
    """Return the metadata file next to `path`, under our naming convention or another tool's."""
    names = [f"{_get_stem(path)}_metadata.tsv"]
    # gensim writes a_tensor.tsv, PyTorch tensors.tsv, and TensorFlow's tutorials vectors.tsv or vecs.tsv.
    if match := re.fullmatch(r"(.*)(tensor|vector|vec|embedding)s?", _get_stem(path)):
        names += [f"{match[1]}metadata.tsv", f"{match[1]}meta.tsv"]
    codec_suffixes = ["", Path(path).suffix] if get_codec(path) else [""]
    paths = (Path(path).parent / (name + codec_suffix) for name in names for codec_suffix in codec_suffixes)
    return next(filter(os.path.isfile, paths), None)


def _get_stem(path: FilePath) -> str:
    return Path(Path(path).stem if get_codec(path) else path).stem


def is_tensor_file(path: FilePath, lines: list[str]) -> bool:
    """Return whether a file that starts with `lines` has no word column. Integers can be words."""
    first_fields = [start for line in lines if is_number(start := line.split()[0])]
    if 2 * len(first_fields) <= len(lines) or (parse_header(lines[0]) and "\t" not in lines[0]):
        return False
    if get_format_suffix(path) == ".tsv" and (
        find_metadata_file(path) or not any("." in line for line in lines)
    ):
        return True
    is_table = "\t" in lines[0] or len(lines) > 1
    return (
        is_table
        and not parse_header(lines[0])
        and 2 * sum("." in start for start in first_fields) > len(lines)
    )


def write_projector(path: FilePath, words: list[Any], matrix: np.ndarray) -> None:
    # A tab would make the Projector take the first word for a header, and it skips blank lines.
    encoded_words = encode_words(words, matrix.shape[1], r"[\t\r\n\ud800-\udfff]|^\s*$|^\ufeff")
    with open_for_writing(get_metadata_path(path)) as file:
        file.writelines(name + b"\n" for name in encoded_words)
        file.flush()  # a full disk raises here, before either file is replaced
        with open_for_writing(path) as tensor_file:
            text.write_rows(tensor_file, [b""] * len(matrix), matrix, "\t")


def read_projector(path: FilePath, limit: int | None, encoding: str, errors: str) -> WordsAndMatrix:
    if not (metadata_path := find_metadata_file(path)):
        raise ValueError(
            f"{path}: its rows are read as the Projector's vectors, whose words must be in "
            f'{get_metadata_path(path)}. If each row starts with its word, pass format="glove"'
        )
    with open_for_reading(metadata_path) as file:
        words = _parse_metadata(list(text.iter_lines(file, encoding, errors)))
    with open_for_reading(path) as file:
        lines = text.iter_lines(file, encoding, errors)
        row_numbers = count(1)
        numbered = (f"#{next(row_numbers)}\t{line}" for line in lines)
        _, matrix = text.read_rows(path, numbered, limit, has_header=False)
        # Rows past `limit` are counted too, since one label too many may shift them all.
        row_count = sum(1 for _ in lines) + next(row_numbers) - 1
        if len(words) == row_count + 1 and words[0].lower() in (*_WORD_COLUMNS, "label"):
            del words[0]
        if len(words) != row_count:
            raise ValueError(
                f"it has {row_count:,} rows, but needs {len(words):,}: one for each word in {metadata_path}"
            )
    return words[:limit], matrix


def _parse_metadata(lines: list[str]) -> list[str]:
    """Return the words in a metadata file. A file with several columns has a header."""
    if not lines or "\t" not in lines[0].rstrip("\t"):
        return [line.rstrip("\t") for line in lines]
    rows = [line.split("\t") for line in lines]

    def score_column(column: int) -> tuple[bool, ...]:
        cells = get_cells(column)
        is_named = rows[0][column].strip().lower() in _WORD_COLUMNS
        return is_named, len(set(cells)) == len(cells), not all(map(is_number, cells))

    def get_cells(column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in rows[1:]]

    return get_cells(max(range(min(len(rows[0]), _MAX_COLUMNS)), key=score_column))
