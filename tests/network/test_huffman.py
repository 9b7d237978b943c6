"""The Huffman tree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcbow.network import huffman

COUNTS = st.lists(st.integers(1, 10**12), min_size=2, max_size=40).map(np.array)


@given(COUNTS)
def test_a_tree_is_within_a_bit_of_the_entropy(counts):
    tree = huffman.build_tree(counts)
    probabilities = counts / counts.sum()
    lengths = huffman.flatten_paths(tree, np.ones(len(counts), bool))[1][:, 1]
    assert huffman.is_valid(tree)
    assert -1e-9 <= probabilities @ (lengths + np.log2(probabilities)) <= 1
    assert huffman.count_node_visits(tree, probabilities).sum() == pytest.approx(probabilities @ lengths)


@given(st.lists(st.integers(0, 9) | st.integers(0, 10**6), min_size=2, max_size=60))
def test_a_tree_has_the_cost_of_the_textbook_huffman_algorithm(counts):
    lengths = huffman.flatten_paths(huffman.build_tree(np.array(counts)), np.ones(len(counts), bool))[1][:, 1]
    weights = sorted(counts)
    cost = 0
    while len(weights) > 1:
        cost = cost + sum(weights[:2])
        weights = sorted([sum(weights[:2]), *weights[2:]])
    assert lengths @ counts == cost


@given(COUNTS, COUNTS)
def test_an_old_tree_is_a_subtree_of_the_extended_tree(counts, new_counts):
    old_tree = huffman.build_tree(counts)
    new_tree = huffman.build_tree(np.r_[counts, new_counts], old_tree)
    assert huffman.is_valid(new_tree)
    assert (new_tree.words[: len(counts)] == old_tree.words).all()
    assert (new_tree.nodes[: len(counts) - 2] == old_tree.nodes[:-1]).all()
