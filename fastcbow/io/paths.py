"""Expand paths into lists of files, and split those into shards."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fastcbow.io.files import expand_path, get_codec, get_format_suffix

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet"}
_BINARY_SUFFIXES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".zst", ".pdf", ".doc", ".docx", ".rtf"}
_IGNORED_PREFIXES = (".", "Thumbs.db", "desktop.ini")
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class FileRange(NamedTuple):
    """The lines of a file that start at a byte from `start` up to `stop`, where `None` is the file's end."""

    path: Path
    start: int = 0
    stop: int | None = None


def split_files(paths: Any, n: int, *, encoding: str = "utf-8") -> list[list[FileRange]]:
    """Split files and directories into up to `n` shards of about equal size. `Corpus` reads a shard."""
    if n < 1:
        raise ValueError(f"the number of shards must be 1 or more, not {n!r}")
    files = list_files([paths] if isinstance(paths, str | os.PathLike) else paths)
    sizes = [file.stat().st_size for file in files]
    shard_bytes = sum(sizes) // n + 1
    shards: list[list[FileRange]] = [[] for _ in range(n)]
    offset = 0
    for file, size in zip(files, sizes, strict=True):
        if is_ascii_compatible(encoding) and not get_codec(file):
            starts = [0, *range(shard_bytes - offset % shard_bytes, size, shard_bytes)]
            for start, stop in zip(starts, [*starts[1:], None], strict=True):
                shards[(offset + start) // shard_bytes].append(FileRange(file, start, stop))
        else:
            shards[(offset + size // 2) // shard_bytes].append(FileRange(file))
        offset += size
    return [shard for shard in shards if shard]


def list_files(items: Iterable[Any], are_tables: bool = False) -> list[Any]:
    """Return a `Path` for each file at or below the paths. Open files and ranges pass through."""
    files = []
    for item in items:
        if hasattr(item, "read") or isinstance(item, FileRange):
            files.append(item)
        elif item == "" or not os.path.exists(path := Path(expand_path(item))):
            hint = " A string is read as a path; for text, pass text.split()." * isinstance(item, str)
            if "*" in os.fspath(item) and " " not in os.path.basename(item):
                hint = " Patterns are not expanded: pass the directory, or a list of Path."
            raise FileNotFoundError(f"no such file or directory: {os.fspath(item)!r:.300}.{hint}")
        elif path.is_dir():
            files += list_files(_list_directory(path, are_tables), are_tables)
        else:
            _validate_suffix(path, are_tables)
            files.append(path)
    return files


def _list_directory(path: Path, are_tables: bool) -> list[Path]:
    for pattern, table_format in _TRANSACTION_LOGS.items():
        if any(path.glob(pattern)):
            raise ValueError(
                f"{path} is a {table_format} table, whose files also hold deleted rows. "
                "Load it with that format's library, and pass the DataFrame or Arrow table"
            )
    ignored = _IGNORED_PREFIXES + ("_",) * are_tables  # Spark writes _SUCCESS beside its partitions
    return [path / name for name in sorted(os.listdir(path)) if not name.startswith(ignored)]


def _validate_suffix(path: Path, is_table: bool) -> None:
    if get_format_suffix(path) in TABLE_SUFFIXES and not is_table:
        delimiter = r"\t" if get_format_suffix(path) == ".tsv" else ","
        raise ValueError(
            f'{path} is a table. Name its column of texts, as with column="text". Read events with '
            "Corpus.from_events, and edges with Corpus.from_graph. If each cell is a token, as in a basket "
            f'of products on each line, pass csv.reader(open(path), delimiter="{delimiter}")'
        )
    if get_format_suffix(path) in (".xlsx", ".xls", ".ods"):
        raise ValueError(f'{path} is a spreadsheet: save it as CSV, and name a column with column="text"')
    if get_format_suffix(path) in _BINARY_SUFFIXES:
        raise ValueError(f"{path} is not plain text: unpack it, or export its text, first")


def is_file(item: Any) -> bool:
    return isinstance(item, os.PathLike | FileRange) or callable(getattr(item, "read", None))


def is_ascii_compatible(encoding: str) -> bool:
    return bytes(range(128)).decode(encoding, "replace") == bytes(range(128)).decode()
