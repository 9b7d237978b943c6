"""Open files with compression by suffix, errors that name the path, and atomic writes."""

import codecs
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow.io.atomic_write import open_atomic, probe_writable

FilePath = str | os.PathLike[str]

BLOCK_BYTES = 1 << 20  # small enough to stay in the CPU cache
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}

# Raised by corrupt compressed data. An OSError with an errno is an I/O error instead.
DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error)
with suppress(ImportError):  # Python can be built without it
    from lzma import LZMAError

    DECOMPRESSION_ERRORS += (LZMAError,)


def expand_path(path: FilePath) -> str:
    """Expand a leading `~` to the home directory."""
    return os.path.expanduser(path)


def get_codec(path: FilePath) -> str | None:
    """Return the name of the compression module for the path's suffix, or None."""
    return _CODECS.get(Path(path).suffix.lower())


def _import_codec(path: FilePath) -> Any:
    try:
        return import_module(name) if (name := get_codec(path)) else None
    except ImportError:
        raise ImportError(
            f"{path}: this Python was built without its {name} module, which {Path(path).suffix} files need. "
            "Use a plain or a .gz file, or another build of Python"
        ) from None


def get_format_suffix(path: FilePath) -> str:
    """Return the suffix that names the format: ".txt" for "a.TXT.gz"."""
    return Path(Path(path).stem if get_codec(path) else path).suffix.lower()


def find_nonfinite_row(matrix: np.ndarray) -> int | None:
    """Return the index of the first row that has NaN or infinity, or None."""
    for rows in split_row_blocks(matrix):
        if not (finite := np.isfinite(matrix[rows])).all():
            return rows.start + int(finite.all(axis=1).argmin())
    return None


def open_decompressed(path: FilePath) -> Any:
    module = _import_codec(path)
    if get_codec(path) == "lzma":
        # FORMAT_AUTO can parse corrupt data as a legacy header, which can allocate 4 GB.
        return module.open(path, format=module.FORMAT_XZ)
    return module.open(path) if module else open(path, "rb", buffering=BLOCK_BYTES // 16)


@contextmanager
def open_for_reading(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file and decompress it. Invalid contents raise a ValueError that starts with `path`."""
    with open_decompressed(path) as file:
        try:
            yield file
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        except DECOMPRESSION_ERRORS as error:
            if getattr(error, "errno", None):  # an I/O error, not corrupt data
                raise
            raise ValueError(f"{path}: the file is truncated, corrupt or misnamed ({error})") from None


@contextmanager
def open_seekable(path: FilePath, mmap: bool) -> Iterator[Any]:
    """Like `open_for_reading`, but seekable. `mmap` states that the caller will memory-map the file."""
    with open_for_reading(path) as file:
        if not get_codec(path):
            yield file
            return
        if mmap:
            raise ValueError("mmap=True needs a file that is not compressed")
        from tempfile import TemporaryFile

        with TemporaryFile() as temporary:
            shutil.copyfileobj(file, temporary)
            temporary.flush()
            yield temporary


@contextmanager
def open_for_writing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that is compressed by its suffix, and replaces `path` atomically once it is complete."""
    module = _import_codec(path)
    with open_atomic(os.fspath(path)) as file:
        if get_codec(path) == "gzip":  # floats compress poorly, so higher levels are slow for little gain
            with module.GzipFile("", "wb", 1, file, mtime=0) as compressed:
                yield compressed
        elif module:
            with module.open(file, "wb") as compressed:
                yield compressed
        else:
            yield file


def check_writable(path: FilePath) -> None:
    """Raise the error that a save to `path` would raise, before any long computation."""
    _import_codec(path)
    probe_writable(os.fspath(path))


def validate_decoding(encoding: str | None, errors: str | None) -> tuple[str, str]:
    encoding = encoding or "utf-8"
    errors = errors or "strict"
    try:
        "".encode(codecs.lookup(encoding).name)
    except (LookupError, TypeError):
        raise ValueError(f'encoding takes a name such as "gb18030", not {encoding!r}') from None
    try:
        with suppress(UnicodeError):
            b"\xff".decode("utf-8", errors)
    except (LookupError, TypeError):
        raise ValueError(f'errors takes a name such as "strict" or "replace", not {errors!r}') from None
    return encoding, errors
