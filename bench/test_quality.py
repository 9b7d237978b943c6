"""Each side's own defaults on real text, logs and graphs. gensim is told to keep every item."""

import numpy as np
import pytest
from gensim.models import Word2Vec

import fastcbow
from bench import report
from bench.corpora import GRAPHS, LOGS

SEEDS = 3


@pytest.mark.parametrize("name", [*LOGS, *GRAPHS, "banking77", "chinese", "tenth", "english"])
def test_defaults(name, corpora, time_alternately, record_row):
    path = corpora.get_path(name)
    models = []
    baselines = []
    options = {"workers": 2, "min_count": 1 if name in LOGS + GRAPHS else 5}
    fastcbow.fit(path, epochs=1)  # loads the kernels
    seconds = time_alternately(
        lambda: models.append(fastcbow.fit(path, seed=len(models))),
        lambda: baselines.append(Word2Vec(corpus_file=str(path), seed=len(baselines), **options).wv),
        rounds=1 if name == "english" else SEEDS,
    )
    baselines = [
        fastcbow.Vectors(keyed_vectors.index_to_key, keyed_vectors.vectors) for keyed_vectors in baselines
    ]
    scores = (
        np.mean([corpora.score_quality(name, model) for model in trainer], axis=0)
        for trainer in (models, baselines)
    )
    columns = dict(zip(("fastcbow", "gensim"), map(report.format_scores, scores), strict=True))
    record_row(
        "quality",
        {"Case": name} | columns | {"fastcbow, s": f"{seconds[0]:.2g}", "gensim, s": f"{seconds[1]:.2g}"},
    )
