"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Re-raise an ImportError from the block with the command that installs `extra`."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. It comes with an extra: pip install 'fastcbow[{extra}]'") from error
