"""Pickles and checkpoints that the releases wrote. tests/released.py generates the fixtures."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import fastcbow
from tests.released import FIT_OPTIONS, SAVED_DIRECTORY, SENTENCES, query_object

COMMON_NAMES = """corpus corpus-integers corpus-function vectors
    model-hidden model-negative model-hierarchical model-softmax""".split()
NAMES_SINCE_0_2 = """corpus-phrases corpus-events corpus-nested vectors-subwords model-subwords model-items
    model-function model-lost-tokenizer fasttext embedder embedder-corpus""".split()
CASES = [("0.1", name) for name in COMMON_NAMES] + [("0.2", name) for name in COMMON_NAMES + NAMES_SINCE_0_2]


def read_fixture(release, name):
    with zipfile.ZipFile(SAVED_DIRECTORY / f"release-{release}.zip") as archive:
        return archive.read(name)


def assert_matches(actual, expected, path="results"):
    """Compare JSON values. `actual` may have more keys, such as options that were added later."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item, path)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_released_pickle_gives_the_releases_results_and_pickles_again(release, name):
    expected = json.loads(read_fixture(release, f"{name}.json"))
    value = pickle.loads(read_fixture(release, f"{name}.pickle"))
    if name == "fasttext":  # unlike in release 0.2, "CAT," now matches "cat" if no tokenizer is stored
        expected["embed_texts"][0] = value[["the", "cat", "in", "new", "york"]].mean(axis=0).tolist()
    assert_matches(query_object(value, release), expected)
    assert_matches(query_object(pickle.loads(pickle.dumps(value)), release), expected)


@pytest.mark.parametrize(("release", "name"), [case for case in CASES if case[1].startswith("model")])
def test_a_released_model_pickle_gives_the_same_results_after_save(release, name, tmp_path):
    expected = json.loads(read_fixture(release, f"{name}.json"))
    if name == "model-function":
        expected["embed_texts"] = "ValueError"  # a .npz file cannot store a function
    pickle.loads(read_fixture(release, f"{name}.pickle")).save(tmp_path / "model.npz")
    assert_matches(query_object(fastcbow.load(tmp_path / "model.npz"), release), expected)


@pytest.mark.parametrize(("release", "name"), [case for case in CASES if case[1].startswith("model")])
def test_a_released_model_pickle_recommends(release, name):
    model = pickle.loads(read_fixture(release, f"{name}.pickle"))
    (pairs,) = model.recommend([model.words[:1]], topn=len(model))
    assert dict(pairs).keys() == set(model.words[1:])


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_released_corpus_pickle_trains_like_a_new_corpus(release):
    corpus = pickle.loads(read_fixture(release, "corpus.pickle"))
    model = fastcbow.fit(corpus, **FIT_OPTIONS)
    assert model == fastcbow.fit(list(corpus.sentences()), **FIT_OPTIONS)
    assert np.array_equal(model.embed(["The CAT!"]), model.embed([["the", "cat"]]))


def test_a_checkpoint_of_release_0_2_resumes(tmp_path):
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(read_fixture("0.2", "checkpoint.npz"))
    saved_losses = fastcbow.load(path).losses
    model = fastcbow.fit(SENTENCES, checkpoint=path, **FIT_OPTIONS)
    assert len(model.losses) == 3
    assert model.losses[:2] == saved_losses


def test_a_checkpoint_of_release_0_1_names_its_release_and_is_kept(tmp_path):
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(data := read_fixture("0.1", "checkpoint.npz"))
    with pytest.raises(ValueError, match=r"release 0\.1.*init="):
        fastcbow.fit(SENTENCES, checkpoint=path, **FIT_OPTIONS)
    assert path.read_bytes() == data
