import ctypes
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fastcbow import Vectors, load
from fastcbow.vectors import ranking
from fastcbow.vectors.int8_prefilter import Int8Prefilter
from fastcbow.vectors.ranking import Ranker, l2_normalize, select_top_k

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
MATRICES = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=70),
    elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
)


@given(arrays(np.float32, (3, 99), elements=st.integers(-9, 9)), st.integers(1, 99), st.integers(1, 99))
def test_select_top_k_is_a_stable_sort_for_any_block_width(scores, k, width):
    columns, values = select_top_k((scores[:, start : start + width] for start in range(0, 99, width)), k)
    assert np.array_equal(columns, np.argsort(-scores, kind="stable")[:, :k])
    assert np.array_equal(values, -np.sort(-scores)[:, :k])


@given(MATRICES, st.integers(1, 80))
def test_rows_of_any_magnitude_rank_as_in_float64(matrix, count):
    queries = l2_normalize(np.random.default_rng(0).normal(size=(count, matrix.shape[1])))
    k = min(5, len(matrix))
    cosines = [scores for _, scores in Ranker(matrix).rank_by_cosine(queries, k)]
    np.testing.assert_allclose(cosines, -np.sort(-queries @ l2_normalize(matrix).T)[:, :k], atol=1e-6)


@pytest.mark.parametrize("dim", [1, 7, 64, 300, 2000])
@pytest.mark.parametrize("spread", [1, 0.02, 1e-4])
def test_prefilter_errors_are_within_the_margin(dim, spread):
    rng = np.random.default_rng(dim)
    matrix = (np.sign(rng.normal(size=dim)) + spread * rng.standard_t(3, (501, dim))).astype(np.float32)
    matrix[7] = 0
    prefilter = Int8Prefilter(matrix, Ranker(matrix).inverse_norms, 128)
    for query in l2_normalize(np.vstack([matrix[:5], np.sign(matrix[:1]), rng.normal(size=(10, dim))])):
        estimates, margin = prefilter.estimate_cosines(query)
        cosines = l2_normalize(matrix) @ query
        order = np.argsort(-cosines)  # no row is estimated more than the margin below one that it beats
        assert (np.minimum.accumulate(estimates[order]) >= estimates[order] - margin).all()


def test_repeated_queries_use_the_prefilter_unless_memory_mapped(monkeypatch, tmp_path):
    monkeypatch.setattr(ranking, "PREFILTER_MIN_ELEMENTS", 0)
    vectors = Vectors(range(5000), np.random.default_rng(0).normal(size=(5000, 50)))
    vectors.save(tmp_path / "a.npz")
    mapped = load(tmp_path / "a.npz", mmap=True).top(5000)
    assert [vectors.most_similar(word) for word in range(99)] == [
        mapped.most_similar(word) for word in range(99)
    ]
    assert len(vectors.ranker._prefilter_rows(l2_normalize(vectors[0]), 10)) < 50
    assert mapped.ranker._prefilter is None


@pytest.mark.parametrize("part", [lambda v: v.vectors, lambda v: v.top(900).vectors, lambda v: v[7][None]])
@pytest.mark.parametrize("queries_before", [1, 2 * ranking.PREFILTER_AFTER_QUERIES])
def test_results_stay_correct_after_c_code_normalizes_the_rows(monkeypatch, part, queries_before):
    monkeypatch.setattr(ranking, "PREFILTER_MIN_ELEMENTS", 0)
    rng = np.random.default_rng(0)
    vectors = Vectors(range(2000), rng.normal(size=(2000, 20)) * rng.uniform(1, 9, (2000, 1)))
    queries = np.array(vectors.vectors[:40])
    expected = [[word for word, _ in neighbors] for neighbors in vectors.most_similar_batch(queries)]
    for word in range(queries_before):
        vectors.most_similar(word)
    rows = part(vectors)
    ctypes.memmove(
        rows.ctypes.data, l2_normalize(rows).astype(np.float32).tobytes(), rows.nbytes
    )  # as faiss does
    for answers in (vectors.most_similar_batch(queries), map(vectors.most_similar, queries)):
        assert [[word for word, _ in neighbors] for neighbors in answers] == expected


def test_queries_of_a_mapped_file_make_no_copy_of_it(monkeypatch, tmp_path):
    monkeypatch.setattr(ranking, "BLOCK_ELEMENTS", 1 << 16)
    matrix = np.random.default_rng(0).random((20_000, 400), np.float32)
    Vectors(range(len(matrix)), matrix).save(tmp_path / "a.npz")
    tracemalloc.start()
    mapped = load(tmp_path / "a.npz", mmap=True)
    for word in range(2 * ranking.PREFILTER_AFTER_QUERIES):
        mapped.most_similar(word)
    mapped.most_similar([1, 2], 3, among=mapped.words, method="mul")
    mapped.most_similar_batch(range(450))
    mapped.embed([mapped.words])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 4
