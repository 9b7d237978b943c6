"""The line reader: files become chunks of UTF-8 that end at a line end or another boundary."""

import codecs
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from fastcbow.io import ReadOptions
from fastcbow.io.files import DECOMPRESSION_ERRORS, get_codec, open_decompressed
from fastcbow.io.paths import FileRange, is_ascii_compatible

READ_BYTES = 2**20
LINE_ENDS = (b"\n", b"\r")
_READ_ERRORS: tuple[type[Exception], ...] = (UnicodeError, *DECOMPRESSION_ERRORS)


class TextStream(NamedTuple):
    """A file, or strings with a line each, as blocks of UTF-8 that may end anywhere."""

    name: str
    blocks: Iterable[bytes]
    encoding: str | None = None  # None unless it is a file
    errors: str = "surrogatepass"  # "strict" if the blocks are not yet validated


class Chunk(NamedTuple):
    data: bytes
    stream: TextStream
    first_line: int

    def format_location(self, line_offset: int) -> str:
        return f"{self.stream.name}, line {self.first_line + line_offset}"

    def decode(self) -> str:
        try:
            return self.data.decode("utf-8", self.stream.errors)
        except UnicodeDecodeError as error:
            location = self.format_location(count_lines(self.data[: error.start]))
            raise _create_decode_error(location, self.stream) from None

    def split_lines(self) -> list[str]:
        return re.split("\r\n?|\n", self.decode())[:-1]


def _create_decode_error(location: str, stream: TextStream) -> UnicodeError:
    return UnicodeError(
        f'{location} is not {stream.encoding} text. Give its encoding, such as encoding="cp1252", "gb18030" '
        'or "utf-16", or errors="replace" to read past invalid bytes'
    )


def open_text(file: Any, options: ReadOptions) -> TextStream:
    """Wrap an open file, a `FileRange` or one file's `Path`."""
    errors = "strict" if options.errors == "strict" else "surrogatepass"
    if hasattr(file, "read"):
        name = str(getattr(file, "name", "the open file"))
        return TextStream(name, _transcode(file, options), getattr(file, "encoding", options[0]), errors)
    file = file if isinstance(file, FileRange) else FileRange(file)
    name = f"{file.path} from byte {file.start} on" if file.start else str(file.path)
    return TextStream(name, _read_range(file, options), options.encoding, errors)


def read_lines(file: Any, options: ReadOptions) -> Iterator[str]:
    return (line for chunk in read_chunks(open_text(file, options)) for line in chunk.split_lines())


def read_chunks(
    stream: TextStream, boundaries: Sequence[bytes] = LINE_ENDS, max_bytes: float = math.inf
) -> Iterator[Chunk]:
    """Split each block after the first of `boundaries` that it has, or else once `max_bytes` are pending."""
    pending: list[bytes] = []
    line = 1
    unsplit_bytes = 0
    data = b"\n"
    try:
        for block in stream.blocks:
            stop = len(block) - block.endswith(b"\r")  # the LF of a CRLF may be in the next block
            split = next((i + len(end) for end in boundaries if (i := block.rfind(end, 0, stop)) >= 0), 0)
            if split or unsplit_bytes > max_bytes:
                data = b"".join([*pending, memoryview(block)[:split]])
                yield Chunk(data, stream, line)
                pending = []
                line += count_lines(data)
            pending.append(block[split:])
            unsplit_bytes = 0 if split else unsplit_bytes + len(block)
    except _READ_ERRORS as error:
        if stream.encoding is None or getattr(error, "errno", None):  # the user's iterator or the disk failed
            raise
        if isinstance(error, UnicodeError):
            raise _create_decode_error(f"{stream.name}, line {line} or later ({error}),", stream) from None
        raise ValueError(f"{stream.name} is truncated, corrupt or unreadable: {error}") from error
    if any(pending) or not data.endswith(LINE_ENDS):
        yield Chunk(b"".join([*pending, b"\n"]), stream, line)


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) or data.count(b"\r")


def _read_range(file: FileRange, options: ReadOptions) -> Iterator[bytes]:
    with open_decompressed(file.path) as stream:
        if get_codec(file.path) and os.path.isfile(file.path) and not os.path.getsize(file.path):
            raise EOFError("the compressed file is empty")
        size = math.inf
        if file.start or file.stop is not None:
            stop = math.inf if file.stop is None else _find_line_start(stream, file.stop)
            size = stop - stream.seek(_find_line_start(stream, file.start) if file.start else 0)
        yield from _transcode(stream, options, size, is_start=not file.start)


def _find_line_start(stream: IO[bytes], offset: int) -> int:
    """Return the offset of the first line that starts at or after `offset`."""
    stream.seek(max(offset - 1, 0))
    while offset and (data := stream.read(READ_BYTES)):
        if match := re.search(rb"[\r\n]", data):
            return stream.tell() - len(data) + match.end()
    return stream.tell()


def _transcode(
    stream: Any, options: ReadOptions, size: float = math.inf, is_start: bool = True
) -> Iterator[bytes]:
    """Yield UTF-8 without a byte order mark. Under "strict", invalid input yields invalid UTF-8."""
    encoding, errors = options[:2]
    is_utf8 = errors == "strict" and codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if errors == "strict" else errors)
    is_last = False
    while not is_last:
        data = stream.read(min(size, READ_BYTES + 4 * is_start))
        size -= len(data)
        is_last = not data
        if is_last and is_ascii_compatible(encoding) and decoder.getstate()[0].endswith(LINE_ENDS):
            data = decoder.decode(b"\n" * 8, True)[:-8]  # a truncated character has buffered a line end
        elif not is_utf8 and not isinstance(data, str):
            data = decoder.decode(data, is_last)
        if isinstance(data, str):
            data = data.encode("utf-8", "surrogatepass")
        if is_start:
            data = data.removeprefix(codecs.BOM_UTF8)
            is_start = False
            # UTF-16 without a byte order mark can be valid UTF-8.
            if data.count(0, 0, 4096) >= 8 and len(re.findall(rb"\0[ \n]|[ \n]\0", data[:4096])) >= 2:
                raise UnicodeError("it has NUL bytes")
        yield data
