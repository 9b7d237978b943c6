"""System resources available to this process: CPUs, memory and threads."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")


def get_cpu_count() -> int:
    """Return the number of CPUs that this process's affinity and its container's quota allow."""
    from joblib import cpu_count  # slow to import, and a lookup or a similarity query never needs it

    return cpu_count()


def get_memory_limit() -> float:
    """Return the physical memory in bytes, or infinity on Windows, where allocations fail at once."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_memory(required_bytes: int, subject: str, hint: str) -> None:
    """Raise `MemoryError` if `subject`, a plural, needs more than the physical memory."""
    if required_bytes > (limit := get_memory_limit()):
        raise MemoryError(
            f"{subject} need {required_bytes:,} bytes, but the memory limit is {limit:,}: {hint}"
        )


def map_in_threads(function: Callable[[Item], Any], items: Iterable[Item], thread_count: int) -> Generator:
    """Yield `map(function, items)` in order, computed on `thread_count` threads with bounded read-ahead.

    Closing the generator (use `contextlib.closing`) cancels the pending items and joins the threads.
    """
    yield from map(function, items) if thread_count == 1 else map_in_background(function, items, thread_count)


def for_each_block(
    function: Callable[[slice], Any], row_count: int, block_size: int, max_threads: int | None = None
) -> None:
    """Call `function` on each slice of `block_size` rows, on up to `max_threads` threads or every CPU."""
    blocks = [slice(start, min(start + block_size, row_count)) for start in range(0, row_count, block_size)]
    thread_count = min(max_threads or get_cpu_count(), len(blocks)) if len(blocks) > 1 else 1
    list(map_in_threads(function, blocks, thread_count))


def map_in_background(function: Callable[[Item], Any], items: Iterable[Item], thread_count: int) -> Generator:
    """Like `map_in_threads`, but never on the calling thread."""
    pending: deque[Future] = deque()
    with open_thread_pool(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool. On exit, cancel its pending tasks and join its threads."""
    name_prefix = f"fastcbow-{os.urandom(8).hex()}-"
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix=name_prefix)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        for thread in threading.enumerate():  # the pool misses a thread whose start Ctrl-C interrupted
            if thread.name.startswith(name_prefix) and thread.is_alive():
                thread.join()
