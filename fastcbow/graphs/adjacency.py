"""A graph in any supported form becomes a CSR adjacency structure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcbow._support.jit import jit_kernel
from fastcbow.io import ReadOptions
from fastcbow.io.paths import is_file
from fastcbow.words import is_word, validate_words


class EdgeOptions(NamedTuple):
    source: Any
    target: Any
    weight: Any  # False ignores the weights
    bipartite: bool | None


class Edges(NamedTuple):
    nodes: list[Any]
    sources: np.ndarray  # indices in `nodes`
    targets: np.ndarray
    weights: np.ndarray | None  # None for weights of 1


class Graph(NamedTuple):
    """Node i has edges to targets[indptr[i] : indptr[i + 1]], which are sorted."""

    indptr: np.ndarray
    targets: np.ndarray
    cumulative_weights: np.ndarray  # within each node; empty if all weights are equal
    total_weights: np.ndarray  # of each node
    is_directed: bool


def read_graph(
    graph: Any, directed: bool | None, edge_options: EdgeOptions, options: ReadOptions
) -> tuple[Graph, list[Any]]:
    """Return the graph and the names of its nodes."""
    for name, value in ("directed", directed), ("bipartite", edge_options.bipartite):
        if not isinstance(value, bool | np.bool_ | None):
            raise ValueError(f"{name} takes True or False, not {value!r}")
    if (edge_options.source is None) != (edge_options.target is None):
        raise ValueError("source= and target= are the columns of an edge's two nodes, so give both")
    if hasattr(type(graph), "is_directed"):
        directed = graph.is_directed() and (directed is None or directed)
    nodes, sources, targets, weights = _read_edges(graph, edge_options, options)
    if edge_options.bipartite:
        source_nodes, sources = np.unique(sources, return_inverse=True)
        target_nodes, targets = np.unique(targets, return_inverse=True)
        targets += len(source_nodes)
        nodes = [f"source:{nodes[i]}" for i in source_nodes] + [f"target:{nodes[i]}" for i in target_nodes]
    if weights is None or edge_options.weight is False:
        weights = np.ones(len(sources), np.float32)
    elif len(invalid := np.flatnonzero(~((weights >= 0) & (weights < 1e250)))):
        raise ValueError(
            f"the edge from {nodes[sources[invalid[0]]]!r:.80} to {nodes[targets[invalid[0]]]!r:.80} has the "
            f"weight {weights[invalid[0]]}, not a finite one from 0 up. To ignore weights, give weight=False"
        )
    matrix = sparse.csr_array((weights, (sources, targets)), (len(nodes), len(nodes)))  # sums duplicates
    del sources, targets, weights
    if not directed:  # an edge that is listed in both directions is one edge
        matrix = matrix.maximum(matrix.T)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    if not matrix.nnz:
        raise ValueError("the graph has no edges to walk along")
    weights = (matrix.data if matrix.data.min() < matrix.data.max() else matrix.data[:0]).astype(float)
    indptr = matrix.indptr.astype(np.int64)
    totals = np.zeros(len(nodes))
    _accumulate_weights(indptr, weights, totals)
    return Graph(indptr, matrix.indices.astype(np.int32, copy=False), weights, totals, bool(directed)), nodes


@jit_kernel
def _accumulate_weights(indptr: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    for node in range(len(totals) if len(weights) else 0):
        for edge in range(indptr[node], indptr[node + 1]):
            weights[edge] = totals[node] = totals[node] + weights[edge]


def _read_edges(graph: Any, edge_options: EdgeOptions, options: ReadOptions) -> Edges:
    source, _, weight, bipartite = edge_options
    first = graph[0] if isinstance(graph, list | tuple) and graph else graph
    if isinstance(first, str) or is_file(first) or hasattr(type(graph), "columns"):
        from fastcbow.graphs.edge_lists import read_edges

        return read_edges(graph, edge_options, options)
    is_networkx = hasattr(type(graph), "is_directed")
    if source is not None or (weight and not is_networkx) or (bipartite and is_networkx):
        raise ValueError(
            f"source=, target=, weight= and bipartite= need columns, which a {type(graph).__name__} lacks"
        )
    if sparse.issparse(graph):
        return convert_matrix(graph, edge_options)
    if is_networkx:
        edges = graph.edges(
            data=weight is not False and (weight or "weight"), default=np.nan if weight else 1
        )
        return _convert_tuples(edges, graph.nodes)
    if hasattr(graph, "__array__") and (array := np.asarray(graph)).dtype.kind in "iuf":
        return _convert_array(array)
    if (isinstance(graph, Mapping) and not hasattr(graph, "data")) or not isinstance(graph, Iterable):
        raise TypeError(
            f"a graph is edges, a SciPy sparse matrix or a NetworkX graph, not a {type(graph).__name__}. "
            "For a dict of neighbors, pass [(a, b) for a in graph for b in graph[a]]"
        )
    if type(graph).__name__.endswith("MultiEdgeView") or getattr(graph, "keys", None) is True:
        graph = (edge[:2] + edge[3:] for edge in graph)  # without the multigraph's keys
    return _convert_tuples(graph, ())


def convert_matrix(matrix: Any, edge_options: EdgeOptions, first_node: int = 0) -> Edges:
    entries = sparse.coo_array(matrix)
    if entries.ndim != 2 or (entries.shape[0] != entries.shape[1] and not edge_options.bipartite):
        raise ValueError(f"an adjacency matrix of shape {entries.shape} is not square: give bipartite=True")
    nodes = list(range(first_node, first_node + max(entries.shape)))
    return Edges(nodes, entries.row, entries.col, entries.data.astype(float))


def _convert_array(array: np.ndarray) -> Edges:
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise ValueError(
            f"an array of edges has a row for each, with two nodes and perhaps a weight, not the shape "
            f"{array.shape}. For an edge in each column pass array.T, and for an adjacency matrix "
            "scipy.sparse.csr_array(array)"
        )
    ends = array[:, :2]
    if ends.dtype.kind == "f":
        if not ((ends == np.rint(ends)) & (np.abs(ends) < 2.0 ** (np.finfo(ends.dtype).nmant + 1))).all():
            raise ValueError("the nodes in an array of floats must be exactly representable integers")
        ends = ends.astype(np.int64)
    if ends.size and ends.min() >= 0 and ends.max() < 4 * ends.size:  # a lookup table is faster than sorting
        is_node = np.zeros(int(ends.max()) + 1, bool)
        is_node[ends] = True
        nodes = np.flatnonzero(is_node)
        indices = (np.cumsum(is_node, dtype=np.int32) - 1)[ends]
    else:
        nodes, indices = np.unique(ends, return_inverse=True)
    sources, targets = indices.reshape(-1, 2).T
    return Edges(nodes.tolist(), sources, targets, array[:, 2].astype(float) if array.shape[1] == 3 else None)


def _convert_tuples(edges: Iterable[Any], extra_nodes: Iterable[Any]) -> Edges:
    ends: list[Any] = []
    weights: list[float] = []
    for edge in edges:
        try:
            source, target, weight = (*edge, 1) if len(edge) == 2 else edge
            weights.append(float(weight.get("weight", 1) if isinstance(weight, dict) else weight))
        except (TypeError, ValueError):
            source = target = None
        if isinstance(edge, str) or not (is_word(source) and is_word(target)):
            raise TypeError(
                f"an edge is two nodes, which are strings or integers, and perhaps a weight, not {edge!r:.80}"
            )
        ends += source, target
    try:
        nodes = sorted(validate_words(list(dict.fromkeys([*ends, *extra_nodes]))))
    except TypeError as error:
        raise TypeError(f"the nodes become the words, and {error}") from None
    indices = {node: index for index, node in enumerate(nodes)}
    sources, targets = np.fromiter(map(indices.__getitem__, ends), np.int32, len(ends)).reshape(-1, 2).T
    # NetworkX numbers the parallel edges of a multigraph from 0. Those keys are not weights.
    keys: dict[Any, Any] = defaultdict(count)
    are_keys = all(weight == next(keys[a, b]) for a, b, weight in zip(sources, targets, weights, strict=True))
    return Edges(nodes, sources, targets, None if are_keys else np.array(weights))
