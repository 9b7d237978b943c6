"""A digest that identifies the package's source files as this process loaded them.

Modules are imported lazily, so a file edited after this module's import may be loaded in either version.
"""

import os
from contextlib import suppress
from functools import cache


def get_source_digest() -> str | None:
    """Return a hash of the source files, or None if any is unreadable or has changed since import."""
    with suppress(OSError):
        digest = _hash_sources()
        if _IMPORT_TIME_STATS and _stat_sources() == _IMPORT_TIME_STATS:
            return digest
    return None


@cache
def _hash_sources() -> str:
    from hashlib import sha256
    from pathlib import Path

    return sha256(b"".join(Path(path).read_bytes() for path in sorted(_IMPORT_TIME_STATS))).hexdigest()[:16]


def _stat_sources() -> dict[str, tuple[int, int, int]]:
    file_stats = {}
    for directory, subdirectories, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        subdirectories[:] = set(subdirectories) - {"__pycache__"}
        for name in names:
            if name.endswith(".py"):
                with suppress(OSError):  # such as an editor's lock file, a dangling symlink
                    status = os.stat(path := os.path.join(directory, name))
                    file_stats[path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return file_stats


_IMPORT_TIME_STATS = _stat_sources()
