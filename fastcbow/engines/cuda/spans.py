"""A job's spans on the device: subsampled there, and read as windows."""

from typing import Any

from numba import cuda

from fastcbow._support.jit import enable_disk_cache, inline_jit
from fastcbow.corpus import SENTENCE_END
from fastcbow.engines import sampling


@enable_disk_cache
@cuda.jit
def subsample_spans(
    chunks: Any,
    offsets: Any,
    count: int,
    row_tables: Any,
    key: int,
    span: int,
    sides: Any,
    words: Any,
    ends: Any,
) -> None:
    """A thread for each span. Chunk i starts at offsets[i, 0] in the corpus, and its span at offsets[i, 1].

    The kept words land in words[i, sides[0] + 1 : ends[i]], between their neighbors.
    """
    i = cuda.grid(1)
    if i < count:
        origin = offsets[i, 0]
        start = offsets[i, 1] - offsets[i, 0]
        stop = min(start + span, chunks.shape[1])
        text = sampling.TrainingTokens(chunks[i], row_tables[0], row_tables[1])
        ends[i] = sampling.subsample_span(text, key + origin, start, stop, sides, words[i], sides[0] + 1)


@inline_jit
def get_window(
    words: Any, center: int, sides: Any, max_radius: int, key: int, counter: int
) -> tuple[int, int]:
    """The first and the last position of a center's window. A `max_radius` of 0 keeps its full size."""
    left, right = sampling.sample_window(sides, max_radius, key, counter)
    first = last = center
    while center - first < left and words[first - 1] != SENTENCE_END:
        first -= 1
    while last - center < right and words[last + 1] != SENTENCE_END:
        last += 1
    return first, last
