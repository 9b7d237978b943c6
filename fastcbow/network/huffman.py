"""The Huffman tree of the hierarchical softmax (Morin and Bengio, 2005; Mikolov et al., 2013)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

ROOT = -1


class Tree(NamedTuple):
    """Parent links, each `2 * parent + branch`. A parent's index exceeds its children's."""

    words: np.ndarray
    nodes: np.ndarray  # one fewer than the words; the last is the root, whose link is ROOT


def build_tree(counts: np.ndarray, old_tree: Tree | None = None) -> Tree:
    """Build the Huffman tree of `counts`.

    `old_tree`, over the first words, is kept as a subtree, so that its node weights remain valid.
    """
    vocab_size = len(counts)
    old_word_count = len(old_tree.words) if old_tree else 1
    links = np.full(2 * vocab_size - 1, ROOT, np.int32)  # the words, then the nodes
    if old_tree:
        links[:old_word_count], links[vocab_size : vocab_size + old_word_count - 1] = old_tree
    weights = np.append(float(counts[:old_word_count].sum()), counts[old_word_count:])
    roots = np.append(
        vocab_size + old_word_count - 2 if old_tree else 0, np.arange(old_word_count, vocab_size)
    )
    node_count = old_word_count - 1
    # No new node weighs less than the two lightest roots combined, so all roots up to that sum are paired.
    while len(roots) > 1:
        order = np.argsort(weights, kind="stable")
        weights, roots = weights[order], roots[order]
        paired_count = int(weights.searchsorted(weights[0] + weights[1], "right")) // 2 * 2
        links[roots[:paired_count]] = 2 * node_count + np.arange(paired_count)
        weights = np.append(weights[paired_count:], weights[:paired_count:2] + weights[1:paired_count:2])
        roots = np.append(roots[paired_count:], vocab_size + node_count + np.arange(paired_count // 2))
        node_count += paired_count // 2
    return Tree(links[:vocab_size], links[vocab_size:])


def iter_path_levels(tree: Tree) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each level from the leaves up, the words still below the root and their next links."""
    words, links = np.arange(len(tree.words)), tree.words
    while len(words):
        yield words, links
        links = tree.nodes[links >> 1]
        words, links = words[links != ROOT], links[links != ROOT]


def prune_tree(tree: Tree, rows: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Return the tree over the words in `rows` alone, and the old indices of the nodes that still branch."""
    is_used = np.zeros(2 * len(tree.nodes), bool)
    for _, links in iter_path_levels(Tree(tree.words[rows], tree.nodes)):
        is_used[links] = True
    is_kept = is_used[::2] & is_used[1::2]
    links = np.concatenate([tree.words[rows], tree.nodes[is_kept]])
    while (is_skipped := (links != ROOT) & ~is_kept[links >> 1]).any():
        links[is_skipped] = tree.nodes[links[is_skipped] >> 1]
    new_indices = np.cumsum(is_kept) - 1
    links = np.where(links == ROOT, ROOT, 2 * new_indices[links >> 1] + (links & 1)).astype(np.int32)
    return Tree(links[: len(rows)], links[len(rows) :]), np.flatnonzero(is_kept)


def count_node_visits(tree: Tree, counts: np.ndarray) -> np.ndarray:
    """Return, for each node, the sum of `counts` over the words below it."""
    level_counts = (
        np.bincount(links >> 1, counts[words], len(tree.nodes)) for words, links in iter_path_levels(tree)
    )
    return sum(level_counts, np.zeros(len(tree.nodes)))


def flatten_paths(tree: Tree, is_counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated leaf-to-root links of all words, and a row of extents for each word.

    The extents are the path's offset, its length, and the number of its nodes for which `is_counted` is set.
    """
    extents = np.zeros((3, len(tree.words)), np.int64)
    for words, links in iter_path_levels(tree):
        extents[1, words] += 1
        extents[2, words] += is_counted[links >> 1]
    extents[0] = extents[1].cumsum() - extents[1]
    path_links = np.empty(extents[1].sum(), np.int32)
    for depth, (words, links) in enumerate(iter_path_levels(tree)):
        path_links[extents[0, words] + depth] = links
    return path_links, np.ascontiguousarray(extents.T)


def is_valid(tree: Tree) -> bool:
    """Return whether each branch of each node is used exactly once, and every path reaches the root."""
    shapes = [(links.dtype, links.shape) for links in tree]
    node_count = tree.nodes.size
    if not node_count or shapes != [(np.int32, (node_count + 1,)), (np.int32, (node_count,))]:
        return False
    links = np.sort(np.concatenate(tree))
    is_ascending = (tree.nodes[:-1] >> 1) > np.arange(len(tree.nodes) - 1)
    return (
        np.array_equal(links, np.arange(ROOT, 2 * node_count))
        and tree.nodes[-1] == ROOT
        and is_ascending.all()
    )
