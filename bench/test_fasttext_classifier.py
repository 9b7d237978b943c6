"""Prediction with fastText's own classifiers, beside the `fasttext` program."""

import shutil
import subprocess

import pytest

from bench import report
from fastcbow.classifier.loading import load_classifier

pytestmark = pytest.mark.skipif(not shutil.which("fasttext"), reason="needs the fasttext program")

REPETITIONS = 100  # of the test questions in the file
# The model's name: the options of `supervised`, and those of `quantize`.
MODELS = {
    "softmax, bigrams": ("-wordNgrams 2", None),
    "one-vs-all": ("-loss ova", None),
    "like lid.176.ftz": ("-dim 16 -minn 2 -maxn 4 -loss hs", "-qnorm -cutoff 50000"),
}


def run_fasttext(*arguments):
    return subprocess.check_output(["fasttext", *arguments], text=True)


@pytest.fixture(scope="module")
def questions(corpora):
    table = corpora.read_questions().sample(frac=1, random_state=0)
    return table.assign(text=table["text"].str.split().str.join(" "))


@pytest.fixture(scope="module", params=MODELS)
def trained(request, questions, corpora):
    """The model's name, and the arguments of `fasttext predict` around a file name."""
    rows = questions[questions["split"] == "train"]
    (text := corpora.directory / "labeled.txt").write_text(
        "".join("__label__" + rows["label"] + " " + rows["text"] + "\n"), "utf-8"
    )
    options, quantize_options = MODELS[request.param]
    common = ["-input", text, "-output", corpora.directory / "classifier", "-verbose", "0", "-thread", "1"]
    run_fasttext("supervised", *common, "-epoch", "10", "-lr", "1", *options.split())
    if quantize_options:
        run_fasttext("quantize", *common, *quantize_options.split())
    path = corpora.directory / ("classifier.ftz" if quantize_options else "classifier.bin")
    return request.param, path, ["-1", "0.5"] if "ova" in options else []


def test_predict_a_file(trained, questions, corpora, time_alternately, record_row):
    """Both sides load the model and read the file. fastText has one thread; fastcbow uses every core."""
    name, model_path, threshold_arguments = trained
    texts = questions["text"][questions["split"] == "test"]
    (path := corpora.directory / "unlabeled.txt").write_text("".join(texts + "\n") * REPETITIONS, "utf-8")
    results = {}

    def run_baseline():
        results["baseline"] = run_fasttext("predict", model_path, path, *threshold_arguments)

    def run_fastcbow():
        results["fastcbow"] = load_classifier(model_path).predict(path.read_text("utf-8").splitlines())

    run_fastcbow()  # loads the kernels
    seconds = time_alternately(run_fastcbow, run_baseline)
    record_row("text", report.format_comparison(f"a fastText classifier on a file: {name}", *seconds, 5))
    expected = [set(line.replace("__label__", "").split()) for line in results["baseline"].splitlines()]
    actual = [set(labels) if threshold_arguments else {labels} for labels in results["fastcbow"]]
    assert sum(a == b for a, b in zip(actual, expected, strict=True)) > 0.999 * len(expected)


def test_predict_one_text(trained, questions, time_alternately, record_row):
    """The baseline is a running `fasttext predict`, which gets each text through a pipe and answers it."""
    name, model_path, threshold_arguments = trained
    texts = questions["text"][questions["split"] == "test"].tolist()
    classifier = load_classifier(model_path)
    command = ["fasttext", "predict", model_path, "-", *threshold_arguments]

    def run_baseline():
        for text in texts:
            # fastText looks one character past each line before it answers.
            print(text, end="\n ", file=server.stdin, flush=True)
            server.stdout.readline()

    def run_fastcbow():
        for text in texts:
            classifier.predict([text])

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        run_baseline()  # loads the model
        run_fastcbow()
        seconds = [total / len(texts) for total in time_alternately(run_fastcbow, run_baseline)]
        server.communicate()
    record_row("text", report.format_comparison(f"a fastText classifier on one text: {name}", *seconds, 1))
