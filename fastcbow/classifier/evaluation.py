"""The scores of a classifier's predictions."""

import json
import re
from collections import Counter
from typing import Any

from fastcbow.classifier.datasets import encode_labels


def score_predictions(predictions: list[Any], labels: list[Any], classes: list[Any]) -> dict[str, float]:
    """Return the text count, the exact-match accuracy, micro-averaged scores and the macro-averaged F1.

    `classes` are the classifier's labels. A text file does not record a label's type, so unless both `labels`
    and `classes` are strings, they are compared by value: 1, 1.0 and "1.0" are equal.
    """
    if not labels:
        raise ValueError("there are no labeled texts to score")
    names = encode_labels(labels).names  # raises for a missing label
    all_names = [*names, *classes]
    convert = str if all(isinstance(name, str) for name in all_names) else _parse_label
    values = {name: convert(name) for name in all_names}
    if names and {values[name] for name in names}.isdisjoint(values[name] for name in classes):
        raise ValueError(
            f"none of the test labels, such as {names[0]!r:.80}, is among the classifier's labels, "
            f"such as {classes[0]!r:.80}"
        )

    def convert_to_set(item: Any) -> set[Any]:
        return {values[name] for name in item} if isinstance(item, list) else {values[item]}

    expected_counts: Counter[Any] = Counter()
    predicted_counts: Counter[Any] = Counter()
    correct_counts: Counter[Any] = Counter()
    exact_count = 0
    for predicted, expected in zip(
        map(convert_to_set, predictions), map(convert_to_set, labels), strict=True
    ):
        expected_counts.update(expected)
        predicted_counts.update(predicted)
        correct_counts.update(predicted & expected)
        exact_count += predicted == expected
    totals = expected_counts + predicted_counts
    return {
        "texts": len(labels),
        "accuracy": exact_count / len(labels),
        "precision": correct_counts.total() / max(predicted_counts.total(), 1),
        "recall": correct_counts.total() / max(expected_counts.total(), 1),
        "f1": 2 * correct_counts.total() / max(totals.total(), 1),
        "macro_f1": sum(2 * correct_counts[name] / totals[name] for name in totals) / max(len(totals), 1),
    }


def _parse_label(label: Any) -> Any:
    """Return the number or bool that `label` spells, or else `label`."""
    text = str(label).lower()
    return json.loads(text) if re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) else label
