"""The interface of every text classifier. A subclass supplies the probabilities and its saved state."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from fastcbow import formats
from fastcbow.io.files import FilePath, expand_path
from fastcbow.language.texts import convert_to_tokens, is_corpus, iter_text_items
from fastcbow.words import ReadOnlyWordList

MULTILABEL_THRESHOLD = 0.5
_MAX_BATCH_TEXTS = 2**16
MAX_BATCH_PROBABILITIES = 2**23
_CHARACTERS_PER_JOB = 2**17


class Classifier(ABC):
    """A trained text classifier, as `fit_classifier` and `load_classifier` return it.

    Attributes:
        labels: The labels, in the order of `predict_proba`'s columns.
        is_multilabel: Whether each label has an independent probability, so that a text may have any number.

    Examples:
        >>> fastcbow.fit_classifier(["great film", "dull film"], ["good", "bad"]).labels
        ['bad', 'good']
    """

    def __init__(self, labels: Iterable[Any], is_multilabel: bool) -> None:
        self.labels = ReadOnlyWordList(labels)
        self.is_multilabel = is_multilabel

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.labels):,} labels{', multi-label' * self.is_multilabel}>"

    def predict(self, texts: Any) -> list[Any]:
        """Return the most probable label of each text.

        Args:
            texts: Raw texts or token lists, as any iterable or a `Corpus`. A missing text is empty.

        Returns:
            A label for each text. If multi-label, a list for each text: the labels with a probability of
            0.5 or more, most probable first.

        Raises:
            TypeError: If `texts` is one string or a table, or an item is neither a text nor a token list.

        Examples:
            >>> classifier = fastcbow.fit_classifier(["great film", "dull film"], ["good", "bad"])
            >>> classifier.predict(["Great!", ["dull"]])
            ['good', 'bad']
        """
        predictions: list[Any] = []
        for batch in self._iter_batches(texts):
            predictions += self.select_labels(self._compute_probabilities(batch))
        return predictions

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Return the probability of each label for each text.

        Args:
            texts: As for `predict`.

        Returns:
            A float32 array with a row for each text, and a column for each of `labels`.

        Raises:
            TypeError: As for `predict`.

        Examples:
            >>> classifier = fastcbow.fit_classifier(["great film", "dull film"], ["good", "bad"])
            >>> classifier.predict_proba(["unknown words"]).tolist()
            [[0.5, 0.5]]
        """
        blocks = list(map(self._compute_probabilities, self._iter_batches(texts)))
        if len(blocks) == 1:
            return blocks[0]
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *blocks])

    def select_labels(self, probabilities: np.ndarray) -> list[Any]:
        """Convert the result of `predict_proba` to that of `predict`."""
        if not self.is_multilabel:
            return [self.labels[index] for index in probabilities.argmax(1).tolist()]
        indices = (probabilities >= MULTILABEL_THRESHOLD).ravel().nonzero()[0]
        indices = indices[(-probabilities.take(indices)).argsort(kind="stable")]
        label_lists: list[list[Any]] = [[] for _ in range(len(probabilities))]
        for index in indices.tolist():
            row, column = divmod(index, len(self.labels))
            label_lists[row].append(self.labels[column])
        return label_lists

    def save(self, path: FilePath, *, dtype: Any = "float32") -> None:
        """Save the classifier atomically, for `load_classifier`.

        Args:
            path: A file name that ends in .npz.
            dtype: The type in which matrices are stored: "float32", "float16", or "int8" with a scale for
                each row. They load as float32. Default: "float32".

        Raises:
            ValueError: If `path` names another format, or `dtype` is invalid.

        Examples:
            >>> classifier = fastcbow.fit_classifier(["great film", "dull film"], ["good", "bad"])
            >>> classifier.save("reviews.npz", dtype="int8")
        """
        validate_output_path(path)
        formats.npz.write_npz(expand_path(path), *self._get_saved_state(), dtype)

    @abstractmethod
    def _compute_probabilities(self, texts: list[Any]) -> np.ndarray:
        """Return a float32 row for each of one or more `texts`. Each is a `str` or a list of tokens."""

    @abstractmethod
    def _get_saved_state(self) -> formats.npz.SavedModel:
        """Return the words, matrix, arrays and metadata. `meta["classifier"]["type"]` selects the loader."""

    def _iter_batches(self, texts: Any) -> Iterable[list[Any]]:
        """Return lists of texts, short enough to bound the memory for their probabilities."""
        if type(texts) is list and len(texts) == 1 and type(texts[0]) is str:  # as a server calls
            return (texts,)
        items = iter(texts if type(texts) is list else iter_texts(texts))
        batch_size = min(MAX_BATCH_PROBABILITIES // len(self.labels) + 1, _MAX_BATCH_TEXTS)
        batches = iter(lambda: list(islice(items, batch_size)), [])
        return (
            batch if set(map(type, batch)) == {str} else list(map(_convert_text, batch)) for batch in batches
        )


def validate_output_path(path: FilePath) -> None:
    """Raise `ValueError` if the suffix of `path` names a format that cannot store a classifier."""
    try:
        is_npz = formats.get_save_format(path) == "npz"
    except ValueError:
        is_npz = False
    if not is_npz:
        raise ValueError(f"{path}: a classifier is saved as .npz, so the file name must end in .npz")


def choose_job_size(texts: list[Any]) -> int:
    """Return how many of `texts` one thread takes at a time: fewer if they are long."""
    return 1 + len(texts) * _CHARACTERS_PER_JOB // (1 + sum(map(len, texts)))


def iter_texts(texts: Any) -> Iterable[Any]:
    """Return an iterable of the items of `texts`, or raise `TypeError` if it is no sequence of texts."""
    if is_corpus(texts):
        sentences = texts.tokenizer_config.split_phrases(texts.iter_items())
        # Text that was read without a tokenizer gets the classifier's, as it gets a model's in `embed`.
        return (
            map(" ".join, sentences) if texts.is_text and not texts.tokenizer_config.tokenizer else sentences
        )
    if isinstance(texts, set | frozenset):
        raise TypeError("texts must not be a set, which has no order: pass a list")
    items = iter_text_items(texts, "texts")
    if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,) and texts.dtype.kind in "OUT":
        return texts[:, 0].tolist()  # a column of texts, rather than lists of one token
    return texts.tolist() if hasattr(texts, "tolist") else items


def _convert_text(text: Any) -> str | list[Any]:
    return str.__str__(text) if isinstance(text, str) else convert_to_tokens(text) or ""
