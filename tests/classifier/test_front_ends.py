"""The classifier in scikit-learn and on the command line."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from sklearn.model_selection import GridSearchCV

from fastcbow import fit_classifier
from fastcbow.cli import main
from fastcbow.sklearn import TextClassifier

TEXTS = ["dog bites man", "man bites dog"] * 6
LABELS = ["usual", "=news"] * 6


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command, stdin=None, exit_code=0):
    result = CliRunner().invoke(main, command.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_text_classifier_can_be_searched_and_pickled():
    search = GridSearchCV(TextClassifier(), {"word_ngrams": [1, 2]}, cv=2, scoring="neg_log_loss")
    estimator = pickle.loads(pickle.dumps(search.fit(pd.DataFrame(TEXTS), pd.Series(LABELS)).best_estimator_))
    assert estimator.word_ngrams == 2
    assert estimator.classes_.tolist() == ["=news", "usual"]
    assert estimator.score(TEXTS, LABELS) == 1


def test_text_classifier_takes_an_indicator_matrix_with_an_unused_column():
    indicators = np.array([[1, 0, 0], [1, 0, 1]] * 6)
    assert (TextClassifier().fit(TEXTS, indicators).predict(TEXTS) == indicators).all()


def test_text_classifier_takes_arrow_columns():
    assert TextClassifier().fit(pa.array(TEXTS), pa.array(LABELS)).predict(TEXTS).tolist() == LABELS


def test_text_classifier_rejects_unknown_options_and_missing_labels():
    with pytest.raises(TypeError, match="no option 'window'"):
        TextClassifier(window=2)
    with pytest.raises(ValueError, match="missing label"):
        TextClassifier().fit(TEXTS[:3], ["a", None, "b"])


def test_commands_train_on_a_table_classify_and_score():
    pd.DataFrame({"text": TEXTS, "topic": LABELS}).to_csv("t.csv")
    run_command("train-classifier --subwords t.csv --column text --label topic -o c.npz --dtype int8")
    assert run_command("classify c.npz", "Dog bites man\n\n__label__x man bites dog").split() == [
        "usual",
        "'=news",
        "'=news",
    ]
    rows = run_command("classify c.npz t.csv --column text --json --topn 5").splitlines()
    assert [json.loads(row)[0][0] for row in rows] == LABELS
    scores = run_command(
        "evaluate-classifier c.npz - --json", "__label__usual dog bites man\n__label__usual man bites dog"
    )
    expected = {"texts": 2, "accuracy": 0.5, "precision": 0.5, "recall": 0.5, "f1": 0.5, "macro_f1": 1 / 3}
    assert json.loads(scores) == pytest.approx(expected)
    assert "--label" in run_command("train-classifier t.csv -o c.npz", exit_code=1)
    assert run_command("classify c.npz t.csv", exit_code=1).endswith("(on the command line: --column)\n")
    for command in "info c.npz", "convert c.npz d.npz":
        assert "fastcbow classify" in run_command(command, exit_code=1)
    assert "must end in .npz" in run_command("train-classifier t.csv -o c.bin", exit_code=1)


def test_commands_train_multilabel_from_standard_input():
    run_command(
        "train-classifier - -o c.npz", "__label__a __label__b both\n__label__a one\n__label__c two\n" * 4
    )
    lines = run_command("classify c.npz", "both\ntwo\n").splitlines()
    assert [sorted(line.split("\t")) for line in lines] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("classes", "test_labels"),
    [
        ([0.0, 1.0], [0, 1]),
        ([0.0, 1.0], ["0.0", "1.0"]),
        ([False, True], ["FALSE", "TRUE"]),
        ([0, 1], [0.0, 1.0]),
        (["0", "1"], [0.0, 1.0]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
    ids=repr,
)
def test_evaluate_classifier_compares_labels_of_different_types_by_value(classes, test_labels):
    fit_classifier(TEXTS, classes * 6).save("c.npz")
    table = pd.DataFrame({"text": TEXTS[:2] * 2, "y": test_labels + test_labels[:1] * 2, "other": "x"})
    table.to_parquet("t.parquet")
    command = "evaluate-classifier c.npz t.parquet --json --column text --label"
    assert json.loads(run_command(f"{command} y"))["accuracy"] == 0.75
    assert "none of the test labels, such as 'x'" in run_command(f"{command} other", exit_code=1)


def test_labels_that_are_not_classes_are_reported():
    pd.DataFrame({"text": TEXTS, "tags": [["a", "b"], ["a"], []] * 4}).to_csv("t.csv")
    with pytest.raises(ValueError, match="lists saved as text"):
        fit_classifier("t.csv", column="text", label="tags")
    with pytest.raises(ValueError, match=r"continuous values such as 0\.5"):
        fit_classifier(TEXTS, [0.5, 1.0] * 6)
    with pytest.warns(UserWarning, match="24 texts have 24 distinct labels"):
        fit_classifier(LABELS * 2, [f"text {index}" for index in range(24)], epochs=1)
    assert fit_classifier(TEXTS, ["[bug]", "[docs]"] * 6).labels == ["[bug]", "[docs]"]
