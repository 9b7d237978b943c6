"""Convert running text, from files or strings, to batches of tokens."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from fastcbow.corpus.encoding import MAX_TOKEN_CHARS, TOKEN_TOO_LONG_MESSAGE, Batch, Task
from fastcbow.corpus.hashtable import PackedTokens, pad_bytes
from fastcbow.corpus.text_checks import ChunkGroup, check_samples
from fastcbow.corpus.whitespace import SPACES, split_tokens
from fastcbow.io.lines import LINE_ENDS, Chunk, TextStream, read_chunks
from fastcbow.language import tokenization_checks
from fastcbow.language.tokenizers import SEGMENTERS

BATCH_BYTES = 2**19


def create_text_tasks(
    streams: Iterable[TextStream], tokenizer: Any, is_table: bool = False, check_tokenization: bool = True
) -> Iterator[Task]:
    """Return a task for each batch. `is_table` skips the checks that a table's rows would fail."""
    boundaries = (*LINE_ENDS, b" ", *SPACES)
    if SEGMENTERS[tokenizer] is not str:
        boundaries += ("。".encode(), "，".encode())
    chunks = (chunk for stream in streams for chunk in read_chunks(stream, boundaries, 4 * MAX_TOKEN_CHARS))
    groups = _group_chunks(chunks, boundaries)
    if check_tokenization and tokenizer != "whitespace":
        groups = check_samples(groups, tokenizer, is_table)
    return (partial(_create_batch, group, data, tokenizer) for group, data in groups)


def _group_chunks(chunks: Iterable[Chunk], boundaries: tuple[bytes, ...]) -> Iterator[ChunkGroup]:
    """Join small files, for which the overhead of calling the kernels would dominate."""
    group = []
    size = 0
    for chunk in chunks:
        if not chunk.data.endswith(boundaries):
            _validate_tokens([chunk])
        group.append(chunk)
        size += len(chunk.data)
        if size >= BATCH_BYTES:
            yield group, b"".join(chunk.data for chunk in group)
            group = []
            size = 0
    if group:
        yield group, b"".join(chunk.data for chunk in group)


def _create_batch(group: list[Chunk], data: bytes, tokenizer: str | None) -> Batch:
    if SEGMENTERS[tokenizer] is not str:
        lines = "".join(chunk.decode() for chunk in group)
        if b"\r" in data:  # a tokenizer may put a space inside a CRLF
            lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        data = SEGMENTERS[tokenizer](lines).encode()
    padded = pad_bytes(data)
    spans, ends = split_tokens(padded)
    errors = group[0].stream.errors
    validate = partial(_validate_tokens, group)
    # Whitespace is matched byte for byte, so the text is valid UTF-8 if its distinct tokens are.
    return Batch(
        PackedTokens(padded, spans), ends, lambda words: words.decode("utf-8", errors).split(), validate
    )


def _validate_tokens(chunks: list[Chunk]) -> None:
    """Raise an error with the file and line of the first token that is too long or is invalid UTF-8."""
    for chunk in chunks:
        for offset, line in enumerate(chunk.data.splitlines()):
            longest = max(line.decode("utf-8", "ignore").split(), key=len, default="")
            if len(longest) > MAX_TOKEN_CHARS:
                hint = "If it is many words, put spaces between them, or make the tokenizer a function"
                if tokenization_checks.is_chinese(longest):
                    hint = 'Chinese needs tokenizer="jieba"'
                raise ValueError(f"{chunk.format_location(offset)} {TOKEN_TOO_LONG_MESSAGE}. {hint}.")
        chunk.decode()
