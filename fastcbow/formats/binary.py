"""word2vec's binary format: "rows dim", then for each row a word, a space and `dim` little-endian floats.

word2vec.c ends a row with a line break, and gensim does not. gensim also writes words that contain spaces,
with no indication of which space ends the word. But floats read at the wrong offset are *implausible*, with
magnitudes that no model has, and no word follows them.
"""

import re
from typing import Any

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow.formats.rows import (
    HEAD_BYTES,
    MAX_ROW_LENGTH,
    RowBuffer,
    WordsAndMatrix,
    create_decode_error,
    encode_words,
    parse_header,
)
from fastcbow.io.files import BLOCK_BYTES, FilePath, open_for_reading, open_for_writing

_CONCLUSIVE_DIM = 16  # this many misaligned floats almost surely include an implausible one
_AMBIGUOUS_DIM = 8  # fewer misaligned floats than this may all be plausible
_LOOKAHEAD_BYTES = 1 << 13  # read past a row to determine where its word ends
_REST_OF_WORD = re.compile(rb"(?:[^\0-\x20]{0,100}+ ){1,32}")
_NEXT_WORD = re.compile(rb"[\r\n]*+([^\0-\x08\n-\x20]*+)( |\Z)")


def write_binary(path: FilePath, words: list[Any], matrix: np.ndarray) -> None:
    count, dim = matrix.shape
    encoded_words = encode_words(words, dim)
    with open_for_writing(path) as file:
        file.write(b"%d %d\n" % (count, dim))
        for rows in split_row_blocks(matrix):
            block = matrix[rows].astype("<f4", copy=False)
            parts = [b"", b" ", b"", b"\n"] * len(block)
            parts[0::4] = encoded_words[rows]
            parts[2::4] = block.view(f"V{4 * dim}").ravel().tolist()  # each row's bytes
            file.write(b"".join(parts))


def read_binary(path: FilePath, limit: int | None, encoding: str, errors: str) -> WordsAndMatrix:
    with open_for_reading(path) as file:
        shape = parse_header(file.readline(HEAD_BYTES).decode("utf-8", "replace"))
        if not shape:
            raise ValueError("a word2vec binary file starts with the number of rows and the dim")
        rows = RowBuffer(path, shape[1], shape[0], limit)
        expected_rows = shape[0] if rows.limit is None else rows.limit
        rest = b""
        has_more_data = True
        while len(rows.words) < expected_rows and has_more_data:
            has_more_data = bool(new_data := file.read(max(BLOCK_BYTES // 4, len(rest))))
            block = _BlockParser(rest + new_data, rows, encoding, has_more_data)
            if (
                len(rest := block.parse_rows(expected_rows - len(rows.words), errors))
                > MAX_ROW_LENGTH + _LOOKAHEAD_BYTES * has_more_data
            ):
                raise ValueError(f"row {len(rows.words) + 1} is over the limit of {MAX_ROW_LENGTH:,} bytes")
        if len(rows.words) < expected_rows and not _NEXT_WORD.match(rest):
            raise _create_misalignment_error(len(rows.words) + 1, rows.dim)
        if rows.limit is None and len(rows.words) == expected_rows and (rest + file.read(HEAD_BYTES)).strip():
            raise ValueError(
                f"the file has data after the {expected_rows:,} rows of dim {rows.dim} that its header "
                "declares: the header is wrong, or a word contains a space that is "
                "indistinguishable from its vector"
            )
        return rows.to_words_and_matrix()


class _BlockParser:
    """Parses a block of bytes that starts where the last of `rows` ended."""

    def __init__(self, data: bytes, rows: RowBuffer, encoding: str, has_more_data: bool) -> None:
        self.data = data
        self.rows = rows
        self.encoding = encoding
        self.vector_bytes = 4 * rows.dim
        self.max_offset = max(
            0, len(data) - self.vector_bytes - _LOOKAHEAD_BYTES * has_more_data
        )  # the last offset of a vector

    def parse_rows(self, count: int, errors: str) -> bytes:
        """Append up to `count` rows, and return the unparsed bytes."""
        dim = self.rows.dim
        keys, floats, end = self.split_rows(count, allow_spaces=False)
        if dim < _CONCLUSIVE_DIM or _count_implausible(
            np.frombuffer(floats, "<f4").reshape(-1, dim)[:, :_CONCLUSIVE_DIM]
        ):
            if _count_implausible(np.frombuffer(floats, "<f4")) >= _AMBIGUOUS_DIM and not _count_implausible(
                np.frombuffer(floats, ">f4")
            ):
                raise ValueError(
                    "the floats are big-endian, but the format is little-endian: export them as text"
                )
            split_with_spaces = self.split_rows(count, allow_spaces=True)
            # Floats that are implausible under both splits do not distinguish them.
            if not _count_implausible(np.frombuffer(split_with_spaces[1], "<f4")) or not all(
                map(self.is_word, keys)
            ):
                keys, floats, end = split_with_spaces
        if dim < _AMBIGUOUS_DIM and any(b" " in key for key in keys):
            self.reject_ambiguous_words(keys)
        try:
            self.rows.append_rows([key.decode(self.encoding, errors) for key in keys], floats)
        except UnicodeError:
            row = next(row for row, key in enumerate(keys) if not self.is_text(key))
            previous_row = np.frombuffer(floats, "<f4")[max(row - 1, 0) * dim : row * dim]
            row_number = len(self.rows.words) + row + 1
            if _count_implausible(previous_row) or not _NEXT_WORD.match(keys[row]):
                raise _create_misalignment_error(row_number, dim) from None
            raise create_decode_error(row_number, self.encoding) from None
        return self.data[end:]

    def split_rows(self, count: int, allow_spaces: bool) -> tuple[list[bytes], bytes, int]:
        """Return words, their vector bytes and the end offset. `allow_spaces` permits spaces in words."""
        data = self.data
        vector_bytes = self.vector_bytes
        max_offset = self.max_offset
        offset = 0
        keys: list[bytes] = []
        view = memoryview(data)
        floats = []
        for _ in range(count):
            if not (start := data.find(b" ", offset, max_offset) + 1):
                break
            if allow_spaces and (match := _REST_OF_WORD.match(data, start)):
                # A line break after the previous row implies one after this row.
                ending_offset = offset if keys or self.rows.words else start + vector_bytes
                start = self.find_vector_start(
                    start, match.end(), data.startswith((b"\r", b"\n"), ending_offset)
                )
            keys.append(data[offset : start - 1].lstrip(b"\r\n"))
            floats.append(view[start : (offset := start + vector_bytes)])
        return keys, b"".join(floats), offset

    def find_vector_start(self, first: int, stop: int, has_ending: bool) -> int:
        """Return `first`, the offset after a word's first space, unless a later one fits far better."""

        def score_offset(start: int) -> tuple[bool, int, int]:
            implausible_count = _count_implausible(np.frombuffer(self.data, "<f4", self.rows.dim, start))
            anomalies = implausible_count + (not self.is_text(self.data[first:start]))
            return not self.is_row_end(start + self.vector_bytes, has_ending), anomalies, start

        is_misaligned, anomalies, _ = score_offset(first)
        if not is_misaligned and not anomalies:
            return first
        stop = min(stop, len(self.data) - self.vector_bytes)
        candidates = [
            score_offset(offset + 1) for offset in range(first, stop) if self.data[offset] == ord(" ")
        ]
        for is_also_misaligned, other_anomalies, start in sorted(candidates):
            if (is_also_misaligned < is_misaligned and other_anomalies <= anomalies) or (
                is_also_misaligned == is_misaligned and 4 * other_anomalies < anomalies
            ):
                return start
        return first

    def reject_ambiguous_words(self, keys: list[bytes]) -> None:
        """Raise `ValueError` if a word could equally end at a space within its vector's bytes."""
        offset = 0
        for row, key in enumerate(keys, len(self.rows.words) + 1):
            start = self.data.index(key + b" ", offset) + len(key) + 1
            offset = start + self.vector_bytes
            if self.data.startswith((b"\n", b"\r\n"), offset):
                continue
            for space in re.finditer(
                b" ", self.data[start : min(offset, len(self.data) - self.vector_bytes)]
            ):
                alternative = start + space.end()
                if (
                    self.is_word(self.data[start : alternative - 1])
                    and self.is_row_end(alternative + self.vector_bytes, has_ending=False)
                    and not _count_implausible(np.frombuffer(self.data, "<f4", self.rows.dim, alternative))
                ):
                    raise ValueError(
                        f"its words contain spaces, and row {row} has one that may belong to either the "
                        "word or the vector. Export these vectors as text, or without spaces in the words"
                    )

    def is_row_end(self, offset: int, has_ending: bool) -> bool:
        if has_ending:
            return self.data[offset : offset + 1] in b"\r\n"
        word = _NEXT_WORD.match(self.data, offset, offset + _LOOKAHEAD_BYTES)
        return word is not None and self.is_text(word[1]) and bool(word[2] or not word[1])

    def is_word(self, key: bytes) -> bool:
        return self.is_text(key) and bool(_NEXT_WORD.fullmatch(key))

    def is_text(self, data: bytes) -> bool:
        try:
            data.decode(self.encoding)
        except UnicodeError:
            return False
        return True


def _count_implausible(floats: np.ndarray) -> int:
    magnitudes = np.abs(floats)
    return int(np.count_nonzero(~((magnitudes > 1e-12) & (magnitudes < 1e6) | (magnitudes == 0))))


def _create_misalignment_error(row: int, dim: int) -> ValueError:
    return ValueError(
        f"row {row} does not start with a word and a space. An earlier word contains a "
        "space that is indistinguishable from its vector, or the rows are not a word, a "
        f"space and {dim} float32 values"
    )
