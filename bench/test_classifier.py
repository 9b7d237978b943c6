"""The text classifier, beside fastText's command line and TF-IDF with a linear SVM."""

import random
import re
import shutil
import subprocess
import sys
import timeit
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fastcbow
from bench import report
from fastcbow._support.resources import get_cpu_count

FASTTEXT_FLAGS = {
    "banking77": "-epoch 25 -lr 1 -wordNgrams 2",
    "newsgroups": "-epoch 25 -lr 1 -wordNgrams 2",
    "million": "-epoch 5 -lr 0.2 -wordNgrams 2",
}
FASTCBOW = [sys.executable, "-m", "fastcbow"]
LATENCY_SCRIPT = """
import sys, timeit, fasttext
model = fasttext.load_model(sys.argv[1])
print(min(timeit.repeat(lambda: model.predict(sys.argv[2]), number=1000, repeat=20)) / 1000)
"""


@cache
def read_split(corpora, name, split):
    """Return lower-case texts with spaces around punctuation, as fastText's tutorial advises, and labels."""
    if name == "million":
        posts = [
            (text.split(), label)
            for text, label in zip(*read_split(corpora, "newsgroups", split), strict=True)
        ]
        rng = random.Random(0)
        rows = rng.choices(
            [post for post in posts if len(post[0]) >= 40], k=10**6 if split == "train" else 30_000
        )
        starts = [rng.randint(0, len(words) - 40) for words, _ in rows]
        texts = [
            " ".join(words[i : i + rng.randint(10, 40)]) for (words, _), i in zip(rows, starts, strict=True)
        ]
        return texts, [label for _, label in rows]
    table = pd.read_csv(corpora.get_data_file(f"{name}.csv.xz")).fillna("")
    table = table[table["split"] == split].sample(frac=1, random_state=0)  # fastText does not shuffle
    return [" ".join(re.findall(r"[\w']+|[!?]", text.lower())) for text in table["text"]], list(
        table["label"]
    )


def get_split_path(corpora, name, split):
    if not (path := corpora.directory / f"{name}.{split}").exists():
        lines = (
            f"__label__{label} {text}\n"
            for text, label in zip(*read_split(corpora, name, split), strict=True)
        )
        path.write_text("".join(lines), "utf-8")
    return path


def run_command(*arguments):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True).stdout


def format_accuracy(predictions, labels):
    return f"{100 * np.mean(np.array(predictions) == np.array(labels)):.1f}"


@pytest.mark.skipif(not shutil.which("fasttext"), reason="needs the fasttext command")
@pytest.mark.parametrize("name", ["banking77", "newsgroups", pytest.param("million", marks=pytest.mark.slow)])
def test_beside_fasttext(name, corpora, time_alternately, record_row, request):
    """Each side reads the file and saves its model. Prediction is from one command line to the other."""
    train_path = get_split_path(corpora, name, "train")
    test_texts, test_labels = read_split(corpora, name, "test")
    ours = corpora.directory / "classifier.npz"
    theirs = corpora.directory / "classifier.bin"
    train_fasttext = ["fasttext", "supervised", "-input", train_path, "-output", theirs.with_suffix("")]
    train_fasttext += ["-thread", get_cpu_count(), *FASTTEXT_FLAGS[name].split()]
    fastcbow.fit_classifier(get_split_path(corpora, name, "test"), epochs=1).predict(
        test_texts
    )  # loads the kernels
    seconds = time_alternately(
        lambda: fastcbow.fit_classifier(train_path).save(ours), lambda: run_command(*train_fasttext)
    )
    record_row("classifier-speed", report.format_comparison(f"{name}: file to saved model", *seconds, 10))

    classifier = fastcbow.load_classifier(ours)
    answers = run_command("fasttext", "predict", theirs, get_split_path(corpora, name, "test"))
    row = {
        "Case": name,
        "fastcbow": format_accuracy(classifier.predict(test_texts), test_labels),
        "TF-IDF and SVM": "",
    }
    row["fastText"] = format_accuracy(answers.replace("__label__", "").split(), test_labels)
    if name != "million":
        svm = make_pipeline(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+"), LinearSVC()
        )
        row["TF-IDF and SVM"] = format_accuracy(
            svm.fit(*read_split(corpora, name, "train")).predict(test_texts), test_labels
        )
    classifier.save(small := corpora.directory / "small.npz", dtype="int8")
    row["fastcbow, int8"] = format_accuracy(fastcbow.load_classifier(small).predict(test_texts), test_labels)
    row["MB: float32 / int8 / fastText"] = report.format_scores(
        path.stat().st_size / 1e6 for path in (ours, small, theirs)
    )
    record_row("classifier-accuracy", row)

    query_path = corpora.directory / "queries.txt"
    queries = "\n".join([*test_texts, ""])
    query_path.write_text(queries * (75_000_000 // len(queries)), "utf-8")
    times = [
        [
            timeit.timeit(lambda command=command: run_command(*command, query_path), number=1)
            for command in ([*FASTCBOW, "classify", ours], ["fasttext", "predict", theirs])
        ]
        for _ in range(request.config.option.rounds)
    ]
    record_row(
        "classifier-speed", report.format_comparison(f"{name}: classify 75 MB", *np.median(times, axis=0), 5)
    )
    if name == "banking77" and (python := request.config.option.fasttext_python):
        query = test_texts[:1]
        times = [
            [
                min(timeit.repeat(lambda: classifier.predict(query), number=1000, repeat=20)) / 1000,
                float(run_command(python, "-c", LATENCY_SCRIPT, theirs, test_texts[0])),
            ]
            for _ in range(request.config.option.rounds)
        ]
        record_row(
            "classifier-speed", report.format_comparison(f"{name}: one text", *np.median(times, axis=0), 1)
        )


def test_few_examples(corpora, record_row):
    """The mean over five samples of ten texts for each label."""
    vectors = fastcbow.fit(corpora.get_path("english"))
    for name in "banking77", "newsgroups":
        texts, labels = read_split(corpora, name, "train")
        test_texts, test_labels = read_split(corpora, name, "test")
        groups = pd.DataFrame({"text": texts, "label": labels}).groupby("label")
        samples = [groups.sample(10, random_state=seed) for seed in range(5)]
        row = {"Case": name}
        for column, options in {
            "No options": {},
            "init": {"init": vectors},
            "subwords": {"subwords": True},
        }.items():
            classifiers = [
                fastcbow.fit_classifier(sample["text"], sample["label"], **options) for sample in samples
            ]
            row[column] = format_accuracy(
                [classifier.predict(test_texts) for classifier in classifiers], test_labels
            )
        record_row("classifier-few-examples", row)
