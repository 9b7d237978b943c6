"""A reader for fastText's supervised models, `.bin` and quantized `.ftz`; there is no writer.

The result has the form in which an `.npz` stores such a classifier, which docs/formats.md describes.
"""

from typing import NamedTuple

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow._support.resources import get_memory_limit
from fastcbow.formats.fasttext import SUPERVISED, Reader
from fastcbow.formats.npz import SavedModel
from fastcbow.io.files import FilePath, open_seekable

LABEL_PREFIX = "__label__"
LOSS_NAMES = ("hs", "ns", "softmax", "ova")  # a file numbers them from 1
_CENTROID_COUNT = 256


class _ProductQuantizer(NamedTuple):
    """Each run of `width` columns is coded by one byte; the last run may be narrower (Jégou et al., 2011)."""

    dim: int
    width: int
    centroids: np.ndarray

    def decode_rows(self, codes: np.ndarray) -> np.ndarray:
        run_count = codes.shape[1]
        split = (run_count - 1) * _CENTROID_COUNT * self.width
        table = self.centroids[:split].reshape(-1, self.width)
        last_table = self.centroids[split:].reshape(_CENTROID_COUNT, -1)
        table_offsets = np.arange(run_count - 1) * _CENTROID_COUNT
        matrix = np.empty((len(codes), self.dim), np.float32)
        for rows in split_row_blocks(matrix):
            runs = table.take(codes[rows, :-1] + table_offsets, axis=0)
            matrix[rows, : -last_table.shape[1]] = runs.reshape(len(runs), -1)
            matrix[rows, -last_table.shape[1] :] = last_table[codes[rows, -1]]
        return matrix


class _QuantizedMatrix(NamedTuple):
    quantizer: _ProductQuantizer
    codes: np.ndarray
    norms: "_QuantizedMatrix | None"  # with -qnorm, a one-column matrix of each row's factor

    def decode(self) -> np.ndarray:
        if (size := 4 * len(self.codes) * self.quantizer.dim) > get_memory_limit():
            raise ValueError(
                f"this fastText model needs {size / 1e9:,.0f} GB once decoded, more than the RAM"
            )
        matrix = self.quantizer.decode_rows(self.codes)
        if self.norms:
            with np.errstate(over="ignore", invalid="ignore"):  # the classifier rejects such weights
                matrix *= self.norms.decode()
        return matrix


def read_supervised_model(path: FilePath) -> SavedModel:
    with open_seekable(path, mmap=False) as file:
        return _ClassifierReader(file).read_classifier()


class _ClassifierReader(Reader):
    """Parses the whole file before it allocates a matrix."""

    def read_classifier(self) -> SavedModel:
        header = self.read_header()
        if header.model != SUPERVISED:
            raise ValueError("this fastText model has word vectors but no labels: open it with fastcbow.load")
        if not self.has_magic:
            raise ValueError(
                "this classifier is from before May 2017, in a format that fastText itself no longer reads. "
                "Only its word vectors can be read, with fastcbow.load"
            )
        entries, counts, pruned_buckets = self.read_dictionary(header)
        ngram_count = header.buckets if pruned_buckets is None else len(pruned_buckets)
        (is_quantized,) = self.unpack_values("?")
        stored_input = self.locate_matrix(is_quantized, header.word_count + ngram_count, header.dim)
        (has_quantized_output,) = self.unpack_values("?")
        stored_output = self.locate_matrix(
            is_quantized and has_quantized_output, header.label_count, header.dim
        )

        matrix = self.load_matrix(stored_input, header.word_count + ngram_count, header.dim)
        arrays = {
            "ngrams": matrix[header.word_count :],
            "output": self.load_matrix(stored_output, header.label_count, header.dim),
            "label_counts": counts[header.word_count :].copy(),
        }
        arrays |= {} if pruned_buckets is None else {"pruned_buckets": pruned_buckets}
        strings = [entry.decode("utf-8", "surrogateescape") for entry in entries]
        options = {
            "type": "fasttext",
            "labels": strings[header.word_count :],
            "loss": LOSS_NAMES[header.loss - 1],
            "word_ngrams": max(header.word_ngrams, 1),
            "subwords": [header.min_n, header.max_n if max(header.min_n, 1) <= header.max_n else 0],
            "buckets": header.buckets,
        }
        return strings[: header.word_count], matrix[: header.word_count], arrays, {"classifier": options}

    def locate_matrix(self, is_quantized: bool, row_count: int, dim: int) -> _QuantizedMatrix | int:
        """Advance past a matrix. Return its parts if it is quantized, or else the offset of its data."""
        if not is_quantized:
            return self.skip_matrix(row_count, dim)
        (has_norms,) = self.unpack_values("?")
        self.read_shape(row_count, dim)
        codes = self.read_array("u1", *self.unpack_values("<I"))
        quantizer, run_count = self.read_quantizer(dim)
        if len(codes) != row_count * run_count:
            raise ValueError(
                f"this fastText model is corrupt: {len(codes)} codes for {row_count} rows of {run_count}"
            )
        norms = None
        if has_norms:
            norm_codes = self.read_array("u1", row_count)
            norms = _QuantizedMatrix(self.read_quantizer(1)[0], norm_codes[:, None], None)
        return _QuantizedMatrix(quantizer, codes.reshape(row_count, run_count), norms)

    def read_quantizer(self, dim: int) -> tuple[_ProductQuantizer, int]:
        stored_dim, run_count, width, last_width = self.unpack_values("<4i")
        if (
            run_count < 1
            or not 0 < last_width <= width
            or not dim == stored_dim == (run_count - 1) * width + last_width
        ):
            raise ValueError(
                f"this fastText model is corrupt: a quantizer with dim={stored_dim}, nsubq={run_count}, "
                f"dsub={width} and lastdsub={last_width} contradicts dim={dim}"
            )
        return _ProductQuantizer(dim, width, self.read_array("<f4", dim * _CENTROID_COUNT)), run_count

    def load_matrix(self, stored: _QuantizedMatrix | int, row_count: int, dim: int) -> np.ndarray:
        if isinstance(stored, _QuantizedMatrix):
            return stored.decode()
        self.read_into(matrix := np.empty((row_count, dim), "<f4"), stored)
        return matrix
