"""The classifier commands: `train-classifier`, `classify` and `evaluate-classifier`."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import fastcbow
from fastcbow import formats
from fastcbow.classifier.base import MAX_BATCH_PROBABILITIES, Classifier, validate_output_path
from fastcbow.cli import options
from fastcbow.cli.options import combine_options, create_column_option, format_cell, print_json
from fastcbow.cli.paths import INPUT, OUTPUT, STDIN, Paths, ensure_seekable, get_text_source, validate_paths
from fastcbow.cli.program import Command
from fastcbow.io import ReadOptions, parse_read_options

_TABLE_BATCH_ROWS = 2**14

_classifier_argument = click.argument("model", type=INPUT, metavar="CLASSIFIER")
_label_option = create_column_option("--label", "With --column, the column of labels.")
_read_options = combine_options(options.text_column_option, options.table_options, options.decoding_options)


@click.command(
    "train-classifier", cls=options.TrainCommand, short_help="Train a classifier on labeled texts."
)
@click.argument("files", nargs=-1, type=INPUT, required=True, metavar="FILE...")
@click.option("-o", "--output", type=OUTPUT, required=True, metavar="CLASSIFIER", help="An .npz.")
@click.option(
    "--dtype", default="float32", metavar="NAME", help="Save as float32, float16 or int8. [float32]"
)
@combine_options(_label_option, _read_options)
@click.option("--tokenizer", metavar="NAME", help="whitespace, words (no punctuation) or jieba. [words]")
@click.option("--lowercase/--no-lowercase", default=None, help="Lowercase every word. [yes]")
@click.option("--word-ngrams", type=int, help="The length of the longest word n-gram. [2]")
@click.option("--init", type=INPUT, metavar="MODEL", help="Start from these pretrained vectors.")
@click.option("--freeze", is_flag=True, default=None, help="With --init, keep its words' vectors unchanged.")
@click.option("--dim", type=int, help="The dimensionality of the features' vectors. [auto]")
@options.training_options
@click.option("--weight-decay", type=float, help="L2 weight decay. [0]")
@click.option("--min-count", type=int, help="The minimum count of a feature. [1 for words, 2 for n-grams]")
@click.option("--max-vocab", type=int, help="Keep only this many words, and n-grams of each kind. [auto]")
@click.option("--loss", metavar="NAME", help="softmax, or negative to sample the labels. [auto]")
@click.option("--negative", type=int, help="The number of sampled labels. [250]")
def train_classifier(files: Paths, output: str, dtype: str, init: str | None, **flags: Any) -> None:
    """Train a classifier on a table, or on lines in fastText's format: "__label__spam Win a prize".

    If any line has several labels, or the column of labels has lists, the classifier is multi-label.

    \b
      fastcbow train-classifier tickets.csv --column text --label topic -o topics.npz
      fastcbow train-classifier train.txt -o topics.npz --dtype int8
    """
    validate_output_path(output)
    formats.get_save_format(output, None, dtype)
    validate_paths([*files, *(formats.list_input_files(init) if init else [])], [output])
    vectors = fastcbow.load(ensure_seekable(init)) if init else None
    fastcbow.fit_classifier(list(map(get_text_source, files)), init=vectors, **flags).save(
        output, dtype=dtype
    )


@click.command(cls=Command, short_help="Give each line of text, or each row of a table, its label.")
@_classifier_argument
@click.argument("files", nargs=-1, type=INPUT, metavar="[FILE]...")
@click.option("--topn", type=click.IntRange(1), metavar="N", help="Show N labels, with their probabilities.")
@combine_options(_read_options, options.json_option)
def classify(model: str, files: Paths, topn: int | None, as_json: bool, column: Any, **flags: Any) -> None:
    """Print a line for each line of text or row of a table: its label or labels, between tabs.

    CLASSIFIER is an .npz from "train-classifier", or a supervised .bin or .ftz of fastText. With no FILE,
    lines of standard input are answered as they arrive. Any __label__ words in them are ignored.

    \b
      echo "Where is my card?" | fastcbow classify topics.npz --topn 3
      fastcbow classify topics.npz tickets.csv --column text --json
    """
    read_options = parse_read_options(**flags)
    files = files or (STDIN,)
    validate_paths([model, *files])
    classifier = fastcbow.load_classifier(ensure_seekable(model))
    cells = {label: json.dumps(label) if as_json else format_cell(label) for label in classifier.labels}
    batch_size = MAX_BATCH_PROBABILITIES // len(cells) + 1
    for texts in _iter_text_batches(files, column, read_options):
        for start in range(0, len(texts), batch_size):
            lines = _format_predictions(classifier, texts[start : start + batch_size], cells, topn, as_json)
            sys.stdout.write("\n".join([*lines, ""]))
        sys.stdout.flush()


@click.command("evaluate-classifier", cls=Command, short_help="Score a classifier on labeled texts.")
@_classifier_argument
@click.argument("files", nargs=-1, type=INPUT, required=True, metavar="FILE...")
@combine_options(_label_option, _read_options, options.json_option)
def evaluate_classifier(
    model: str, files: Paths, column: Any, label: Any, as_json: bool, **flags: Any
) -> None:
    """Score a classifier on a table, or on lines in fastText's format.

    The accuracy is the fraction of texts that get exactly their labels. Precision, recall and F1 count each
    label of each text, and macro F1 is the mean over the labels.

    \b
      fastcbow evaluate-classifier topics.npz test.csv --column text --label topic
    """
    from fastcbow.classifier.datasets import read_labeled_texts
    from fastcbow.classifier.evaluation import score_predictions

    read_options = parse_read_options(**flags)
    validate_paths([model, *files])
    classifier = fastcbow.load_classifier(ensure_seekable(model))
    labels: list[Any] = []
    texts = read_labeled_texts(list(map(get_text_source, files)), column, label, read_options, labels)
    scores = score_predictions(classifier.predict(texts), labels, classifier.labels)
    if as_json:
        print_json(scores)
    else:
        click.echo("\n".join(f"{name:<12}{round(value, 4)}" for name, value in scores.items()))


def _iter_text_batches(files: Paths, column: Any, read_options: ReadOptions) -> Iterator[list[Any]]:
    from fastcbow.classifier.datasets import read_unlabeled_lines

    sources = list(map(get_text_source, files))
    if column is None:
        if STDIN in files:  # `read1` returns what has arrived, where `read` would wait for a full block
            index = files.index(STDIN)
            sources[index] = SimpleNamespace(read=sources[index].read1, name="standard input")
        return read_unlabeled_lines(sources, read_options)
    from fastcbow.corpus.sources import read_texts

    texts = read_texts(sources, column, read_options)
    return iter(lambda: list(islice(texts, _TABLE_BATCH_ROWS)), [])


def _format_predictions(
    classifier: Classifier, texts: list[Any], cells: dict[Any, str], topn: int | None, as_json: bool
) -> list[str]:
    """Return a line for each text. `cells` has each label's text in the output format."""
    if topn:
        probabilities = classifier.predict_proba(texts)
        columns = np.argsort(-probabilities, axis=1, kind="stable")[:, :topn]
        template = "[{}, {:.6g}]" if as_json else "{}\t{:.4f}"
        rows = [
            [
                template.format(cells[classifier.labels[i]], value)
                for i, value in zip(indices, values, strict=True)
            ]
            for indices, values in zip(
                columns.tolist(), np.take_along_axis(probabilities, columns, 1).tolist(), strict=True
            )
        ]
    elif classifier.is_multilabel:
        rows = [list(map(cells.__getitem__, labels)) for labels in classifier.predict(texts)]
    else:
        return list(map(cells.__getitem__, classifier.predict(texts)))
    return [f"[{', '.join(row)}]" if as_json else "\t".join(row) for row in rows]
