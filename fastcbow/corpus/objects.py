"""Convert tokenized input (lists, generators, arrays) to batches."""

import operator
import random
import reprlib
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import partial, reduce
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.jit import jit_kernel, trailing_zeros
from fastcbow._support.simd import match_byte_range
from fastcbow.corpus.encoding import MAX_TOKEN_CHARS, MIN_KERNEL_TOKENS, TOKEN_TOO_LONG_MESSAGE, Batch, Task
from fastcbow.corpus.hashtable import SEPARATOR, PackedTokens, pad_bytes
from fastcbow.words import is_missing

BATCH_TOKENS = 2**17
_PREFETCH_SENTENCES = 512  # sentences
_NON_SENTENCE_TYPES = (str, bytes, bytearray, Mapping, Set)


class RawBatch(NamedTuple):
    """Unvalidated tokens, the offsets of their sentence ends, and the first token's source location."""

    chunks: list[Any]  # lists or tuples of tokens
    ends: list[int]
    first_sentence: int
    position: int
    format_sentence: Callable[[int], str]

    def concatenate_chunks(self) -> list[Any]:
        return self.chunks[0] if len(self.chunks) == 1 else reduce(operator.iadd, self.chunks, [])

    def sample_sentences(self, token_count: int) -> list[Any]:
        """Return a uniform sample of the sentences, with about `token_count` tokens in total."""
        starts = [0, *self.ends]
        count = len(self.ends)
        offsets = [0, *accumulate(map(len, self.chunks))]
        selected = random.Random(0).sample(range(count), min(count, token_count * count // offsets[-1] + 2))
        sentences = []
        for index in sorted(selected):
            chunk_index = min(bisect_right(offsets, starts[index]), len(self.chunks)) - 1
            sentences.append(
                self.chunks[chunk_index][
                    starts[index] - offsets[chunk_index] : starts[index + 1] - offsets[chunk_index]
                ]
            )
        return sentences

    def get_first_token(self) -> list[Any]:
        """Return a list of the first token, or an empty list."""
        return list(islice(chain.from_iterable(self.chunks), 1))

    def raise_with_location(self, convert_token: Callable[[Any], Any]) -> None:
        for index, token in enumerate(self.concatenate_chunks()):
            try:
                token = convert_token(token)
            except TypeError:
                rule = "tokens must be all str or all int"
                raise TypeError(
                    f"{self._format_location(index)} holds {describe_value(token)}, but {rule}"
                ) from None
            if isinstance(token, str) and len(token) > MAX_TOKEN_CHARS:
                raise ValueError(f"{self._format_location(index)} {TOKEN_TOO_LONG_MESSAGE}")

    def _format_location(self, index: int) -> str:
        ended_count = bisect_right(self.ends, index)
        position = index - self.ends[ended_count - 1] if ended_count else index + self.position
        return f"{self.format_sentence(self.first_sentence + ended_count)}, position {position}"


def describe_value(item: Any) -> str:
    return f"{reprlib.repr(item)} ({type(item).__name__})"


def batch_sentences(
    sentences: Iterable[Any], format_sentence: Callable[[int], str] = "sentence {}".format
) -> Iterator[RawBatch]:
    """Group sentences into batches of about `BATCH_TOKENS` tokens.

    A generator may reuse or invalidate a sentence, so each is copied before the next is requested. The
    sentences of a list are not copied, which would take almost as long as encoding them.
    """
    are_stable = type(sentences) in (list, tuple)
    if are_stable:  # a slice fetches its items from memory all at once
        sentences = chain.from_iterable(_iter_slices(sentences, _PREFETCH_SENTENCES))

    def start_batch(sentence: int, position: int) -> tuple[RawBatch, Callable[[Any], None], list[int], int]:
        batch = RawBatch([[]], [], sentence, position, format_sentence)
        return batch, batch.chunks.append if are_stable else batch.chunks[0].extend, batch.ends, 0

    batch, append_tokens, ends, size = start_batch(0, 0)
    for sentence in sentences:
        sentence_type = type(sentence)
        if (sentence_type is list or sentence_type is tuple) and (
            new_size := size + len(sentence)
        ) < BATCH_TOKENS:
            append_tokens(sentence)
            size = new_size
        elif (
            sentence_type is np.ndarray
            and sentence.ndim
            and (new_size := size + len(sentence)) < BATCH_TOKENS
        ):
            append_tokens(sentence.tolist())
            size = new_size
        elif not is_missing(sentence):
            sentence_index = batch.first_sentence + len(ends)
            position_in_sentence = 0
            for chunk in _split_sentence(sentence, format_sentence(sentence_index)):
                append_tokens(chunk)
                size = size + len(chunk)
                position_in_sentence = position_in_sentence + len(chunk)
                if size >= BATCH_TOKENS:
                    yield batch
                    batch, append_tokens, ends, size = start_batch(sentence_index, position_in_sentence)
        ends.append(size)
    yield batch


def _split_sentence(sentence: Any, location: str) -> Iterator[Any]:
    if isinstance(sentence, _NON_SENTENCE_TYPES) or not np.iterable(sentence):
        raise TypeError(
            f"{location} must be a list of tokens, such as text.split(), not {describe_value(sentence)}"
        )
    if isinstance(sentence, np.ndarray):
        array = sentence.compressed() if hasattr(sentence, "compressed") else sentence
        return (chunk.tolist() for chunk in _iter_slices(array, BATCH_TOKENS))
    if isinstance(sentence, list):
        return _iter_slices(sentence, BATCH_TOKENS)
    iterator = iter(sentence)
    return iter(lambda: list(islice(iterator, BATCH_TOKENS)), [])


def _iter_slices(items: Any, size: int) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))


def create_token_tasks(batches: Iterable[RawBatch]) -> Iterator[Task]:
    use_kernels = False  # once the kernels are compiled, they are faster for a short last batch too
    convert_token: Any = None  # converts to the first token's type, str or int, or raises TypeError
    for batch in batches:
        if (size := sum(map(len, batch.chunks))) and not convert_token:
            convert_token = str.__str__ if isinstance(batch.get_first_token()[0], str) else operator.index
        use_kernels |= size >= MIN_KERNEL_TOKENS
        yield _create_task(batch, convert_token or str.__str__, size if use_kernels else 0)


def _create_task(batch: RawBatch, convert_token: Callable[[Any], Any], size: int) -> Task:
    """`size` is the number of tokens if the batch uses the kernels, and otherwise 0."""
    ends = np.fromiter(batch.ends, np.int64, len(batch.ends))
    raise_with_location = partial(batch.raise_with_location, convert_token)
    try:
        if size and convert_token is operator.index:
            integers = np.frombuffer(struct.Struct(f"{size}q").pack(*batch.concatenate_chunks()), np.int64)
            return partial(_create_integer_batch, integers, ends)
        if size:
            join = chr(SEPARATOR).join
            return partial(
                _create_string_batch,
                join([*map(join, filter(None, batch.chunks)), ""]),
                size,
                batch,
                ends,
                raise_with_location,
            )
    except (TypeError, struct.error):
        pass  # an invalid token, which is reported below, or an integer beyond 64 bits
    try:
        words = list(map(convert_token, batch.concatenate_chunks()))
    except TypeError:
        raise_with_location()
        raise
    return lambda: Batch(words, ends, _unpack_strings, raise_with_location)


def _create_string_batch(
    joined: str, size: int, batch: RawBatch, ends: np.ndarray, raise_with_location: Callable[[], None]
) -> Batch:
    tokens = PackedTokens(pad_bytes(joined.encode("utf-8", "surrogatepass")), np.empty((size, 2), np.int64))
    if not _find_spans(*tokens):  # a token contains SEPARATOR
        return Batch(
            list(map(str.__str__, batch.concatenate_chunks())), ends, _unpack_strings, raise_with_location
        )
    return Batch(tokens, ends, _unpack_strings, raise_with_location)


@jit_kernel
def _find_spans(data: np.ndarray, spans: np.ndarray) -> bool:
    """Fill `spans` with the tokens that end at each SEPARATOR. Return False if there are too many."""
    span_count = start = 0
    for offset in range(0, len(data) - 63, 64):
        bits = match_byte_range(data, offset, SEPARATOR, SEPARATOR)
        while bits:
            if span_count == len(spans):
                return False
            stop = offset + int(np.int64(trailing_zeros(bits)))
            bits &= bits - np.uint64(1)
            spans[np.uint64(span_count), 0] = start
            spans[np.uint64(span_count), 1] = stop
            span_count += 1
            start = stop + 1
    return True


def _unpack_strings(data: bytes) -> list[str]:
    return data.decode("utf-8", "surrogatepass").split(chr(SEPARATOR))[:-1]


def create_array_tasks(array: np.ndarray) -> Iterator[Task]:
    """Yield tasks for a 2-D integer array, which may be masked. Each row is a sentence."""
    height, width = array.shape
    rows = max(1, BATCH_TOKENS // max(1, width))
    for top in range(0, height, rows):
        for left in range(0, width, BATCH_TOKENS):
            block = array[top : top + rows, left : left + BATCH_TOKENS]
            yield partial(_create_block_batch, block, left + BATCH_TOKENS >= width)


def _create_block_batch(block: np.ndarray, ends_rows: bool) -> Batch:
    ends = np.cumsum(np.ma.count(block, axis=1)) if ends_rows else np.zeros(0, np.int64)
    return _create_integer_batch(np.ma.compressed(block), ends)


def _create_integer_batch(integers: np.ndarray, ends: np.ndarray) -> Batch:
    if integers.max(initial=0) >= 2**63:
        return Batch(integers.tolist(), ends, _unpack_integers, lambda: None)
    data = pad_bytes(np.ascontiguousarray(integers, np.int64))
    starts = np.arange(0, 8 * len(integers), 8)
    return Batch(
        PackedTokens(data, np.stack([starts, starts + 8], axis=1)),
        ends,
        _unpack_integers,
        lambda: None,
        False,
    )


def _unpack_integers(data: bytes) -> list[int]:
    return np.frombuffer(data, [("value", np.int64), ("separator", np.uint8)])["value"].tolist()
