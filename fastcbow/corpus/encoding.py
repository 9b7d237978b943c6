"""Encode batches of tokens as one array of token ids, a vocabulary and counts.

Each batch is first deduplicated, on any thread. Only its distinct tokens are looked up in the corpus's hash
table, in batch order, and only those that are new to the table become Python objects.
"""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import count
from typing import IO, Any, NamedTuple

import numpy as np

from fastcbow._support.arrays import stable_argsort
from fastcbow._support.jit import jit_kernel
from fastcbow._support.resources import map_in_background, map_in_threads
from fastcbow.corpus.hashtable import HashTable, PackedTokens
from fastcbow.words import SENTENCE_END

MAX_TOKEN_CHARS = 100_000
MIN_KERNEL_TOKENS = 2**11  # smaller batches run in Python, which avoids JIT compilation
SPILL_BYTES = 128 * 2**20
TOKEN_TOO_LONG_MESSAGE = f"has a token of over {MAX_TOKEN_CHARS:,} characters, which is the limit"
_BLANK_TOKEN_ID = -2


class EncodedCorpus(NamedTuple):
    ids: np.ndarray  # in order of first appearance, with SENTENCE_END after each non-empty sentence
    ranks: np.ndarray  # `corpus.words[ranks[id]]` is the word
    sentence_count: int
    max_sentence_length: int


class Timeline(NamedTuple):
    """When each event of a log occurred. The periods are numbered in order of time."""

    periods: np.ndarray  # uint16, aligned with `EncodedCorpus.ids`
    start_times: np.ndarray  # of each period: in seconds, or in the log's own unit if that is unknown
    end_times: np.ndarray


class NonEmptyMask:
    """A bit for each item or line of the source, set if it has tokens."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, int]] = []

    def add_lengths(self, lengths: np.ndarray) -> None:
        self._parts.append((np.packbits(lengths > 0), len(lengths)))

    def get_cumulative_counts(self) -> np.ndarray:
        """Return, for each item, the number of non-empty items up to and including it."""
        return np.cumsum(np.concatenate([np.unpackbits(bits, count=n) for bits, n in self._parts]), dtype=int)


class Batch(NamedTuple):
    tokens: PackedTokens | list[Any]
    ends: np.ndarray  # the token offset of each item's end; later tokens continue in the next batch
    unpack: Callable[[bytes], list[Any]]  # decodes the result of `HashTable.get_bytes_from`
    raise_with_location: Callable[[], None]  # raises an error that locates the first invalid token
    has_duplicates: bool = True  # words repeat within a batch, but the items of a large catalog rarely do


Task = Callable[[], Batch]
EncodeResult = tuple[list[Any], np.ndarray, EncodedCorpus, NonEmptyMask]


def encode_tokens(tasks: Iterable[Task], lowercase: bool, threads: int) -> EncodeResult:
    """Return the words by descending count, their counts, the token ids and the mask of non-empty items."""
    vocabulary = _Vocabulary(lowercase)
    store = _IdStore()

    counts = np.zeros(0, np.int64)

    def look_up_batch(deduplicated: tuple[Batch, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        batch, indices = deduplicated
        try:
            return indices, batch.ends, vocabulary.add_batch(batch)
        except ValueError:
            batch.raise_with_location()
            raise

    def store_batch(batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        nonlocal counts
        indices, ends, ids = batch
        counts = _grow_array(counts, ids.max(initial=0) + 1)
        output = np.empty(len(indices) + len(ends), np.int32)
        write_ids = _write_token_ids if len(output) < MIN_KERNEL_TOKENS else _write_token_ids_compiled
        store.add_ids(output[: write_ids(indices, ends, ids, counts, output)])

    # The two ordered stages have a thread each, which leaves the caller's free to read and decompress.
    map_ordered = map_in_threads if threads == 1 else map_in_background
    with (
        closing(store),
        closing(map_in_threads(_deduplicate_batch, tasks, threads)) as deduplicated,
        closing(map_ordered(look_up_batch, deduplicated, 1)) as looked_up,
    ):
        list(map_ordered(store_batch, looked_up, 1))
        ids = store.to_array()
    words, counts, ranks = vocabulary.sort_by_count(counts)
    return (
        words,
        counts,
        EncodedCorpus(ids, ranks, store.sentence_count, store.max_sentence_length),
        store.non_empty_mask,
    )


def encode_codes(chunks: Iterable[np.ndarray], names: list[Any]) -> EncodeResult:
    """Like `encode_tokens`, for chunks of indices into `names` with SENTENCE_END after each sentence."""
    table = np.zeros((len(names), 2), np.int64)
    size = 0
    with closing(_IdStore()) as store:
        for chunk in chunks:
            size = _renumber_codes(chunk, table, size)
            store.add_ids(chunk)
        ids = store.to_array()
    codes = np.argsort(table[:, 0])[len(names) - size :]
    order, ranks = _rank_by_count(table[codes, 1])
    words = [names[code] for code in codes[order].tolist()]
    return (
        words,
        table[codes[order], 1],
        EncodedCorpus(ids, ranks, store.sentence_count, store.max_sentence_length),
        store.non_empty_mask,
    )


@jit_kernel
def _renumber_codes(chunk: np.ndarray, table: np.ndarray, size: int) -> int:
    """Replace codes by ids in place and return the number of ids. table[code] is (id + 1, count)."""
    for i in range(len(chunk)):
        if chunk[i] != SENTENCE_END:
            code = np.uint32(chunk[i])
            if not table[code, 0]:
                table[code, 0] = size = size + 1
            chunk[i] = table[code, 0] - 1
            table[code, 1] += 1
    return size


def _rank_by_count(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids by descending count, and the inverse permutation."""
    order = stable_argsort(-counts)
    ranks = np.empty(len(counts), np.int32)
    ranks[order] = np.arange(len(counts))
    return order, ranks


def _deduplicate_batch(task: Task) -> tuple[Batch, np.ndarray]:
    """Run `task`. Return a batch of its distinct tokens, and each token's index in that batch."""
    batch = task()
    if isinstance(batch.tokens, list):
        return batch, np.arange(len(batch.tokens), dtype=np.int32)
    if not batch.has_duplicates:
        return batch, np.arange(len(batch.tokens.spans), dtype=np.int32)
    table = HashTable(len(batch.tokens.spans) // 6)
    indices = table.insert_tokens(batch.tokens)
    return batch._replace(tokens=table.get_tokens()), indices


def _write_token_ids(
    indices: np.ndarray, ends: np.ndarray, ids: np.ndarray, counts: np.ndarray, output: Any
) -> int:
    """Write ids[indices] to `output`, with SENTENCE_END at `ends`, and update `counts`. Return the size."""
    size = start = 0
    for item in range(len(ends) + 1):
        stop = ends[item] if item < len(ends) else len(indices)
        for i in range(start, stop):
            word = ids[np.uint32(indices[np.uint64(i)])]
            if word != _BLANK_TOKEN_ID:
                output[np.uint64(size)] = word
                size += 1
                counts[np.uint32(word)] += 1
        if item < len(ends):
            output[size] = SENTENCE_END
            size += 1
            start = stop
    return size


_write_token_ids_compiled = jit_kernel(_write_token_ids)


class _Vocabulary:
    def __init__(self, lowercase: bool) -> None:
        self._lowercase = lowercase
        self._table = HashTable(2**14)  # tokens before lowercasing
        self._table_ids = np.zeros(0, np.int32)
        # The words are a plain list for as long as each new token of the table is a new word.
        self._words: list[Any] | dict[Any, int] = []

    def add_batch(self, batch: Batch) -> np.ndarray:
        """Return the ids of the batch's tokens."""
        if isinstance(batch.tokens, list):
            ids = self._assign_ids(batch.tokens, are_distinct=not batch.tokens)
        else:
            known_count = self._table.size
            rows = self._table.insert_tokens(batch.tokens)
            new_tokens = batch.unpack(self._table.get_bytes_from(known_count))
            self._table_ids = _grow_array(self._table_ids, self._table.size)
            self._table_ids[known_count : self._table.size] = self._assign_ids(new_tokens, are_distinct=True)
            ids = rows if isinstance(self._words, list) else self._table_ids[rows]
        return ids

    def sort_by_count(self, counts: np.ndarray) -> tuple[list[Any], np.ndarray, np.ndarray]:
        del self._table  # free memory for the sorted copies
        words = np.fromiter(self._words, object, len(self._words))
        if isinstance(self._words, dict):
            words = words[1:]  # the first entry is the blank token
        order, ranks = _rank_by_count(counts[: len(words)])
        return words[order].tolist(), counts[order], ranks

    def _assign_ids(self, tokens: list[Any], are_distinct: bool) -> np.ndarray:
        words = tokens
        if tokens and isinstance(tokens[0], str):
            if max(map(len, tokens)) > MAX_TOKEN_CHARS:
                raise ValueError(f"the corpus {TOKEN_TOO_LONG_MESSAGE}")
            if not all(map(str.strip, tokens)):
                words = [token if token.strip() else "" for token in tokens]
                are_distinct = False
            if self._lowercase:
                words = list(map(str.lower, words))
        if isinstance(self._words, list):
            known_words = self._words
            known_count = len(self._words)
            if are_distinct and words == tokens:
                known_words += words
                return np.arange(known_count, len(known_words), dtype=np.int32)
            self._words = defaultdict(count(known_count).__next__, {"": _BLANK_TOKEN_ID})
            self._words.update(zip(known_words, count()))
        return np.fromiter(map(self._words.__getitem__, words), np.int32, len(words))


def _grow_array(array: np.ndarray, size: int) -> np.ndarray:
    return array if size <= len(array) else np.pad(array, (0, size))


class _IdStore:
    """Stores ids in memory, and beyond `SPILL_BYTES` in an unlinked file, which a crash cannot leak."""

    def __init__(self) -> None:
        self.sentence_count = self.max_sentence_length = 0
        self.non_empty_mask = NonEmptyMask()
        self._pending_count = 0  # tokens since the last SENTENCE_END
        self._memory = np.empty(SPILL_BYTES // 4, np.int32)  # pages are committed only when written
        self._size = 0
        self._file: IO[bytes] | None = None

    def add_ids(self, ids: np.ndarray) -> None:
        sentence_ends = np.flatnonzero(ids == SENTENCE_END)
        lengths = np.diff(np.concatenate([[-1 - self._pending_count], sentence_ends, [len(ids)]])) - 1
        self._pending_count = int(lengths[-1])
        lengths = lengths[:-1]
        self.max_sentence_length = max(self.max_sentence_length, int(lengths.max(initial=0)))
        self.sentence_count += int(np.count_nonzero(lengths))
        self.non_empty_mask.add_lengths(lengths)
        self._write_ids(ids if lengths.all() else np.delete(ids, sentence_ends[lengths == 0]))

    def to_array(self) -> np.ndarray:
        if self._file:
            return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.int32)
        self._memory.resize(self._size, refcheck=False)
        return self._memory

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # close() retries a failed write, which was already reported
                self._file.close()

    def _write_ids(self, ids: np.ndarray) -> None:
        if not self._file and self._size + len(ids) <= len(self._memory):
            self._memory[self._size : self._size + len(ids)] = ids
            self._size += len(ids)
            return
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(self._memory[: self._size].data)
                self._memory = np.empty(0, np.int32)
            self._file.write(ids.data)
            self._file.flush()
        except OSError as error:
            hint = (
                "a large corpus is stored in a temporary file, so set TMPDIR to a directory with free space"
            )
            raise OSError(error.errno, f"{error.strerror}: {hint}") from error


# Pickles of earlier releases refer to these names.
Encoded = EncodedCorpus
Items = NonEmptyMask
