import copy
import json
import multiprocessing
import os
import pickle
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gensim.models import KeyedVectors

from fastcbow import Vectors

WORDS = [f"w{row}" for row in range(3000)]
MATRIX = np.random.default_rng(0).normal(size=(3000, 24)).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def vectors():
    return Vectors(WORDS, MATRIX)


@pytest.fixture(scope="module")
def keyed_vectors():
    keyed = KeyedVectors(24)
    keyed.add_vectors(WORDS, MATRIX)
    return keyed


@pytest.fixture
def small():
    return Vectors(["king", "queen", "apple", "zero"], [[1, 0], [3, 1], [-1, 2], [0, 0]])


def assert_same_neighbors(actual, expected):
    assert [word for word, _ in actual] == [word for word, _ in expected]
    assert [score for _, score in actual] == pytest.approx([score for _, score in expected], abs=1e-5)


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("w1", []),
        (["w1", "w2"], "w3"),
        (["w1", "w1", "w2"], ["w3", "w4"]),
        ([], ["w3"]),
        (MATRIX[5], []),
        ([MATRIX[5], "w6"], [MATRIX[7]]),
        ("w1", None),
        (None, "w1"),
        ([("w1", 2), ["w2", 0.5], (MATRIX[5], 0.1), "w6"], None),
        ([("w1", 1.0), ("w2", np.float32(0.5))], [("w3", -0.5), ("w4", 0.25), "w5"]),
    ],
)
def test_most_similar_equals_gensim(vectors, keyed_vectors, positive, negative):
    assert_same_neighbors(
        vectors.most_similar(positive, negative, 20), keyed_vectors.most_similar(positive, negative, 20)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("negative", [[], ["w3"], ["w3", "w4"]])
def test_3cosmul_equals_gensim(vectors, keyed_vectors, negative):
    expected = keyed_vectors.most_similar_cosmul(["w1", "w2"], negative)
    assert_same_neighbors(vectors.most_similar(["w1", "w2"], negative, method="mul"), expected)


def test_other_queries_equal_gensim(vectors, keyed_vectors):
    for start in range(0, 60, 6):
        words, other_words = WORDS[start : start + 6], WORDS[start + 100 : start + 103]
        assert vectors.similarity(*words[:2]) == pytest.approx(keyed_vectors.similarity(*words[:2]), abs=1e-5)
        assert vectors.similarity(words, other_words) == pytest.approx(
            keyed_vectors.n_similarity(words, other_words), abs=1e-5
        )
        assert vectors.doesnt_match(words) == keyed_vectors.doesnt_match(words)
    sentences = [["w1"], ["w1", "unknown", "w2", "w1"], WORDS, ["unknown"]]
    expected = [keyed_vectors.get_mean_vector(sentence, pre_normalize=False) for sentence in sentences]
    np.testing.assert_allclose(vectors.embed(sentences), expected, atol=1e-5)
    assert_same_neighbors(
        vectors.top(500).most_similar("w1"), keyed_vectors.most_similar("w1", restrict_vocab=500)
    )


@pytest.mark.parametrize("method", ["add", "mul"])
def test_among_lists_the_candidates(vectors, method):
    among = ["w9", "w1", "unknown", "w2999", "w9", "w40"]
    expected = [pair for pair in vectors.most_similar("w1", topn=3000, method=method) if pair[0] in among]
    assert len(expected) == 3
    assert_same_neighbors(vectors.most_similar("w1", among=iter(among), method=method), expected)
    assert vectors.most_similar("w1", among=["unknown"], method=method) == []


def test_a_batch_equals_single_queries_exactly(vectors):
    queries = [*WORDS[:1100], ["w1", "w2"], MATRIX[3]]
    assert vectors.most_similar_batch(iter(queries), 3) == [
        vectors.most_similar(query, topn=3) for query in queries
    ]
    assert [pairs[0][0] for pairs in vectors.most_similar_batch(MATRIX[:4])] == WORDS[:4]
    assert vectors.most_similar_batch([]) == []


def test_topn_accepts_zero_and_huge_values(small):
    assert [word for word, _ in small.most_similar("king", topn=10**30)] == ["queen", "zero", "apple"]
    assert small.most_similar("king", topn=0) == small.most_similar([1.0, 0.0], topn=0) == []
    assert small.most_similar_batch(["king", [1.0, 0.0]], 0) == [[], []]
    assert small.top(0).most_similar([1.0, 0.0]) == small.top(1).most_similar("king") == []


def test_a_zero_vector_has_similarity_zero_and_raises_as_a_query(small):
    assert small.similarity("zero", "king") == dict(small.most_similar("king"))["zero"] == 0
    for query in [("zero",), (np.zeros(2),), ("king", "king")]:
        with pytest.raises(ValueError, match="zero vector"):
            small.most_similar(*query)


def test_integers_are_words_and_floats_are_a_vector():
    items = Vectors(np.array([10**12, 1, 0]), [[1, 0], [0, 1], [1, 1]])
    assert items[0].tolist() == [1, 1] and items[np.array([1, 0])].tolist() == [[0, 1], [1, 1]]
    assert [word for word, _ in items.most_similar([1, 0])] == [10**12]
    assert items.most_similar(np.array([1, 0])) == items.most_similar([1, 0])
    assert json.dumps(items.most_similar([1.0, 0.0], topn=1)) == "[[1000000000000, 1.0]]"
    assert 2 not in items and True not in items and 1.0 not in items
    with pytest.raises(KeyError, match="type int"):
        items["1"]


def test_an_integer_with_a_weight_is_a_pair_in_a_tuple_and_a_vector_in_a_list():
    items = Vectors([5, 1, 0], [[1, 0], [0, 1], [1, 1]])
    assert items.most_similar([(1, 0.5)]) == items.most_similar(1)
    assert items.most_similar([[1, 0.5]]) == items.most_similar([1.0, 0.5])


@pytest.mark.parametrize(
    "run_query", [lambda v, w: v.embed([w[:1], w]), lambda v, w: v.most_similar(w[0], among=w)]
)
@pytest.mark.parametrize("words", [["11", "12"], [11, 12]])
@pytest.mark.parametrize("bad", ["other type", None, np.nan, 0.5, b"11"])
def test_a_word_of_the_wrong_type_is_not_skipped(run_query, words, bad):
    vectors = Vectors(words, np.eye(2))
    if bad == "other type":
        bad = np.int64(11) if words[0] == "11" else "11"
    with pytest.raises(KeyError) as direct:
        vectors[bad]
    with pytest.raises(TypeError, match="whose words are of type") as caught:
        run_query(vectors, [words[0], bad])
    assert (type(caught.value), str(caught.value)) == (type(direct.value), str(direct.value))


@pytest.mark.parametrize("text", ["the dog barks", "king,queen,apple", "我爱吃苹果"])
def test_a_text_passed_as_a_word_is_out_of_vocabulary(small, text):
    assert not small.embed([[text], []]).any()
    assert small.most_similar("king", among=[text]) == []


def test_a_query_with_no_answer_does_not_fail_its_batch(small):
    undefined = ["zero", "pear", ["king", "pear"], [], None, np.nan, np.zeros(2), np.full(2, np.nan)]
    assert small.most_similar_batch(undefined) == [[]] * 8
    results = small.most_similar_batch(["king", *undefined, "apple"])
    assert results == [small.most_similar("king"), *[[]] * 8, small.most_similar("apple")]
    with pytest.raises(TypeError, match="of type str"):
        small.most_similar_batch([11])


def test_unknown_names_and_phrases_are_skipped(small):
    assert not Vectors(["blue mug", "red cup"], np.eye(2)).embed([["green tea pot"]]).any()
    assert small.embed([["new york", "king"], ["new york"]]).tolist() == [[1, 0], [0, 0]]
    for word in ("pear", "pear,", "1,000"):
        assert not small.embed([[word]]).any()


@pytest.mark.parametrize(("stored_form", "query_form"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("word", ["été", "한국어"])
def test_another_unicode_normal_form_is_suggested(word, stored_form, query_form):
    stored_word, query_word = (unicodedata.normalize(form, word) for form in (stored_form, query_form))
    with pytest.raises(KeyError, match=f"did you mean '{stored_word}'.*{stored_form}"):
        Vectors(["a", stored_word], np.eye(2))[query_word]


@pytest.mark.parametrize(
    ("word", "ending"),
    [("sku1235", ")"), ("blue jug", ")"), ("SKU1234", "'sku1234'?"), ("quen", "'queen'?")],
)
def test_an_excluded_item_id_gets_no_fuzzy_suggestion(word, ending):
    class Trained(Vectors):
        oov_hint = "min_count=5"

    with pytest.raises(KeyError, match="min_count=5") as caught:
        Trained(["sku1234", "blue mug", "queen"], np.eye(3)).most_similar(word)
    assert str(caught.value).endswith(ending)


def test_normalized_returns_a_copy_with_unit_norms(vectors, small):
    units = vectors.normalized()
    assert units.words == WORDS and np.array_equal(vectors.vectors, MATRIX)
    np.testing.assert_allclose(units.vectors * np.linalg.norm(MATRIX, axis=1)[:, None], MATRIX, rtol=1e-5)
    assert small.normalized()[["king", "zero"]].tolist() == [[1, 0], [0, 0]]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_answers_if_forked_during_a_first_query(small):
    inside, forked = threading.Event(), threading.Event()

    class Slow(str):
        def __hash__(self):
            if threading.current_thread() is thread:
                inside.set()
                forked.wait()
            return super().__hash__()

    vectors = Vectors.from_validated([Slow("a"), "b"], np.eye(2, dtype=np.float32))
    thread = threading.Thread(target=vectors.most_similar, args=["b"], daemon=True)
    thread.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=small.most_similar, args=["king"], daemon=True)
    child.start()
    forked.set()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_vectors_implement_mapping(small):
    assert list(dict(small)) == small.words == ["king", "queen", "apple", "zero"]
    assert small.index["apple"] == 2 and small.get("pear") is None and ["king"] not in small
    assert small == small.top(9) and small != small.top(3) and small[[]].shape == (0, 2)
    assert small.embed([]).shape == (0, 2) and small.embed([[]]).dtype == np.float32


@pytest.mark.parametrize(
    "copy_vectors", [lambda v: v, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_words_matrix_and_index_are_read_only(copy_vectors):
    words, matrix = ["a", "b"], np.eye(2, dtype=np.float32)
    vectors = copy_vectors(Vectors(words, matrix))
    words[0], matrix[0] = "c", 5
    assert vectors == Vectors(["a", "b"], np.eye(2))
    for target, key in [(vectors.vectors, 0), (vectors["a"], 0), (vectors.words, 0), (vectors.index, "a")]:
        with pytest.raises((ValueError, TypeError), match=r"read-only|does not support item assignment"):
            target[key] = 1
    with pytest.raises(TypeError, match="read-only"):
        vectors.words.sort()


def test_a_pickle_holds_no_cache(small):
    before = pickle.dumps(small)
    small.most_similar("king")
    assert pickle.dumps(small) == before


def test_concurrent_queries_equal_a_batch(vectors):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(vectors.top(3000).most_similar, WORDS[:40])) == vectors.most_similar_batch(
            WORDS[:40]
        )


def test_spelling_suggestions_are_computed_lazily(small, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("difflib.get_close_matches")
        with pytest.raises(KeyError) as caught:
            small.most_similar("Quen")
    assert caught.value.args == ("Quen",) and "did you mean 'queen'?" in str(caught.value)
    assert b"queen" not in pickle.dumps(caught.value)


@pytest.mark.parametrize(
    ("words", "matrix", "error", "message"),
    [
        (["a", "a"], np.eye(2), ValueError, "'a' occurs more than once"),
        (["a", 1], np.eye(2), TypeError, "all str or all int"),
        ([0.5, 1.5], np.eye(2), TypeError, "all str or all int"),
        ("ab", np.eye(2), TypeError, "must be a list"),
        ({"a", "b"}, np.eye(2), TypeError, "order"),
        (["a"], np.eye(2), ValueError, "shape"),
        (["a", "b"], [1, 2], ValueError, "shape"),
        (["a", "b"], [[1], [np.nan]], ValueError, "'b' holds NaN"),
        (["a", "b"], [[1e300], [1]], ValueError, "beyond float32"),
        (["a"], [[1j]], TypeError, "real"),
    ],
)
def test_invalid_words_or_matrix_are_rejected(words, matrix, error, message):
    with pytest.raises(error, match=message):
        Vectors(words, matrix)


@pytest.mark.parametrize(
    ("run_query", "error", "message"),
    [
        (lambda v: v.most_similar([]), ValueError, "empty"),
        (lambda v: v.most_similar([1.0, 2.0, 3.0]), ValueError, "needs 2 elements, not 3"),
        (lambda v: v.most_similar([np.nan, 1.0]), ValueError, "NaN"),
        (lambda v: v.most_similar([("king", "queen")]), TypeError, "words .* and vectors"),
        (lambda v: v.most_similar([("king", np.nan)]), ValueError, "weight"),
        (lambda v: v.most_similar([("king", 0.5)], method="mul"), TypeError, "pairs"),
        (lambda v: v.similarity([("king", 0.5)], "queen"), TypeError, "pairs"),
        (lambda v: v.most_similar(None), ValueError, "empty"),
        (lambda v: v.most_similar("king", 5.5), ValueError, "vector"),
        (lambda v: v.most_similar("king", 5), KeyError, "type str"),
        (lambda v: v.most_similar("king", topn=-1), ValueError, "topn"),
        (lambda v: v.most_similar("king", topn=None), TypeError, "topn"),
        (lambda v: v.most_similar("king", among="queen"), TypeError, "among"),
        (lambda v: v.most_similar("king", method="div"), ValueError, "method"),
        (lambda v: v.most_similar([], "king", method="mul"), ValueError, "positive"),
        (lambda v: v.most_similar_batch("king"), TypeError, "queries"),
        (lambda v: v.similarity([], "king"), ValueError, "each side"),
        (lambda v: v.doesnt_match(["king", "queen", "pear"]), KeyError, "pear"),
        (lambda v: v.doesnt_match([]), ValueError, "empty"),
        (lambda v: v.embed("king queen"), TypeError, "list of texts"),
        (lambda v: v.embed([{"text": "king queen"}]), TypeError, "must be a list"),
        (lambda v: v.embed({"first": ["king"]}), TypeError, "values"),
        (lambda v: v.top(-1), ValueError, "0 or more"),
    ],
)
def test_invalid_queries_are_rejected(small, run_query, error, message):
    with pytest.raises(error, match=message):
        run_query(small)


def test_gensim_gets_a_copy_of_the_matrix(small):
    keyed = KeyedVectors(2)
    keyed.add_vectors(small.words, small.vectors)
    assert Vectors(keyed.index_to_key, keyed.vectors) == small
    assert not np.shares_memory(keyed.vectors, small.vectors)


def test_torch_gets_a_copy_of_the_matrix(small):
    torch = pytest.importorskip("torch")
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(small.vectors), freeze=False)
    embedding.weight.data += 1
    assert embedding(torch.tensor(small.index["king"])).tolist() == [2, 1] and small["king"].tolist() == [
        1,
        0,
    ]


def test_a_table_is_rejected_as_candidates():
    import pandas as pd

    vectors = Vectors(["the", "dog"], np.eye(2))
    with pytest.raises(TypeError, match="one column"):
        vectors.most_similar("the", among=pd.DataFrame({"item": ["dog"]}))
