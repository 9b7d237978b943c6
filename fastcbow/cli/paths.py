"""A command's paths. They are validated before any work, so that no command overwrites its own files."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import click

from fastcbow import formats
from fastcbow.io.atomic_write import STANDARD_STREAMS, get_file_descriptor, is_stream
from fastcbow.io.files import FilePath, expand_path

Paths = tuple[str, ...]

STDIN, STDOUT, STDERR = STANDARD_STREAMS
_STREAM_NAMES = {STDIN: "standard input", STDOUT: "standard output", STDERR: "standard error"}


class _PathType(click.ParamType):
    """A path with `~` expanded. Every alias of a standard stream, including `-`, gets one canonical name."""

    name = "path"

    def __init__(self, dash_stream: str) -> None:
        self._dash_stream = dash_stream

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value:
            self.fail("the path is empty.", param, ctx)
        path = self._dash_stream if value == "-" else expand_path(value)
        descriptor = get_file_descriptor(path)
        return (
            STANDARD_STREAMS[descriptor]
            if descriptor is not None and descriptor < len(STANDARD_STREAMS)
            else path
        )


INPUT = _PathType(STDIN)
OUTPUT = _PathType(STDOUT)


def validate_paths(inputs: Iterable[FilePath], outputs: Iterable[FilePath] = (STDOUT,)) -> None:
    """Reject a closed stream, and an output that is unwritable or is another of the command's files."""
    sources = list(map(str, inputs))
    targets = list(map(str, outputs))
    for path in sources + targets:
        if path in STANDARD_STREAMS and _get_stream(path) is None:
            raise ValueError(f"{_get_display_name(path)} is closed")
    for path in sources:
        if is_stream(path) and sources.count(path) > 1:
            raise ValueError(f"{_get_display_name(path)} is given twice, but can be read only once")
    for path in targets:
        formats.check_writable(path)
    input_files = InputFileSet(sources)
    for path in [*targets, STDERR]:
        if source := input_files.find_source(path):
            relation = "inside the directory" if os.path.isdir(source) else "the same file as"
            raise ValueError(
                f"{_get_display_name(path)} is {relation} {_get_display_name(source)}, so it would "
                "overwrite the input or add to it; choose another output path"
            )
    for first, second in combinations(targets, 2):
        if is_same_file(first, second):
            raise ValueError(
                f"{_get_display_name(first)} and {_get_display_name(second)} are the same file; "
                "outputs must differ"
            )


class InputFileSet:
    """Every file and directory that is reachable from `sources`."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources: dict[object, str] = {}
        for source in sources:
            pending = [source]
            while pending:
                if (file_id := _get_file_id(path := pending.pop())) and file_id not in self._sources:
                    self._sources[file_id] = source
                    pending += _list_visible_entries(path)

    def find_source(self, path: str) -> str | None:
        """Return the source that is `path`, or is a directory that contains or would contain it."""
        if not (file_id := _get_file_id(path)):
            return None
        directories = [] if is_stream(path) else Path(os.path.realpath(path)).parents
        file_ids = [file_id, *(_get_file_id(str(directory)) for directory in directories)]
        return next(filter(None, map(self._sources.get, file_ids)), None)


def is_same_file(first: str, second: str) -> bool:
    return _get_file_id(first) is not None and _get_file_id(first) == _get_file_id(second)


def ensure_seekable(path: str) -> str:
    """Return a path that can be read more than once. A stream is copied to a temporary file."""
    if path != STDIN and not is_stream(path):
        return path
    from tempfile import TemporaryDirectory

    directory = click.get_current_context().with_resource(TemporaryDirectory())
    copy = os.path.join(directory, Path(_get_display_name(path)).name)
    with click.open_file("-" if path == STDIN else path, "rb") as stream, open(copy, "wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def get_text_source(path: str) -> Any:
    """Return the source for a text reader. `Path` would turn "./~" into "~", the home directory."""
    if path == STDIN:
        return sys.stdin.buffer
    return Path(path).absolute() if str(Path(path)).startswith("~") else Path(path)


def _get_file_id(path: str) -> object:
    """Return a key that all paths of one file have in common, or None for a pipe or a device."""
    try:
        status = os.fstat(_get_stream(path).fileno()) if path in STANDARD_STREAMS else os.stat(path)
    except (OSError, AttributeError):  # the file does not exist yet, or the stream has no descriptor
        return None if path in STANDARD_STREAMS else os.path.realpath(path)
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _list_visible_entries(path: str) -> Iterator[str]:
    with suppress(OSError):  # not a directory, or its reader will report the error
        yield from (os.path.join(path, name) for name in os.listdir(path) if not name.startswith("."))


def _get_stream(path: str) -> Any:
    return (sys.stdin, sys.stdout, sys.stderr)[STANDARD_STREAMS.index(path)]


def _get_display_name(path: str) -> str:
    return _STREAM_NAMES.get(path, path)
