"""A reader for fastText's `.bin` models; there is no writer. All values are little-endian.

A file has a magic number and a version, the options, the dictionary, and then the input and output matrices.
The input matrix has a row for each word and then one for each n-gram bucket. Files from before 2017 lack the
magic number, the version and the quantization fields.
"""

import mmap as memory_map
import re
import struct
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from fastcbow.config import MAX_NGRAM
from fastcbow.formats.npz import SavedModel
from fastcbow.formats.rows import MAX_ROW_LENGTH, create_decode_error, drop_duplicate_words
from fastcbow.io.files import FilePath, find_nonfinite_row, open_for_reading, open_seekable

MAGIC = struct.pack("<i", 793712314)
_VERSION = 12
SUPERVISED = 3
_OPTIONS = struct.Struct("<i16x6i12x3i8x")
_FLORET_OPTIONS = struct.Struct("<i16x6i20x3i8x")  # floret adds its mode and its hash count
_ENTRY = re.compile(rb"(?s)([^\0]{0,400000}+)\0(.{8})[\0\1]|")  # a word, its count and its type; or empty
_MIN_ENTRY_BYTES = 10


class _Header(NamedTuple):
    dim: int
    word_ngrams: int
    loss: int
    model: int
    buckets: int
    min_n: int
    max_n: int
    entry_count: int  # words plus labels
    word_count: int
    label_count: int

    def is_valid(self) -> bool:
        are_counts_valid = min(self[2:]) >= 0 and self.entry_count == self.word_count + self.label_count
        return (
            are_counts_valid
            and 0 < self.dim < MAX_ROW_LENGTH
            and 1 <= self.loss <= 4
            and 1 <= self.model <= 3
        )

    @property
    def used_buckets(self) -> int:
        """The bucket count, or 0 without character n-grams: buckets then hold a classifier's word n-grams."""
        return self.buckets if max(self.min_n, 1) <= self.max_n else 0


class FastTextParts(NamedTuple):
    """What composing word vectors needs besides the word rows and the n-gram rows."""

    rows: np.ndarray  # each word's row in the input matrix
    raw_words: dict[int, bytes]  # by row, the stored bytes of words that differ from their UTF-8 encoding


def is_model(head: bytes) -> bool:
    has_full_header = len(head) >= _OPTIONS.size
    return head.startswith(MAGIC) or (has_full_header and _Header(*_OPTIONS.unpack_from(head)).is_valid())


def is_model_file(path: FilePath) -> bool:
    with open_for_reading(path) as file:
        return is_model(file.read(_OPTIONS.size))


def read_fasttext(path: FilePath, limit: int | None, encoding: str, errors: str, mmap: bool) -> SavedModel:
    with open_seekable(path, mmap) as file:
        encoded_words, counts, matrix, header = Reader(file).read_model(limit, mmap)
        words = []
        for row, encoded_word in enumerate(encoded_words, 1):
            try:
                words.append(encoded_word.decode(encoding, errors))
            except UnicodeError:
                raise create_decode_error(row, encoding) from None
    raw_words = {
        row: raw for row, raw in enumerate(encoded_words) if words[row].encode("utf-8", "replace") != raw
    }
    words, rows = drop_duplicate_words(path, words, np.arange(len(words)))
    arrays = {"counts": np.append(counts[rows], counts[len(encoded_words) :].sum()).clip(0)}
    meta: dict[str, Any] = {"parts": FastTextParts(rows, raw_words)}
    if header.used_buckets:
        arrays["subwords"] = matrix[len(matrix) - header.buckets :]
        meta["subwords"] = [max(header.min_n, 1), header.max_n, header.buckets, False]
    return words, matrix[: len(encoded_words)], arrays, meta


class Reader:
    """Checks every declared size against the file size before allocating."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.data = memory_map.mmap(file.fileno(), 0, access=memory_map.ACCESS_READ)
        self.offset = 0
        self.has_magic = self.data[:4] == MAGIC

    def read_model(
        self, limit: int | None, mmap: bool
    ) -> tuple[list[bytes], np.ndarray, np.ndarray, _Header]:
        header = self.read_header()
        entries, counts, _ = self.read_dictionary(header)
        encoded_words = entries[: header.word_count]
        counts = counts[: header.word_count]
        if self.has_magic and self.unpack_values("?")[0]:
            raise ValueError(
                "this fastText model is quantized (.ftz): open it with load_classifier, or for its word "
                "vectors load the .bin that it was made from"
            )
        start = self.skip_matrix(header.word_count + header.buckets, header.dim)
        self.offset += self.has_magic  # the output's quantization flag, which needs a quantized input
        self.skip_matrix(None, header.dim)
        if mmap:
            values = np.frombuffer(self.data, "<f4", (header.word_count + header.buckets) * header.dim, start)
            return encoded_words[:limit], counts, values.reshape(-1, header.dim), header
        row_count = len(encoded_words[:limit])
        matrix = np.empty((row_count + header.used_buckets, header.dim), "<f4")
        for rows, first in (matrix[:row_count], 0), (matrix[row_count:], header.word_count):
            self.read_into(rows, start + 4 * header.dim * first)
        if find_nonfinite_row(matrix) is not None:
            raise ValueError("this fastText model holds NaN or infinity")
        return encoded_words[:limit], counts, matrix, header

    def unpack_values(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.data, self.skip_bytes(struct.calcsize(layout)))

    def skip_bytes(self, size: int) -> int:
        """Advance by `size` bytes, and return the offset of the first."""
        self.check_remaining(size)
        self.offset += size
        return self.offset - size

    def check_remaining(self, size: int) -> None:
        if size > len(self.data) - self.offset:
            raise ValueError("this fastText model is truncated")

    def read_array(self, dtype: str, size: int) -> np.ndarray:
        start = self.skip_bytes(size * np.dtype(dtype).itemsize)
        self.read_into(array := np.empty(size, dtype), start)
        return array

    def read_into(self, array: np.ndarray, offset: int) -> None:
        self.file.seek(offset)
        self.file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]

    def read_header(self) -> _Header:
        (version,) = self.unpack_values("<4xi") if self.has_magic else (0,)
        if version > _VERSION:
            raise ValueError(
                f"this fastText model has format version {version}; the latest supported is {_VERSION}"
            )
        header = _Header(*self.unpack_values(_OPTIONS.format))
        if not header.is_valid():
            self.offset -= _OPTIONS.size
            if self.has_magic and _Header(*self.unpack_values(_FLORET_OPTIONS.format)).is_valid():
                raise ValueError(
                    "this is a floret model, whose format differs from fastText's. Load the .vec file that "
                    "floret writes beside it, or exports with save_vectors"
                )
            raise ValueError(f"this is not a fastText model, or it is corrupt: invalid {header}")
        if header.model == SUPERVISED and version < _VERSION:  # these had no n-grams, regardless of maxn
            return header._replace(max_n=0)
        if header.max_n > MAX_NGRAM:
            raise ValueError(f"its n-grams have up to {header.max_n} characters; the limit is {MAX_NGRAM}")
        return header

    def read_dictionary(self, header: _Header) -> tuple[list[bytes], np.ndarray, np.ndarray | None]:
        """Return the words and labels, their counts, and if the model is pruned its (bucket, row) pairs."""
        (pruned_count,) = self.unpack_values("<q") if self.has_magic else (-1,)
        self.check_remaining(header.entry_count * _MIN_ENTRY_BYTES)
        encoded_words = list[bytes]()
        counts = bytearray()
        for entry in islice(_ENTRY.finditer(self.data, self.offset), header.entry_count):
            if not entry[2]:
                raise ValueError(
                    f"this fastText model is truncated or corrupt at word {len(encoded_words) + 1:,}"
                )
            encoded_words.append(entry[1])
            counts += entry[2]
            self.offset = entry.end()
        pairs = self.read_array("<i4", 2 * pruned_count).reshape(-1, 2) if pruned_count >= 0 else None
        return encoded_words, np.frombuffer(counts, "<i8"), pairs

    def read_shape(self, row_count: int | None, dim: int) -> int:
        """Validate a matrix's shape, and return its row count. If `row_count` is None, any is valid."""
        shape = self.unpack_values("<2q")
        if shape != (abs(shape[0]) if row_count is None else row_count, dim):
            raise ValueError(f"this fastText model is corrupt: matrix shape {shape} contradicts its header")
        return shape[0]

    def skip_matrix(self, row_count: int | None, dim: int) -> int:
        """Skip a float32 matrix, and return the offset of its data."""
        return self.skip_bytes(4 * self.read_shape(row_count, dim) * dim)


# Pickles of earlier releases refer to this name.
Parts = FastTextParts
