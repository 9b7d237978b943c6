"""Write the fixtures of test_released_pickles.py: pickles made by a release, and that release's results.

Run `python tests/released.py` with the release first on `PYTHONPATH`. Only public calls are used.
"""

import dataclasses
import json
import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import fastcbow

SAVED_DIRECTORY = Path(__file__).parent / "saved"
TEXTS = ["The cat sat in New York.", "", "A dog ran to New York!", "The dog sat, the cat ran."] * 3
SENTENCES = [text.lower().strip(".!").split() for text in TEXTS]
QUERIES = ["The CAT, in new York", "a dog"]
FIT_OPTIONS = {"dim": 4, "epochs": 3, "min_count": 1, "threads": 1, "seed": 1}


def query_corpus(corpus, release):
    results = {
        "words": list(corpus.words),
        "counts": corpus.counts.tolist(),
        "length": len(corpus),
        "bag_of_words": corpus.bag_of_words().toarray().tolist(),
        "one_hot": corpus.one_hot(corpus.words[:2]).toarray().tolist(),
        "tokenize": corpus.tokenize(QUERIES[0]),
    }
    if release != "0.1":
        results["sentences"] = list(corpus.sentences())
        results["phrases"] = corpus.phrases
    return results


def query_vectors(vectors, release):
    words = list(vectors.words)
    results = {
        "words": words,
        "vectors": vectors.vectors.tolist(),
        "most_similar": vectors.most_similar(words[0], topn=3),
        "embed": vectors.embed([words[:3]]).tolist(),
    }
    calls = {}
    if isinstance(vectors, fastcbow.Model):
        results["config"] = dataclasses.asdict(vectors.config)
        results["losses"] = list(vectors.losses)
        results["counts"] = vectors.counts.tolist()
        results["predict"] = vectors.predict(words[:2], topn=3)
        calls["blend"] = lambda: vectors.blend().vectors.tolist()
    if release != "0.1" and isinstance(words[0], str):
        calls["out_of_vocabulary"] = lambda: vectors["cats"].tolist()
        calls["embed_texts"] = lambda: vectors.embed(QUERIES).tolist()
        calls["sif"] = lambda: vectors.embed([words[:3], words[2:]], weighting="sif").tolist()
    for name, call in calls.items():
        try:
            results[name] = call()
        except KeyError:
            results[name] = "KeyError"
        except ValueError:
            results[name] = "ValueError"
    return results


def query_object(value, release):
    """Return the results of the public calls that `release` had, as JSON values."""
    if isinstance(value, fastcbow.Corpus):
        results = query_corpus(value, release)
    elif isinstance(value, fastcbow.Vectors):
        results = query_vectors(value, release)
    else:
        results = query_vectors(value.model_, release)
        results["transform"] = value.transform(QUERIES).tolist()
        results["features"] = value.get_feature_names_out().tolist()
        results["parameters"] = {name: v for name, v in value.get_params().items() if not callable(v)}
    return json.loads(json.dumps(results))


def create_objects(release):
    corpus = fastcbow.Corpus(TEXTS, tokenizer="words", lowercase=True)
    objects = {
        "corpus": corpus,
        "corpus-integers": fastcbow.Corpus([[7, 8, 7], [9]]),
        "corpus-function": fastcbow.Corpus(TEXTS, tokenizer=str.split),
        "vectors": fastcbow.Vectors(list("abcd"), np.random.default_rng(0).normal(size=(4, 3))),
        "model-hidden": fastcbow.fit(corpus, hidden=3, loss="softmax", **FIT_OPTIONS),
    }
    for loss in ("negative", "hierarchical", "softmax"):
        objects[f"model-{loss}"] = fastcbow.fit(corpus, loss=loss, **FIT_OPTIONS)
    if release == "0.1":
        return objects

    from gensim.models.fasttext import FastText, save_facebook_model

    from fastcbow.sklearn import TextEmbedder

    phrased = corpus.with_phrases()
    log = {"user": [1, 1, 2, 2, 2], "item": [5, 6, 7, 5, 8]}
    events = fastcbow.Corpus.from_events(log, by="user", item="item")
    subwords = fastcbow.fit(phrased, subwords=True, **FIT_OPTIONS)
    unpicklable = fastcbow.Corpus(TEXTS, tokenizer=lambda text: text.split())
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/model.bin"
        save_facebook_model(FastText(SENTENCES, vector_size=4, min_count=1, bucket=20, workers=1), path)
        objects["fasttext"] = fastcbow.load(path)
    return objects | {
        "corpus-phrases": phrased,
        "corpus-events": events,
        "corpus-nested": fastcbow.Corpus(TEXTS, tokenizer=phrased.tokenize),
        "vectors-subwords": subwords.top(6),
        "model-subwords": subwords,
        "model-items": fastcbow.fit(events, **FIT_OPTIONS),
        "model-function": fastcbow.fit(objects["corpus-function"], **FIT_OPTIONS),
        "model-lost-tokenizer": fastcbow.fit(unpicklable, **FIT_OPTIONS),
        "embedder": TextEmbedder(weighting="sif", **FIT_OPTIONS).fit(TEXTS),
        "embedder-corpus": TextEmbedder(tokenizer=phrased.tokenize, **FIT_OPTIONS).fit(TEXTS),
    }


def write_fixtures():
    release = ".".join(fastcbow.__version__.split(".")[:2])
    with zipfile.ZipFile(SAVED_DIRECTORY / f"release-{release}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in create_objects(release).items():
            query_object(value, release)  # fills the caches, which may be pickled too
            data = pickle.dumps(value)
            archive.writestr(f"{name}.pickle", data)
            archive.writestr(f"{name}.json", json.dumps(query_object(pickle.loads(data), release)))
        with tempfile.TemporaryDirectory() as directory:
            path = f"{directory}/checkpoint.npz"
            fastcbow.fit(
                SENTENCES, checkpoint=path, callback=lambda model: len(model.losses) == 2, **FIT_OPTIONS
            )
            archive.write(path, "checkpoint.npz")


if __name__ == "__main__":
    write_fixtures()
