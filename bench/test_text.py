"""Subwords, phrases and texts' vectors, beside gensim and fastText."""

import random
import re
import shutil
import statistics
import time

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import FastTextKeyedVectors
from gensim.models.phrases import Phrases
from gensim.models.word2vec import LineSentence

import fastcbow
from bench import report
from bench.corpora import misspell_word, score_intents
from bench.trainers import Trainer


@pytest.mark.slow
@pytest.mark.parametrize("name", ["english", "half", "gaps"])
def test_subwords(name, corpora, record_row, request):
    """Each tool has the settings of the other benchmarks, but fastcbow is also run at its own rate."""
    tools = {
        "fastcbow": ("fastcbow", "file", {"lr": None}),
        "fastcbow, rate 0.05": ("fastcbow", "file", {}),
        "gensim": ("gensim", "file", {}),
    } | ({"fastText": ("fasttext", "command", {})} if shutil.which("fasttext") else {})
    trainers = {
        label: Trainer(tool, corpora.get_path(name), form, {"subwords": True} | more)
        for label, (tool, form, more) in tools.items()
    }
    times = {label: [] for label in trainers}
    for label, trainer in list(trainers.items()) * request.config.option.rounds:
        start = time.perf_counter()
        trainer.train()
        times[label].append(time.perf_counter() - start)
    seconds = {label: statistics.median(values) for label, values in times.items()}
    for label, trainer in trainers.items():
        speed = min(seconds["gensim"], seconds.get("fastText", np.inf)) / seconds[label]
        row = {"Case": f"{name}: {label}", "Seconds": f"{seconds[label]:.3g}", "Speed": f"{speed:.1f}x"}
        scores = (f"{score:.1f}" for score in trainer.score_last_run(corpora, name))
        record_row("subwords", row | dict(zip(("Analogies", "Pairs", "OOV"), scores, strict=True)))


@pytest.mark.parametrize("subwords", [False, True])
def test_typos(subwords, corpora, record_row):
    """Three in ten of the test questions' words of four letters or more are misspelt."""
    questions, rng = corpora.read_questions(), random.Random(0)
    typos = [
        [
            misspell_word(word, rng) if split == "test" and len(word) > 3 and rng.random() < 0.3 else word
            for word in words
        ]
        for words, split in zip(questions["words"], questions["split"], strict=True)
    ]
    models = [fastcbow.fit(corpora.get_path("banking77"), subwords=subwords, seed=seed) for seed in range(3)]
    tables = {"Clean": questions, "With typos": questions.assign(words=typos)}
    scores = {
        name: np.mean([100 * score_intents(model, table) for model in models])
        for name, table in tables.items()
    }
    record_row(
        "typos", {"Case": f"subwords={subwords}"} | {name: f"{score:.1f}" for name, score in scores.items()}
    )


def test_phrases(corpora, time_alternately, record_row):
    path, results = corpora.get_path("english"), {}

    def run_baseline():
        sentences = LineSentence(path, max_sentence_length=10**9)
        phrases = Phrases(sentences, min_count=5, threshold=0.5, scoring="npmi").freeze()
        results["baseline"] = phrases.phrasegrams, sum(map(len, phrases[sentences]))

    def run_fastcbow():
        corpus = fastcbow.Corpus(path).with_phrases()
        results["fastcbow"] = corpus.phrases, len(corpus)

    fastcbow.Corpus(corpora.get_path("chinese")).with_phrases()  # loads the kernels
    record_row(
        "text",
        report.format_comparison(
            "phrases, from the path to the joined corpus", *time_alternately(run_fastcbow, run_baseline), 20
        ),
    )
    assert results["fastcbow"] == (pytest.approx(results["baseline"][0]), results["baseline"][1])


def test_embed(corpora, time_alternately, record_row):
    """The baseline tokenizes the texts with the one regular expression that a gensim user would write."""
    texts, results = np.resize(corpora.read_questions()["text"].to_numpy(object), 100_000).tolist(), {}
    model = fastcbow.fit(fastcbow.Corpus(texts, tokenizer="words", lowercase=True), epochs=1)
    (keyed_vectors := KeyedVectors(300)).add_vectors(model.words, model.vectors)

    def run_baseline():
        results.pop("baseline", None)  # two results at once would take twice the memory
        token_lists = (re.findall(r"[\w']+", text.lower()) for text in texts)
        results["baseline"] = np.array(
            [keyed_vectors.get_mean_vector(words, pre_normalize=False) for words in token_lists]
        )

    def run_fastcbow():
        results.pop("fastcbow", None)
        results["fastcbow"] = model.embed(texts)

    model.embed(texts[:9])
    record_row(
        "text",
        report.format_comparison(
            "embed of 100,000 raw texts", *time_alternately(run_fastcbow, run_baseline), 10
        ),
    )
    assert np.isclose(results["fastcbow"], results["baseline"], atol=1e-4).all(axis=1).mean() > 0.95


@pytest.mark.parametrize("weighting", ["mean", "sif"])
@pytest.mark.parametrize("form", ["raw text", "token list"])
@pytest.mark.parametrize("variant", ["plain", "phrases", "subwords", "no tokenizer"])
def test_embed_one_text(variant, form, weighting, corpora, time_alternately, record_row):
    """One call for each held-out question. The baseline always takes the plain mean, and joins no phrases."""
    questions = corpora.read_questions()
    training_texts, items = (
        questions["text"][questions["split"] == name].tolist() for name in ("train", "test")
    )
    corpus = fastcbow.Corpus(training_texts, tokenizer="words", lowercase=True)
    model = fastcbow.fit(
        corpus.with_phrases() if variant == "phrases" else corpus, epochs=1, subwords=variant == "subwords"
    )
    if variant == "no tokenizer":
        model = fastcbow.Vectors(model.words, model.vectors)
    keyed_vectors = KeyedVectors(300)
    if variant == "subwords":
        keyed_vectors = FastTextKeyedVectors(300, *model.config.subwords, bucket=10_000)
        keyed_vectors.vectors_ngrams = np.ones((10_000, 300), np.float32)
    keyed_vectors.key_to_index = dict(model.index)
    keyed_vectors.vectors = model.vectors
    find_words = re.compile(r"[\w']+").findall
    if form == "token list":
        items = [find_words(text.lower()) for text in items]

    def run_baseline():
        for item in items:
            words = item if form == "token list" else find_words(item.lower())
            keyed_vectors.get_mean_vector(words, pre_normalize=False)

    def run_fastcbow():
        for item in items:
            model.embed([item], weighting)

    singly = np.concatenate([model.embed([item], weighting) for item in items])
    assert np.array_equal(singly, model.embed(items, weighting))
    seconds = (total / len(items) for total in time_alternately(run_fastcbow, run_baseline))
    record_row("text", report.format_comparison(f"embed of one {form}: {variant}, {weighting}", *seconds, 2))
