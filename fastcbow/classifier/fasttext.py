"""A classifier that fastText trained, which predicts as `fasttext predict-prob` does."""

from typing import Any

import numpy as np

from fastcbow._support.arrays import allocate_aligned, round_up
from fastcbow._support.resources import for_each_block
from fastcbow.classifier import fasttext_kernels as kernels
from fastcbow.classifier.base import Classifier, choose_job_size
from fastcbow.config import MAX_NGRAM
from fastcbow.formats.fasttext_classifier import LABEL_PREFIX, LOSS_NAMES
from fastcbow.formats.npz import Arrays, SavedModel, validate_arrays

_MAX_WORD_NGRAMS = 1000
_MAX_WEIGHT = 1e12  # below it, no sum or logit overflows float32
_CACHE_ELEMENTS = 2**17


class FastTextClassifier(Classifier):
    """Takes the parts of a saved classifier, and validates all that the kernels index by."""

    def __init__(self, words: list[Any], matrix: np.ndarray, arrays: Arrays, meta: dict[str, Any]) -> None:
        options = meta["classifier"]
        _validate_options(options)
        _validate_weights(matrix, arrays, options)
        entries = _encode_entries([*words, *options["labels"]])
        labels = (entry.decode("utf-8", "backslashreplace") for entry in entries[len(words) :])
        super().__init__((label.removeprefix(LABEL_PREFIX) for label in labels), options["loss"] == "ova")
        self._saved_state = words, matrix, arrays, meta
        self._network = _build_network(entries, matrix, arrays, options)
        self._network_fields = tuple(self._network)
        self._padded_dim = round_up(matrix.shape[1])
        self._max_cache_size = _CACHE_ELEMENTS // self._padded_dim + 1 if self._network.max_n else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._saved_state

    def select_labels(self, probabilities: np.ndarray) -> list[Any]:
        if LOSS_NAMES[self._network.loss] != "ns":
            return super().select_labels(probabilities)
        # The sigmoid table makes ties common, and fastText resolves them to the last label.
        return [self.labels[-1 - index] for index in probabilities[:, ::-1].argmax(axis=1).tolist()]

    def _get_saved_state(self) -> SavedModel:
        return self._saved_state

    def _compute_probabilities(self, texts: list[Any]) -> np.ndarray:
        probabilities = np.empty((len(texts), len(self.labels)), np.float32)
        if len(texts) == 1:
            self._predict_into(texts, probabilities)
        else:
            for_each_block(
                lambda job: self._predict_into(texts[job], probabilities[job]),
                len(texts),
                choose_job_size(texts),
            )
        return probabilities

    def _predict_into(self, texts: list[Any], probabilities: np.ndarray) -> None:
        network = self._network
        lines = [
            (text if type(text) is str else " ".join(map(str, text))).replace("\n", " ") for text in texts
        ]
        data = kernels.LINE_END.join([*lines, ""]).encode("utf-8", "surrogatepass")
        scratch = np.empty(kernels.SCRATCH_SIZE + 2 * network.word_ngrams, np.int64)
        cache = np.zeros((min(4 * len(texts), self._max_cache_size), 3), np.int64)
        hidden = np.empty((1 + len(cache), self._padded_dim), np.float32)
        logits = np.empty((3, network.output_columns.shape[1]), np.float32)
        kernels.predict_lines(
            self._network_fields, np.frombuffer(data, np.int8), scratch, cache, hidden, logits, probabilities
        )


def _validate_options(options: dict[str, Any]) -> None:
    match options:
        case {
            "labels": [_, *_],
            "loss": loss,
            "word_ngrams": int(word_ngrams),
            "subwords": [int(min_n), int(max_n)],
            "buckets": int(buckets),
        } if loss in LOSS_NAMES and 0 <= min_n < 2**31 and 0 <= max_n <= MAX_NGRAM and 0 <= buckets < 2**31:
            if not 1 <= word_ngrams <= _MAX_WORD_NGRAMS:
                raise ValueError(f"wordNgrams must be from 1 to {_MAX_WORD_NGRAMS}, got {word_ngrams}")
            if not buckets and (max_n or word_ngrams > 1):
                raise ValueError("corrupt classifier: it has n-grams, but bucket=0")
        case _:
            raise ValueError(f"corrupt classifier: no labels, or invalid options in {options!r:.200}")


def _validate_weights(matrix: np.ndarray, arrays: Arrays, options: dict[str, Any]) -> None:
    label_count = len(options["labels"])
    pruned_buckets = arrays.get("pruned_buckets")
    ngram_count = options["buckets"] if pruned_buckets is None else pruned_buckets.size // 2
    expected = {
        "ngrams": ((ngram_count, matrix.shape[1]), "float32"),
        "output": ((label_count, matrix.shape[1]), "float32"),
        "label_counts": ((label_count,), "int64"),
    } | ({} if pruned_buckets is None else {"pruned_buckets": ((ngram_count, 2), "int32")})
    validate_arrays(arrays, expected)
    for weights in matrix, arrays["ngrams"], arrays["output"]:
        if not -_MAX_WEIGHT <= weights.min(initial=0) <= weights.max(initial=0) <= _MAX_WEIGHT:
            raise ValueError(f"corrupt classifier: a weight is NaN, or its magnitude is over {_MAX_WEIGHT:g}")
    if pruned_buckets is not None:
        is_in_range = ((pruned_buckets >= 0) & (pruned_buckets < (options["buckets"], ngram_count))).all()
        if not is_in_range or len(np.unique(pruned_buckets[:, 0])) < ngram_count:
            raise ValueError(
                "corrupt classifier: a pruned bucket is repeated, or it or its row is out of range"
            )


def _encode_entries(strings: list[Any]) -> list[bytes]:
    try:
        entries = [str.encode(string, "utf-8", "surrogateescape") for string in strings]
    except (TypeError, UnicodeError):
        raise ValueError("corrupt classifier: a word or label is not a valid string") from None
    if len(set(entries)) < len(entries):
        raise ValueError("corrupt classifier: a word or label occurs more than once")
    return entries


def _build_network(
    entries: list[bytes], matrix: np.ndarray, arrays: Arrays, options: dict[str, Any]
) -> kernels.Network:
    entry_bytes = np.frombuffer(b"".join(entries), np.int8)
    entry_offsets = np.cumsum([0, *map(len, entries)], dtype=np.int64)
    min_n, max_n = options["subwords"]
    label_count, dim = arrays["output"].shape
    output_columns = allocate_aligned(dim, round_up(label_count, kernels.LOGIT_BLOCK))
    output_columns[:, :label_count] = arrays["output"].T
    ngram_matrix = np.ascontiguousarray(arrays["ngrams"])
    bucket_index = np.empty((0, 2), np.uint32)
    if (pairs := arrays.get("pruned_buckets")) is not None:
        buckets, rows = pairs[pairs[:, 0].argsort()].T
        ngram_matrix = ngram_matrix[rows]
        bucket_index = kernels.create_bucket_index(buckets)
    network = kernels.Network(
        entry_table=kernels.create_entry_table(entry_bytes, entry_offsets),
        entry_bytes=entry_bytes,
        entry_offsets=entry_offsets,
        word_sums=matrix.copy() if max_n else matrix,
        word_row_counts=np.ones(len(matrix), np.int32),
        bucket_index=bucket_index,
        ngram_matrix=ngram_matrix,
        output_columns=output_columns,
        tree=_build_tree(arrays["label_counts"].tolist() if options["loss"] == "hs" else []),
        loss=LOSS_NAMES.index(options["loss"]),
        min_n=int(min_n),
        max_n=int(max_n),
        word_ngrams=int(options["word_ngrams"]),
        buckets=int(options["buckets"]),
    )
    if max_n:
        kernels.add_subwords_to_words(
            network, np.empty(kernels.SCRATCH_SIZE, np.int64), allocate_aligned(1, round_up(dim))
        )
    return network


def _build_tree(counts: list[int]) -> np.ndarray:
    """Return the Huffman tree of descending `counts`, with ties resolved to inner nodes as in fastText."""
    label_count = len(counts)
    next_leaf = label_count - 1
    next_inner = label_count
    children: list[int] = []
    while len(children) < 2 * (label_count - 1):
        if next_inner == len(counts) or (next_leaf >= 0 and counts[next_leaf] < counts[next_inner]):
            children.append(next_leaf)
            next_leaf -= 1
        else:
            children.append(next_inner)
            next_inner += 1
        if len(children) % 2 == 0:
            counts.append(counts[children[-2]] + counts[children[-1]])
    return np.array(children, np.int32).reshape(-1, 2)
