"""`top` and `without_words` remove words and keep the rest of a model."""

import numpy as np
import pytest

from fastcbow import Model, Vectors, fit, load
from fastcbow.network import huffman
from tests.samples import generate_clicks


def test_top_gives_the_most_frequent_words_after_init():
    init = fit([["a", "b", "a", "c"]] * 3, dim=4, epochs=2)
    model = fit([["new", "c", "new"]] * 20, init=init, epochs=2)
    for vectors in model, model.normalized():
        assert vectors.top(3).words == ["new", "c", "a"]
        assert (vectors.top(3).vectors == vectors[["new", "c", "a"]]).all()
        assert vectors.top(3).top(1).words == ["new"]
    assert model.top(3).counts.tolist() == [40, 23, 6]
    assert np.shares_memory(init.top(2).vectors, init.vectors)
    assert type(model.top(1)) is type(model.without_words(model.words)) is Vectors


@pytest.mark.parametrize(
    "options", [{"loss": "negative"}, {"loss": "hierarchical"}, {"loss": "softmax", "hidden": 8}], ids=str
)
def test_a_model_without_some_items_predicts_saves_and_continues_training(options, tmp_path):
    sessions = generate_clicks(2000, 4)
    model = fit(sessions, dim=8, epochs=5, sample=0, **options)
    assert fit(sessions, init=model.top(len(model)), epochs=1) == fit(sessions, init=model, epochs=1)
    assert model.top(len(model)).recommend([[1, 2]]) == model.recommend([[1, 2]])

    model.without_words([*range(10, 20), 999]).save(tmp_path / "m.npz")
    reduced = load(tmp_path / "m.npz")
    assert isinstance(reduced, Model) and reduced.words == [item for item in model if item // 10 != 1]
    assert (reduced.counts == model.counts[[model.index[item] for item in reduced]]).all()
    if options["loss"] != "hierarchical":  # which moves a removed word's probability to its sibling
        expected = [item for item, _ in model.predict([31, 32], 40) if item in reduced]
        assert [item for item, _ in reduced.predict([31, 32], 40)] == expected
    assert 15 not in fit(sessions[sessions[:, 0] >= 20], init=reduced, epochs=1)


def test_a_pruned_tree_keeps_each_path_through_the_remaining_nodes():
    def get_path(tree, row):
        return [
            int(links[0]) for _, links in huffman.iter_path_levels(tree._replace(words=tree.words[[row]]))
        ]

    rng = np.random.default_rng(0)
    tree = huffman.build_tree(rng.zipf(1.5, 50))
    for size in 2, 7, 50:
        rows = rng.permutation(50)[:size]
        pruned, nodes = huffman.prune_tree(tree, rows)
        assert huffman.is_valid(pruned)
        for new_row, row in enumerate(rows):
            path = [2 * nodes[link >> 1] + (link & 1) for link in get_path(pruned, new_row)]
            assert path == [link for link in get_path(tree, row) if link >> 1 in nodes]
