import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastcbow.sklearn import TextEmbedder
from tests.training.test_subwords import generate_sentences

TEXTS = [", ".join(words).upper() for words in generate_sentences(300)]
LABELS = [0, 1] * 150


def test_the_embedder_clones_pickles_and_matches_its_model():
    embedder = TextEmbedder(dim=8, epochs=3, weighting="sif")
    assert repr(clone(embedder)) == "TextEmbedder(dim=8, epochs=3, weighting='sif')"
    with pytest.raises(NotFittedError):
        embedder.transform(TEXTS)
    rows = embedder.fit_transform(iter([*TEXTS, None]))
    assert (rows == embedder.model_.embed([*TEXTS, None], "sif")).all() and "garden" in embedder.model_
    assert (pickle.loads(pickle.dumps(embedder)).transform(TEXTS) == rows[:-1]).all()


def test_a_grid_search_runs_in_worker_processes():
    pipeline = make_pipeline(
        TextEmbedder(dim=8, tokenizer=lambda text: text.split(", ")), LogisticRegression()
    )
    search = GridSearchCV(pipeline, {"textembedder__epochs": [9, 20]}, cv=2, n_jobs=2, error_score="raise")
    with parallel_config("loky", idle_worker_timeout=1):
        assert search.fit(TEXTS, LABELS).best_score_ == 1
    assert search.predict(TEXTS[:2]).tolist() == [0, 1]


@pytest.mark.parametrize("columns", ["text", ["text"]])
def test_a_column_transformer_embeds_one_column(columns):
    transformer = make_column_transformer((TextEmbedder(dim=4, epochs=1), columns)).set_output(
        transform="pandas"
    )
    assert transformer.fit_transform(pd.DataFrame({"text": TEXTS, "other": 0})).shape == (300, 4)


def test_unknown_options_and_invalid_inputs_raise():
    with pytest.raises(TypeError, match="use dim="):
        TextEmbedder(vector_size=8)
    for texts, message in ("one text", "one string"), (np.array([["a b", "c d"]]), "one column"):
        with pytest.raises(ValueError, match=message):
            TextEmbedder().fit(texts)
