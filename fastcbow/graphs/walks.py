"""Random walks on a graph, as in DeepWalk and node2vec (Grover and Leskovec, 2016).

From the node `current`, reached from `last`, a step goes to a neighbor in proportion to the edge's weight
times a bias: 1 / p for `last` itself, 1 for a successor of `last`, and 1 / q for any other node.

A table of those probabilities would outgrow the graph, so steps use rejection sampling: a neighbor is
proposed by weight, and accepted with probability bias / max(1, 1 / q). A return's excess over that bound is
proposed separately. After about as many rejections as there are neighbors, the step is sampled exactly.

Each walk draws from its own stream of random numbers, so neither threads nor batches change it.
"""

from collections.abc import Iterator
from contextlib import closing
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastcbow._support import resources, simd
from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow.config import validate_integer
from fastcbow.graphs.adjacency import Graph
from fastcbow.words import SENTENCE_END

MAX_LENGTH = 1_000_000
_STEPS_PER_JOB = 2**17  # steps
_INTERLEAVED_WALKS = 64  # so that their cache misses overlap
_STATE = np.dtype(
    [(name, np.int64) for name in ("offset", "end", "last", "low", "high", "edge", "attempts")]
    + [("back", np.float64), ("point", np.float64), ("random", np.uint64)]
)
_PREFETCH_RADIUS = 4  # edges on each side of an estimated index


class Biases(NamedTuple):
    """Each divided by max(1, 1 / q)."""

    back: float
    near: float
    far: float


class WalkOptions(NamedTuple):
    walks: int
    length: int
    biases: Biases
    seed: int


def parse_walk_options(walks: Any, length: Any, p: Any, q: Any, seed: Any) -> WalkOptions:
    p, q = (1 if value is None else value for value in (p, q))
    for name, value in {"p": p, "q": q}.items():
        if isinstance(value, bool) or not (isinstance(value, Real) and 1e-20 <= float(value) <= 1e20):
            raise ValueError(f"{name} takes a number above 0, such as 0.5 or 2, not {value!r}")
    if (length := validate_integer("length", length, 40, 1)) > MAX_LENGTH:
        raise ValueError(f"length takes up to {MAX_LENGTH:,} nodes, not {length:,}")
    biases = Biases(*(float(bias * min(1, q)) for bias in (1 / p, 1, 1 / q)))
    return WalkOptions(
        validate_integer("walks", walks, 10, 1), length, biases, validate_integer("seed", seed, 0, 0)
    )


def generate_walks(graph: Graph, options: WalkOptions) -> Iterator[np.ndarray]:
    """Yield codes, with SENTENCE_END after each walk. Each round starts from every node, in a new order."""
    (walks, length, biases, seed) = options
    nodes = len(graph.indptr) - 1

    def generate_jobs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(seed)
        size = max(_STEPS_PER_JOB // length, 1)
        for _ in range(walks):
            starts = rng.permutation(nodes)
            keys = rng.integers(2**64, size=nodes, dtype=np.uint64)
            yield from ((starts[i : i + size], keys[i : i + size]) for i in range(0, nodes, size))

    def run_job(job: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        out = np.empty(len(job[0]) * (length + 1), np.int32)
        return out[: _run_walks(graph, biases, *job, length, np.zeros(_INTERLEAVED_WALKS, _STATE), out)]

    with closing(resources.map_in_threads(run_job, generate_jobs(), resources.get_cpu_count())) as chunks:
        yield from chunks


@jit_kernel
def _run_walks(
    graph: Graph, biases: Biases, starts: np.ndarray, keys: np.ndarray, length: int,
    states: np.ndarray, out: np.ndarray,
) -> int:  # fmt: skip
    """Walk from each start, and return how much of `out` that fills.

    A walk's state has its `offset` in `out`, and where it must `end`. `low` and `high` bound the edges of
    the `last` node, and `back` is the weight of the edge to it. `edge` was proposed, or is -1 for a return.
    """
    indptr = graph.indptr
    out[:] = SENTENCE_END
    for first in range(0, len(starts), len(states)):
        count = min(len(states), len(starts) - first)
        for i in range(count):
            walk = states[i]
            walk.offset = (first + i) * (length + 1)
            walk.end = walk.offset + length - 1
            walk.last = SENTENCE_END
            walk.back = 0
            walk.attempts = 0
            out[walk.offset] = starts[first + i]
            walk.random = keys[first + i]
        while count:
            i = 0
            while i < count:
                walk = states[i]
                low = indptr[uint64(out[uint64(walk.offset)])]
                high = indptr[uint64(out[uint64(walk.offset)] + 1)]
                if walk.offset == walk.end or low == high:
                    count -= 1
                    states[i] = states[count]
                else:
                    _propose_edge(walk, graph, biases, out[uint64(walk.offset)], low, high)
                    i += 1
            for i in range(count):
                _take_step(states[i], graph, biases, out)
    size = 0
    for i in range(len(out)):  # a dead end leaves extra breaks
        out[uint64(size)] = out[i]
        size += out[i] != SENTENCE_END or out[size - 1] != SENTENCE_END
    return size


@inline_jit
def _propose_edge(walk: Any, graph: Graph, biases: Biases, current: int, low: int, high: int) -> None:
    """Draw a `point` among the summed weights. The edge is where it would lie if they were all alike."""
    total = graph.total_weights[uint64(current)] if len(graph.cumulative_weights) else high - low
    walk.point = _sample_uniform(walk) * (total + walk.back * max(biases.back - 1, 0))
    walk.edge = min(low + int(min(walk.point / total, 1) * (high - low)), high - 1)
    simd.prefetch_read(graph.targets, walk.edge)
    if len(graph.cumulative_weights):
        simd.prefetch_read(graph.cumulative_weights, walk.edge - _PREFETCH_RADIUS)
        simd.prefetch_read(graph.cumulative_weights, walk.edge + _PREFETCH_RADIUS)
    if walk.point >= total and walk.back:
        walk.edge = -1


@inline_jit
def _find_weighted_edge(sums: np.ndarray, low: int, high: int, estimate: int, point: float) -> int:
    """The edge in whose weight the point lies."""
    first = max(estimate - _PREFETCH_RADIUS, low)
    last = min(estimate + _PREFETCH_RADIUS, high - 1)
    if sums[uint64(first)] > point:
        first, last = low, first
    elif sums[uint64(last)] <= point:
        first = last
        last = high - 1
    return _bisect_right(sums, first, last, point)


@inline_jit
def _take_step(walk: Any, graph: Graph, biases: Biases, out: np.ndarray) -> None:
    """Take the proposed edge, or leave the walk where it is."""
    current = out[uint64(walk.offset)]
    edge = walk.edge
    low = graph.indptr[uint64(current)]
    high = graph.indptr[uint64(current + 1)]
    if edge >= 0 and len(graph.cumulative_weights):
        edge = _find_weighted_edge(graph.cumulative_weights, low, high, edge, walk.point)
    if (
        edge >= 0
        and walk.last != SENTENCE_END
        and not _accept_proposal(walk, graph, biases, graph.targets[uint64(edge)])
    ):
        walk.attempts += 1
        if walk.attempts < high - low + 8:
            return
        edge = _sample_exactly(walk, graph, biases, low, high)
    node = graph.targets[uint64(edge)] if edge >= 0 else walk.last
    simd.prefetch_read(graph.indptr, node)
    simd.prefetch_read(graph.total_weights, node * (len(graph.cumulative_weights) > 0))
    if biases.back > 1:
        if graph.is_directed:
            edge = _find_edge(
                graph.targets, graph.indptr[uint64(node)], graph.indptr[uint64(node + 1)], current
            )
            walk.back = _get_weight(graph, graph.indptr[uint64(node)], edge) if edge >= 0 else 0.0
        elif edge >= 0:  # a return takes the same edge again
            walk.back = _get_weight(graph, low, edge)
    walk.offset += 1
    walk.last = current
    walk.low = low
    walk.high = high
    walk.attempts = 0
    out[uint64(walk.offset)] = node


@inline_jit
def _accept_proposal(walk: Any, graph: Graph, biases: Biases, node: int) -> bool:
    number = _sample_uniform(walk)
    if node != walk.last and number < min(biases.near, biases.far):  # which spares the search
        return True
    return number < _get_bias(walk, graph, biases, node)


@inline_jit
def _sample_exactly(walk: Any, graph: Graph, biases: Biases, low: int, high: int) -> int:
    """Sample an edge by weighted reservoir sampling."""
    total = 0.0
    choice = low
    for edge in range(low, high):
        probability = _get_weight(graph, low, edge) * _get_bias(walk, graph, biases, graph.targets[edge])
        total += probability
        choice = edge if _sample_uniform(walk) * total < probability else choice
    return choice


@inline_jit
def _get_bias(walk: Any, graph: Graph, biases: Biases, node: int) -> float:
    if node == walk.last:
        return biases.back
    return biases.near if _find_edge(graph.targets, walk.low, walk.high, node) >= 0 else biases.far


@inline_jit
def _get_weight(graph: Graph, low: int, edge: int) -> float:
    """`low` is the first edge of this one's node."""
    if not len(graph.cumulative_weights):
        return 1.0
    return graph.cumulative_weights[uint64(edge)] - (
        graph.cumulative_weights[uint64(edge - 1)] if edge > low else 0
    )


@inline_jit
def _find_edge(targets: np.ndarray, low: int, high: int, node: int) -> int:
    """The edge to this node, or -1."""
    edge = _bisect_right(targets, low, high, node) - 1
    return edge if edge >= low and targets[uint64(edge)] == node else -1


@inline_jit
def _bisect_right(values: np.ndarray, low: int, high: int, bound: float) -> int:
    """Return the first index from `low` to `high` whose value is above the bound."""
    size = high - low
    while size > 1:
        half = size >> 1
        low = low + half * (values[uint64(low + half - 1)] <= bound)
        size = size - half
    return low + (size > 0 and values[uint64(low)] <= bound)


@inline_jit
def _sample_uniform(walk: Any) -> float:
    """From 0 to below 1, by Steele, Lea and Flood's SplitMix64."""
    x = walk.random = walk.random + uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> uint64(27)) * uint64(0x94D049BB133111EB)
    return np.int64((x ^ x >> uint64(31)) >> uint64(11)) * 2.0**-53
