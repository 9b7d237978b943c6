import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastcbow
from fastcbow.formats import npz
from fastcbow.recommend.catalog import read_catalog
from tests.samples import convert_to_words, create_unreadable_source, generate_clicks

OPTIONS = {"dim": 16, "epochs": 6, "loss": "negative", "threads": 1}
SESSIONS = [session for session in generate_clicks(3000).tolist() if all(item % 10 < 8 for item in session)]
FEATURES = {item: [f"group={item // 10}", f"noise={item % 10 % 4}"] for item in range(200)}
UNSEEN_ITEMS = [item for item in FEATURES if item % 10 >= 8]


@pytest.fixture(scope="module")
def model():
    return fastcbow.fit(SESSIONS, features=FEATURES, **OPTIONS)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_nearest_group(model, item):
    return model.most_similar(item, topn=1, among=range(0, 200, 10))[0][0] // 10


def convert_to_mapping(source):
    items, names, incidence, _ = read_catalog(source)
    rows = incidence.toarray()
    return {item: {names[i] for i in np.flatnonzero(row)} for item, row in zip(items, rows, strict=True)}


def test_items_that_the_corpus_lacks_are_recommended_from_their_features(model):
    assert model.words[160:] == UNSEEN_ITEMS and not model.counts[160:].any()
    assert all(get_nearest_group(model, item) == item // 10 for item in UNSEEN_ITEMS)
    assert sorted(dict(model.recommend([[31]], topn=9)[0])) == [30, *range(32, 40)]


def test_a_feature_that_neighbors_share_by_chance_gets_almost_no_weight(model):
    weights = dict(zip(model.features.names, model.features.weights, strict=True))
    assert {weight for name, weight in weights.items() if name.startswith("group")} == {1}
    assert max(weight for name, weight in weights.items() if name.startswith("noise")) < 0.01


def test_uninformative_features_leave_the_recommendations_as_they_are():
    histories = [[item] for item in range(0, 200, 10)]
    features = {item: names[1:] for item, names in FEATURES.items()}
    results = [
        fastcbow.fit(SESSIONS, features=f, **OPTIONS).recommend(histories, 7) for f in (None, features)
    ]
    assert [set(dict(pairs)) for pairs in results[0]] == [set(dict(pairs)) for pairs in results[1]]


def test_with_words_equals_a_catalog_item_and_changes_no_other(model):
    extended = model.with_words({500: FEATURES[38], 501: ["unknown"], 31: ["group=9"]})
    assert extended.words == [*model.words, 500, 501] and len(model) == 200
    assert np.array_equal(extended[500], model[38]) and not extended[501].any()
    assert np.array_equal(extended.get_item_matrix()[:200], model.get_item_matrix())
    assert model.with_words({}) == model
    with pytest.raises(TypeError, match=r"'85123A'.*integers"):
        model.with_words({"7": [], "85123A": []})
    with pytest.raises(ValueError, match="trained with features="):
        fastcbow.fit(SESSIONS, **OPTIONS).with_words(FEATURES)


@pytest.mark.parametrize("mmap", [False, True])
def test_features_survive_save_and_pickle(model, mmap):
    model.save("model.npz")
    new_items = {500: ["group=3"]}
    for restored in fastcbow.load("model.npz", mmap=mmap), pickle.loads(pickle.dumps(model)):
        assert restored.with_words(new_items) == model.with_words(new_items)
        assert restored.recommend([[31]]) == model.recommend([[31]])
    model.save("small.npz", dtype="int8")
    assert get_nearest_group(fastcbow.load("small.npz").with_words(new_items), 500) == 3


@pytest.mark.parametrize("name", ["matrix", "agreements", "indptr", "indices", "is_composed"])
def test_a_corrupt_feature_array_is_rejected(model, name):
    arrays, meta = model.get_saved_state()
    arrays[f"features_{name}"] = arrays[f"features_{name}"][1:]
    npz.write_npz("model.npz", model.words, model.vectors, arrays, meta)
    with pytest.raises(ValueError, match="feature arrays"):
        fastcbow.load("model.npz")


def test_selected_words_keep_their_features_and_removed_ones_stay_removed(model):
    for selected in model.top(170), model.without_words([31, 38, 199]):
        assert get_nearest_group(selected.with_words({500: ["group=3"]}), 500) == 3
        assert fastcbow.fit([[40, 41]], init=selected).words == selected.words


def test_a_warm_start_keeps_the_rows_and_gives_a_vector_to_an_item_without_context(model):
    day = [*SESSIONS[:50], [500], [199, 190], [502, 41]]
    updated = fastcbow.fit(day, init=model, features={500: ["group=3"], 501: ["group=4"], 38: ["group=7"]})
    assert updated.words[:200] == model.words and set(updated.words[200:]) == {500, 501, 502}
    assert [get_nearest_group(updated, item) for item in (500, 501, 38, 39, 199)] == [3, 4, 7, 3, 19]
    assert updated.counts[updated.index[199]] == 1
    frozen = fastcbow.fit(day, init=model, features={500: ["group=3"]}, freeze=True)
    assert np.array_equal(frozen.vectors[:200], model.vectors) and get_nearest_group(frozen, 500) == 3


def test_features_can_be_added_to_a_model_that_had_none():
    updated = fastcbow.fit(SESSIONS[:9], init=fastcbow.fit(SESSIONS, **OPTIONS), features=FEATURES)
    assert all(get_nearest_group(updated, item) == item // 10 for item in UNSEEN_ITEMS)


def test_a_checkpoint_resumes_to_the_same_model_and_rejects_other_features(model):
    options = OPTIONS | {"checkpoint": "checkpoint.npz", "features": FEATURES}
    stopped = fastcbow.fit(SESSIONS, callback=lambda m: len(m) == 200 and len(m.losses) == 2, **options)
    assert len(stopped.losses) == 2 and fastcbow.load("checkpoint.npz").with_words(FEATURES) == stopped
    with pytest.raises(ValueError, match="other features"):
        fastcbow.fit(SESSIONS, **options | {"features": FEATURES | {31: ["group=4"]}})
    assert fastcbow.fit(SESSIONS, **options) == model


@pytest.mark.parametrize("loss", ["hierarchical", "softmax"])
def test_other_losses_never_predict_a_composed_item(loss):
    fastcbow.fit(SESSIONS, features=FEATURES, **OPTIONS | {"loss": loss}).save("model.npz")
    updated = fastcbow.fit(SESSIONS[:9], init=fastcbow.load("model.npz"))
    assert {item for item, _ in updated.predict([31, 32], topn=5)} < set(range(30, 38))
    assert get_nearest_group(updated, 38) == 3


def test_features_combine_with_subwords_and_lowercasing():
    corpus = fastcbow.Corpus(convert_to_words(np.array(SESSIONS)), lowercase=True)
    model = fastcbow.fit(corpus, features={f"W{k}": v for k, v in FEATURES.items()}, subwords=True, **OPTIONS)
    assert len(model) == 200 and model["w9999"].any()
    assert model.similarity("w38", "w31") > model.similarity("w38", "w41")


def test_ids_of_the_log_and_of_the_catalog_get_one_type():
    log = {"user": [1, 1, 2, 2], "item": [7, 8, 7, 9]}
    corpus = fastcbow.Corpus.from_events(log, by="user", item="item")
    model = fastcbow.fit(corpus, features={"7": ["a"], "10": ["a"]}, dim=4, epochs=2)
    assert model.words == [7, 8, 9, 10]
    for init in None, model:
        with pytest.raises(TypeError, match=r"'85123A'.*integers"):
            fastcbow.fit(corpus, features={"7": ["a"], "85123A": ["a"]}, init=init)


def test_every_kind_of_table_equals_the_mapping():
    columns = {"item": [7, 8, 8, None], "brand": [1, None, 2, 3], "size": ["S", "M", None, "L"]}
    expected = {7: {"brand=1", "size=S"}, 8: {"brand=2", "size=M"}}
    table = pd.DataFrame(columns)
    table.to_csv("items.csv")
    table.to_parquet("items.parquet")
    for source in table, pl.DataFrame(columns), "items.csv", Path("items.parquet"), pd.Series(expected):
        assert convert_to_mapping(source) == expected
    tags = pd.DataFrame({"item": ["a", "b", "c"], "tag": [["x", "y", "x"], None, []], "new": [True] * 3})
    assert convert_to_mapping(tags) == {"a": {"tag=x", "tag=y", "new=True"}} | dict.fromkeys(
        "bc", frozenset({"new=True"})
    )


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([["a"]], "takes a mapping"),
        ({1: "brand"}, r"features\[1\] must be a list"),
        ({"item": [1, 2], "brand": ["a", "b"]}, "as a DataFrame"),
        ({1: [], "a": []}, "keys of features"),
        (pd.DataFrame({"item": [1]}), "columns of features"),
        ("headerless.csv", "needs a header"),
    ],
    ids=range(6),
)
def test_malformed_features_fail_before_the_corpus_is_read(features, message):
    Path("headerless.csv").write_text("7,red\n8,blue\n")
    with pytest.raises((TypeError, ValueError), match=message):
        fastcbow.fit(create_unreadable_source(), features=features)


def test_a_catalog_that_matches_no_item_is_an_error():
    with pytest.raises(ValueError, match="first column"):
        fastcbow.fit([["tea", "cup"]], features=pd.DataFrame({"brand": ["acme"], "item": ["tea"]}))


def test_a_series_with_the_item_read_is_a_mapping_and_not_a_file():
    assert convert_to_mapping(pd.Series({"read": ["verb"]})) == {"read": {"verb"}}


def test_a_table_whose_first_column_is_not_the_item_is_an_error(model):
    table = pd.DataFrame({"item": range(200), "group": np.arange(200) // 10})
    with pytest.raises(ValueError, match=r"index \['item'\].*reset_index"):
        fastcbow.fit(SESSIONS, features=table.set_index("item"))
    assert convert_to_mapping(table.set_index("item", drop=False)) == convert_to_mapping(table)
    with pytest.raises(ValueError, match="'group' has 16 of the corpus's items and 'item' has 160"):
        fastcbow.fit(SESSIONS, features=table[["group", "item"]])
    new_items = pd.DataFrame({"item": [500], "group": [3]})  # 3 is also an item of the corpus
    for add_items in model.with_words, lambda features: fastcbow.fit([[3, 4]], init=model, features=features):
        assert add_items(new_items)[500].any()
        with pytest.raises(ValueError, match="'group' is a feature of the model"):
            add_items(new_items[["group", "item"]])


def test_features_that_the_model_lacks_give_a_warning(model):
    new_items = pd.DataFrame({"item": [500], "Group": [3]})
    with pytest.warns(UserWarning, match="'Group=3'.*'group=0'"):
        model.with_words(new_items)
    with pytest.warns(UserWarning, match="'Group=3'.*'group=0'"):
        fastcbow.fit(SESSIONS[:9], init=model, features=new_items)
