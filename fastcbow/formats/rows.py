"""Code shared by the formats that store a word and its vector in each row."""

import os
import re
import warnings
from typing import Any

import numpy as np

from fastcbow.io.files import FilePath, find_nonfinite_row, get_codec

MAX_ROW_LENGTH = 1 << 24  # in bytes or characters; enough for a million elements
MAX_FLOAT_LENGTH = 16  # in characters, of a float that we write, including its separator
HEAD_BYTES = 1 << 16  # the prefix of a file from which its format is detected

WordsAndMatrix = tuple[list[str], np.ndarray]


def parse_header(line: str) -> tuple[int, int] | None:
    """Return the row count and the dimensionality in a word2vec header line, or None if it is not one."""
    match = re.fullmatch(r"([0-9]{1,30})[ \t]+([0-9]{1,30})", line.lstrip("\ufeff").strip())
    return (int(match[1]), int(match[2])) if match else None


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def encode_words(
    words: list[Any], dim: int, invalid_pattern: str = r"[ \r\n\ud800-\udfff]|^$"
) -> list[bytes]:
    """Encode `words` as UTF-8. One that matches `invalid_pattern` would not round-trip, and is rejected."""
    texts = [str(word) for word in words]
    is_invalid = re.compile(invalid_pattern).search
    for word in texts:
        if is_invalid(word) or 4 * len(word) + MAX_FLOAT_LENGTH * dim >= MAX_ROW_LENGTH:
            raise ValueError(
                f"this format cannot store the word {word!r:.80}: it is empty or too long, or has a "
                "space, a line break or a surrogate. Save as .npz, which stores any string"
            )
    return [word.encode() for word in texts]


def create_decode_error(row: int, encoding: str) -> ValueError:
    return ValueError(
        f"row {row} is not {encoding} text. Pass encoding= if the file has another, or "
        'errors="replace" if a word is truncated inside a character'
    )


class RowBuffer:
    """The rows read so far. Memory grows with the file's contents, never with its declared row count."""

    def __init__(self, path: FilePath, dim: int, declared_rows: int | None, limit: int | None) -> None:
        if not 0 < dim <= MAX_ROW_LENGTH // MAX_FLOAT_LENGTH:
            raise ValueError(
                f"a row must have from 1 to {MAX_ROW_LENGTH // MAX_FLOAT_LENGTH:,} numbers, not {dim:,}"
            )
        self.dim = dim
        self.declared_rows = declared_rows
        self.limit = limit if declared_rows is None or limit is None or limit < declared_rows else None
        self.words: list[str] = []
        self._data = bytearray()
        element_count = dim * (
            0 if declared_rows is None else declared_rows if self.limit is None else self.limit
        )
        if not get_codec(path) and 2 * element_count > os.path.getsize(path):
            raise ValueError(
                f"the file is truncated: too short for its header's {declared_rows:,} rows of {dim:,} numbers"
            )

    def append_rows(self, words: list[str], data: bytes) -> None:
        self.words += words
        self._data += data
        # GloVe appends an "<unk>" row, which its header does not count.
        if self.declared_rows is not None and self.words[self.declared_rows :] not in ([], ["<unk>"]):
            raise ValueError(f"it has more rows than the {self.declared_rows:,} that its header declares")

    def to_words_and_matrix(self) -> WordsAndMatrix:
        words = self.words
        if self.declared_rows is not None and len(words) < (
            self.declared_rows if self.limit is None else self.limit
        ):
            raise ValueError(
                f"the file is truncated: its header declares {self.declared_rows:,} rows, but it "
                f"has {len(words):,}"
            )
        matrix = np.frombuffer(self._data, "<f4").reshape(len(words), self.dim)
        if (row := find_nonfinite_row(matrix)) is not None:
            raise ValueError(
                f"row {row + 1} ({words[row]!r:.80}) holds NaN, infinity or a number beyond float32"
            )
        return words, matrix


def drop_duplicate_words(path: FilePath, words: list[str], matrix: np.ndarray) -> WordsAndMatrix:
    """Keep the first row of each word, with a warning if there are duplicates."""
    if len(set(words)) == len(words):
        return words, matrix
    first_rows: dict[str, int] = {}
    duplicates = [word for row, word in enumerate(words) if first_rows.setdefault(word, row) != row]
    warnings.warn(
        f"{path}: {duplicates[0]!r:.80} occurs more than once. The first row of a word is kept; "
        f"duplicate rows dropped: {len(duplicates):,}",
        stacklevel=4,  # the caller of `load`
    )
    return list(first_rows), matrix[list(first_rows.values())]
