"""Atomic writes: a temporary file replaces the target once it is complete. Streams are written directly."""

import errno
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL}
_RENAME_UNSUPPORTED_ERRNOS = _UNSUPPORTED_ERRNOS | {errno.EBUSY, errno.EXDEV, errno.EPERM}
STANDARD_STREAMS = "/dev/stdin", "/dev/stdout", "/dev/stderr"  # by descriptor, on Windows too
_MAX_SYMLINKS = 40  # in a chain, as on Linux


def get_file_descriptor(path: str) -> int | None:
    """Return the descriptor of this process that a path such as /dev/stdout or /dev/fd/3 names, or None."""
    if path in STANDARD_STREAMS:
        return STANDARD_STREAMS.index(path)
    with suppress(OSError):  # `path` is not a symlink
        for _ in range(_MAX_SYMLINKS):
            directory, name = os.path.split(path)
            is_descriptor_directory = re.fullmatch(
                rf"/(dev|proc/{os.getpid()}(/task/\d+)?)/fd", os.path.realpath(directory)
            )
            if name.isdecimal() and is_descriptor_directory:
                return int(name)
            path = os.path.join(directory, os.readlink(path))
    return None


def is_stream(path: str) -> bool:
    """Return whether `path` is a descriptor, a pipe or a device, which cannot be reread or replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or get_file_descriptor(path) is not None


def probe_writable(path: str) -> None:
    """Raise the OSError that a save would raise before its first byte."""
    with _report_path(path):
        if target := _resolve_target(path):
            with _open_temporary(target):
                pass


@contextmanager
def open_atomic(path: str) -> Iterator[BinaryIO]:
    """Open `path` for sequential writing. A regular file is replaced only if the block succeeds."""
    with _report_path(path):
        target = _resolve_target(path)
        if target is None:
            # Reopening a descriptor by name would reset its offset and truncate the file.
            file_descriptor = get_file_descriptor(path)
            with open(path if file_descriptor is None else os.dup(file_descriptor), "wb") as stream:
                yield stream
            return
        with _open_temporary(target) as file:
            with suppress(OSError):  # there is no old file, or the file system has no permissions
                shutil.copymode(target, file.name)
            yield file
            _sync_file(file)
            if sys.platform == "win32":  # cannot rename an open file; elsewhere, closing releases the lock
                file.close()
            try:
                os.replace(file.name, target)
            except OSError as error:
                if error.errno == errno.EACCES or (
                    sys.platform == "win32" and error.errno in _RENAME_UNSUPPORTED_ERRNOS
                ):
                    raise OSError(
                        errno.EACCES,
                        "the file cannot be replaced, as when a program has it open or memory-mapped "
                        "(mmap=True). It is unchanged: close it, or save under another name",
                    ) from None
                if error.errno not in _RENAME_UNSUPPORTED_ERRNOS:
                    raise
                file.close()  # an object store shows a file only once it is closed
                try:
                    _overwrite_in_place(target, file.name)
                except KeyboardInterrupt:  # the old file is already truncated, so finish the copy
                    _overwrite_in_place(target, file.name)
                    raise
    with suppress(OSError):  # not every system can fsync a directory
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _overwrite_in_place(target: Path, source: str) -> None:
    """Copy `source` over a `target` that no rename can replace: a bind mount or an object store's file."""
    if target.exists():
        usage = shutil.disk_usage(target)
        if usage.total and usage.free + target.stat().st_size < os.path.getsize(source):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with open(source, "rb") as source_file, open(target, "wb") as file:
        shutil.copyfileobj(source_file, file)
        _sync_file(file)


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def _resolve_target(path: str) -> Path | None:
    """Return the file to replace, after resolving symlinks, or None for a stream."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise OSError(errno.EISDIR, "it names a directory, not a file")
    if (file_descriptor := get_file_descriptor(path)) is not None:
        if not _is_writable(file_descriptor):
            raise OSError(errno.EBADF, "it is closed, or open for reading only")
        return None
    with suppress(FileNotFoundError):
        os.stat(path)  # raises for a name that is too long, or a loop of links
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "the file is read-only")
        if is_stream(path):
            return None
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its directory does not exist")
    return target


def _is_writable(file_descriptor: int) -> bool:
    try:
        os.fstat(file_descriptor)
    except (OSError, OverflowError):
        return False
    return (
        sys.platform == "win32" or fcntl.fcntl(file_descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    )


@contextmanager
def _open_temporary(target: Path) -> Iterator[BinaryIO]:
    """Create a locked file next to `target`. Unlocked ones were left by killed processes, and are removed."""
    prefix = f".{target.name[:40]}."
    suffix = ".fastcbow-tmp"
    with suppress(OSError):
        for name in os.listdir(target.parent):
            if name.startswith(prefix) and name.endswith(suffix):
                _remove_abandoned(target.with_name(name))
    path = target.with_name(prefix + os.urandom(8).hex() + suffix)
    try:
        with open(path, "xb") as file:
            with suppress(OSError):  # without lock support, `_remove_abandoned` removes nothing
                _lock_file(file)
            yield file
    finally:
        with suppress(OSError):  # it was renamed, or the file system cannot delete files
            path.unlink()


def _remove_abandoned(path: Path) -> None:
    with suppress(OSError):
        status = path.lstat()
        if status.st_size or time.time() - status.st_mtime > 60:  # a new, empty one may not be locked yet
            with open(path, "r+b") as file:
                _lock_file(file)
            path.unlink()


def _lock_file(file: BinaryIO) -> None:
    if sys.platform != "win32":  # where an open file cannot be removed anyway
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _report_path(path: str) -> Iterator[None]:
    """Report the caller's path, not the temporary file's."""
    try:
        yield
    except OSError as error:
        reason = (error.strerror or str(error)).removeprefix("cannot save: ")
        raise OSError(error.errno, f"cannot save: {reason}", path) from None
