import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastcbow
from fastcbow import evaluate_sessions
from fastcbow.recommend.candidates import CandidateIndex
from tests.samples import generate_clicks


@pytest.fixture(scope="module")
def model():
    return fastcbow.fit(
        [*generate_clicks(6000).tolist(), *[[7, 8]] * 99], dim=16, loss="negative", epochs=9, threads=1
    )


def get_items(results):
    return [[item for item, _ in pairs] for pairs in results]


def test_recent_items_weigh_most_and_seen_items_are_excluded(model):
    first, second, third = get_items(
        model.recommend([[31, 32], [150, 999, None, 41], np.array([51])], topn=8)
    )
    assert sorted(first) == [30, *range(33, 40)]
    assert {item // 10 for item in second} == {4} and {item // 10 for item in third} == {5}
    assert 51 in get_items(model.recommend([[51]], exclude_seen=False))[0]


def test_a_history_with_no_known_item_gets_the_most_popular(model):
    assert get_items(model.recommend([[], [999], None], topn=5)) == [model.words[:5]] * 3


def test_among_and_topn_bound_the_results(model):
    assert get_items(model.recommend([[31]], among=[31, 32, 77, 999])) == [[32, 77]]
    assert len(model.recommend([[31, 31, 32]], topn=10**9)[0]) == 198
    assert (
        model.recommend([[31]], topn=0) == model.recommend([[31]], among=[]) == [[]]
        and model.recommend([]) == []
    )
    assert model.most_similar_batch([31, 77], among=range(30, 80)) == [
        model.most_similar(n, among=range(30, 80)) for n in (31, 77)
    ]


def test_results_are_independent_of_batch_and_block_size(model, monkeypatch):
    histories = generate_clicks(50, length=40, seed=1).tolist() + generate_clicks(50, seed=2).tolist()
    expected = model.recommend(histories, 3, among=range(150))
    monkeypatch.setattr("fastcbow.recommend.scoring.QUERIES_PER_BATCH", 7)
    monkeypatch.setattr(model.ranker, "block_rows", 16)
    np.testing.assert_allclose(model.recommend(histories, 3, among=range(150)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "histories",
    [[31, 32], "31", {"ann": [31]}, [["31"]], sparse.eye_array(2).tocsr(), pd.DataFrame({"item": [31]})],
    ids=range(6),
)
def test_malformed_histories_raise_type_error(model, histories):
    with pytest.raises(TypeError, match=r"histories must be|whose words are of type int"):
        model.recommend(histories)


def test_evaluate_sessions_returns_the_hit_rate(model):
    sessions = [[31, 32], [41, 42, 43], [51, 150], [61, 999], [71]]
    for source in sessions, fastcbow.Corpus(sessions):
        result = evaluate_sessions(model, source)
        assert (result.score, result.covered, result.total) == (0.5, 4, 5)
    with pytest.raises(ValueError, match="two items"):
        evaluate_sessions(model, [[1]])
    with pytest.raises(TypeError, match="trained Model"):
        evaluate_sessions(model.normalized(), sessions)


def test_a_corpus_gets_a_row_for_each_history_even_an_empty_one(model):
    histories = [[], [31], [], [41, 42], None]
    assert model.recommend(fastcbow.Corpus(histories)) == model.recommend(histories)


def test_unknown_items_with_spaces_are_skipped():
    model = fastcbow.fit([["milk", "bread", "eggs"]] * 9, dim=4, epochs=2)
    assert model.recommend([["milk", "ice cream", "olive oil"]]) == model.recommend([["milk"]])
    assert get_items(model.recommend([["milk"]], among=["eggs", "ice cream", "olive oil"])) == [["eggs"]]


@pytest.mark.parametrize("exclude_seen", [[11], [], "no", 11, np.array([True])], ids=repr)
def test_exclude_seen_must_be_a_boolean(model, exclude_seen):
    with pytest.raises(TypeError, match="exclude_seen must be True or False"):
        model.recommend([[31]], exclude_seen=exclude_seen)


@pytest.mark.parametrize("among", [[[1, 2], [3]], [(1, 2)], [1, {2}], np.ones((2, 2), int)], ids=range(4))
def test_among_must_be_flat(model, among):
    for query in model.recommend, model.most_similar_batch:
        with pytest.raises(TypeError, match="among must be one flat list"):
            query([[31], [41]], among=among)


def test_a_boolean_mask_is_not_read_as_the_ids_0_and_1(model):
    with pytest.raises(TypeError, match="not a boolean mask"):
        model.recommend([[31]], among=model.counts > 0)


def test_a_nested_item_is_named_in_the_error(model):
    for query in model.recommend, model.embed:
        with pytest.raises(TypeError, match=r"\[32\] is not in the vocabulary, whose words are of type int"):
            query([[31, [32]]])


@pytest.mark.parametrize("among", [None, np.arange(150), [31, 33, 34, 35]], ids=["all", "many", "few"])
def test_exclude_removes_items_from_its_own_history_alone(model, among):
    (expected,) = get_items(model.recommend([[31]], 20, among=among))
    results = model.recommend([[31]] * 3, 2, among=among, exclude=[[expected[0], 999], None, []])
    assert get_items(results) == [expected[1:3], expected[:2], expected[:2]]
    (with_seen,) = get_items(
        model.recommend([[31, 33]], 200, among=among, exclude_seen=False, exclude=[[33]])
    )
    assert 31 in with_seen and 33 not in with_seen


@pytest.mark.parametrize(
    ("exclude", "error", "message"),
    [([[1]], ValueError, "fewer"), ([[1]] * 3, ValueError, "more"), ([1, 2], TypeError, "exclude must be")],
)
def test_exclude_needs_a_list_for_each_history(model, exclude, error, message):
    with pytest.raises(error, match=message):
        model.recommend([[31], [41]], exclude=exclude)


def test_weights_scale_the_items_of_a_history(model):
    heavy, plain, unit, scaled, zero, negative = model.recommend(
        [
            [(31, 50), 999, (None, 2), 41],
            [31, 41],
            [(31, 1), (41, 1.0)],
            [(31, 1e300), (41, 1e300)],
            [31, (41, 0)],
            [(41, -1)],
        ],
        topn=5,
    )
    assert {item // 10 for item, _ in heavy} == {3} and {item // 10 for item, _ in plain} == {4}
    np.testing.assert_allclose([unit, scaled], [plain, plain], atol=1e-5)
    np.testing.assert_allclose(zero, model.recommend([[31]], 5)[0], atol=1e-5)
    assert 4 not in {item // 10 for item, _ in negative}
    assert 41 not in dict(model.recommend([[42, (41, 0)]])[0])


@pytest.mark.parametrize(
    ("pair", "error"), [((31, np.nan), ValueError), ((31, "2"), TypeError), ((31, 1, 2), TypeError)]
)
def test_an_invalid_weight_is_named(model, pair, error):
    with pytest.raises(error, match=r"in histories must be .*\(31, "):
        model.recommend([[pair]])


def test_the_exported_matrices_multiply_to_the_scores(model):
    histories = [[31, 32], [], [999], [(51, 3), 61]]
    items = model.get_item_matrix()
    queries = model.embed_histories(histories)
    assert items.dtype == queries.dtype == np.float32
    assert model.embed_histories([]).shape == (0, items.shape[1])
    results = model.recommend(histories, len(model), exclude_seen=False)
    expected = [[scores[item] for item in model.words] for scores in map(dict, results)]
    np.testing.assert_allclose(queries @ items.T, expected, atol=1e-5)


def test_faiss_returns_the_recommended_items(model):
    faiss = pytest.importorskip("faiss")
    histories = generate_clicks(20, seed=3).tolist()
    index = faiss.IndexFlatIP(model.dim + 1)
    index.add(model.get_item_matrix())
    _, rows = index.search(model.embed_histories(histories), 10)
    assert np.array(model.words)[rows].tolist() == get_items(model.recommend(histories, exclude_seen=False))


@pytest.mark.parametrize("dtype", ["int64", "int16", "uint64", "object"])
@pytest.mark.parametrize("history_count", [1, 40])
def test_an_array_of_candidates_equals_a_list_even_after_it_changes(model, dtype, history_count):
    histories = generate_clicks(history_count, seed=4).tolist()
    among = np.random.default_rng(0).integers(300, size=200).astype(dtype)
    for _ in range(2):
        candidates = set(among.tolist())
        ranked = get_items(model.recommend(histories, len(model)))
        expected = [[item for item in items if item in candidates][:10] for items in ranked]
        assert get_items(model.recommend(histories, among=among)) == expected
        among //= 2


@pytest.mark.parametrize("dtype", ["U", "O", "T"])
def test_a_new_array_of_long_strings_replaces_the_cached_candidates(dtype):
    items = [letter * 30 for letter in "abc"]
    model = fastcbow.fit([items] * 9, dim=4, epochs=2)
    for item in items:
        assert get_items(model.recommend([[]], among=np.array([item], dtype))) == [[item]]


def test_an_array_of_sparse_ids_finds_every_row_despite_hash_collisions():
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, size=3000)
    vectors = fastcbow.Vectors(ids[:2000].tolist(), np.ones((2000, 1)))
    assert CandidateIndex(vectors.words).find_rows(vectors, ids[::-2]).tolist() == list(range(1, 2000, 2))


def test_evaluate_sessions_averages_over_every_target(model):
    ranked = get_items(model.recommend([[31], [41]]))
    sessions = [[31, ranked[0][0]], [41, ranked[1][2]], [51, 999], [61]]
    result = evaluate_sessions(model, sessions, last=2)
    assert (result.score, result.mrr, result.ndcg) == pytest.approx((2 / 3, (1 + 1 / 3) / 3, 1.5 / 3))
    assert (result.covered, result.total) == (3, 7)
    assert evaluate_sessions(model, sessions[:1]).catalog_coverage == 10 / len(model)
    assert evaluate_sessions(model, [[150, 31, 32, 33]], last=3).score == 2 / 3
    assert evaluate_sessions(model, sessions, last=np.array([0, 1, 0, 0])).mrr == 1 / 3
    assert [evaluate_sessions(model, [[31, 31]], exclude_seen=flag).score for flag in (True, False)] == [0, 1]


@pytest.mark.parametrize("last", [0, 1.5, "2", [1], [1, 1, 1], [1, -1]], ids=repr)
def test_an_invalid_last_is_named(model, last):
    with pytest.raises(ValueError, match=r"^last"):
        evaluate_sessions(model, [[31, 32], [41, 42]], last=last)


def test_a_series_of_counts_must_be_in_the_order_of_the_sessions(model):
    log = pd.DataFrame({"user": [1, 1, 2, 2, 2], "item": [31, 32, 41, 42, 43]})
    last = pd.Series({2: 2, 1: 0})
    for sessions in (
        fastcbow.Corpus.from_events(log, by="user", item="item"),
        log.groupby("user")["item"].agg(list),
    ):
        assert evaluate_sessions(model, sessions, last=last[[1, 2]]).covered == 2
        with pytest.raises(ValueError, match=r"^last has an index"):
            evaluate_sessions(model, sessions, last=last)
