"""Word lookup: rows, spelling normalization and out-of-vocabulary words."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse, repeat
from types import MappingProxyType
from typing import Any

import numpy as np

from fastcbow._support.cached import cached_property
from fastcbow.language.rules import TokenizerConfig
from fastcbow.vectors.subwords import Subwords
from fastcbow.words import (
    ReadOnlyWordList,
    Word,
    create_oov_error,
    has_word_type,
    is_word,
    iter_python_values,
)


class WordLookup(Mapping[Any, np.ndarray]):
    """The vocabulary and the matrix. `Vectors` adds `__getitem__`, which may need `embedding`."""

    tokenizer_config = TokenizerConfig()
    has_tokenizer_config = False  # False for a word2vec file, which records no tokenizer
    subwords: Subwords | None = None
    _counts: Any = None  # per word, if known; any further entries count removed words
    oov_hint = ""  # names the options that excluded words, for the out-of-vocabulary error

    def _set_data(self, words: list[Any], matrix: np.ndarray) -> None:
        """Store unique `words` and a finite C-contiguous float32 `matrix`, without validating or copying."""
        self._words = words if isinstance(words, ReadOnlyWordList) else ReadOnlyWordList(words)
        self._matrix = matrix.view()
        self._matrix.flags.writeable = False

    @property
    def vectors(self) -> np.ndarray:
        """The read-only float32 matrix, with one row per word."""
        return self._matrix

    @property
    def words(self) -> list[Any]:
        """The read-only list of words, in row order."""
        return self._words

    @property
    def index(self) -> Mapping[Any, int]:
        """The read-only mapping from word to row."""
        return MappingProxyType(self._index)

    @property
    def dim(self) -> int:
        """The dimensionality of the vectors."""
        return self._matrix.shape[1]

    @property
    def tokenize(self) -> Callable[[str], list[Any]]:
        """The function that tokenizes a text like the training corpus, or else at whitespace.

        Examples:
            >>> fastcbow.Vectors(["cat"], [[1]]).tokenize("the cat")
            ['the', 'cat']
        """
        return self.tokenizer_config.tokenize

    def __len__(self) -> int:
        return len(self._words)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._words)

    def __contains__(self, word: object) -> bool:
        return is_word(word) and word in self._index

    def find_rows(self, words: list[Any]) -> np.ndarray:
        """Return each word's row, or -1 if it is out of vocabulary. A word of the wrong type raises."""
        try:
            rows = np.fromiter(map(self._index.get, words, repeat(-1)), np.intp, len(words))
        except TypeError:  # an unhashable value, which the type check reports
            rows = np.full(len(words), -1)
        self._check_word_types([words[index] for index in np.flatnonzero(rows < 0).tolist()])
        return rows

    def get_candidate_rows(self, among: Iterable[Word], name: str = "among") -> np.ndarray:
        """Return the unique rows of the in-vocabulary words of `among`, in ascending order."""
        if hasattr(type(among), "columns"):
            raise TypeError(f'{name} must be a list, not a table: pass one column, such as table["item"]')
        words = list(iter_python_values(validate_list(among, name)))
        types = set(map(type, words))
        if types & {bool, np.bool_}:  # which would match the ids 0 and 1
            raise TypeError(f"{name} must be a list of words, not a boolean mask: pass np.array(words)[mask]")
        if any(issubclass(t, Iterable) and not issubclass(t, str | bytes) for t in types):
            raise TypeError(f"{name} must be one flat list of words, not nested lists: {words[:3]!r:.80}")
        rows = self.find_rows(self.normalize_spellings(words))
        return np.unique(rows[rows >= 0])

    def normalize_spellings(self, words: list[Any]) -> list[Any]:
        """Replace each out-of-vocabulary string that tokenizes to a single token with that token."""
        spellings = {
            word: tokens[0] for word, tokens in self._tokenize_oov_words(words).items() if len(tokens) == 1
        }
        return [spellings.get(w, w) if isinstance(w, str) else w for w in words] if spellings else words

    @cached_property
    def _index(self) -> dict[Any, int]:
        return dict(zip(self._words, range(len(self)), strict=True))

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """Each word's relative frequency. Without counts, it is estimated from the rank by Zipf's law."""
        counts = 1 / np.arange(1, len(self) + 1) if self._counts is None else self._counts
        return counts / max(counts.sum(dtype=float), 1)

    def _get_first_rows(self, n: int) -> np.ndarray:
        return self._matrix[:n]

    def _gather_rows(self, rows: Any) -> np.ndarray:
        return self._matrix.take(rows, axis=0)

    def _get_pooling_inputs(self, frequencies: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return a matrix that has the vectors of `rows`, and both arguments renumbered for it."""
        return self._matrix, frequencies, rows

    def _find_oov_words(self, words: list[Any]) -> list[Any]:
        """Return the distinct out-of-vocabulary words. A word of the wrong type raises."""
        try:
            oov_words = [*filterfalse(self._index.__contains__, words)]
        except TypeError:  # an unhashable value, which the type check reports
            oov_words = words
        if not oov_words:
            return oov_words
        self._check_word_types(oov_words)
        return [*dict.fromkeys(oov_words)]

    def _check_word_types(self, words: list[Any]) -> None:
        if self._words and {*map(type, words)} == {type(self._words[0])}:
            return
        for word in {type(word): word for word in words}.values():
            if not has_word_type(word, self._words):
                raise create_oov_error(word, self._words)

    def _tokenize_oov_words(self, words: Iterable[Any]) -> dict[str, list[Any]]:
        """Map each out-of-vocabulary string that the tokenizer config changes to its tokens."""
        if not any(self.tokenizer_config):
            return {}
        strings = list({word for word in words if isinstance(word, str) and word not in self._index})
        if not strings or not has_word_type(strings[0], self._words):
            return {}
        pairs = zip(strings, self.tokenizer_config.tokenize_words(strings), strict=True)
        return {word: tokens for word, tokens in pairs if tokens != [word]}


def validate_list(items: Any, name: str) -> Iterable[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        hint = "; tokenize the text first, as with text.split()" if isinstance(items, str) else ""
        raise TypeError(f"{name} must be a list, not {items!r:.80}{hint}")
    return items


def validate_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r:.80}")
    if value < 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")
    return operator.index(value)
