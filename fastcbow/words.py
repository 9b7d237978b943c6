"""Word types and their validation, the read-only word list, and the out-of-vocabulary error."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

Word = str | int

SENTENCE_END = -1  # terminates each sentence in an array of word ids
MAX_SUGGESTION_CANDIDATES = 200_000  # spelling suggestions come from this prefix of the vocabulary


def is_word(value: object) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def is_missing(item: Any) -> bool:
    is_nan = isinstance(item, float | np.floating) and item != item
    return item is None or is_nan or type(item).__name__ == "NAType"


def iter_python_values(items: Any) -> Iterable[Any]:
    """Iterate over `items`, converting Arrow scalars to Python values."""
    if not hasattr(type(items), "to_pylist"):
        return items
    return (item for start in range(0, len(items), 4096) for item in items[start : start + 4096].to_pylist())


def has_word_type(word: object, vocabulary: Sequence[Word]) -> bool:
    """Return whether `word` has the type of the words in `vocabulary`. Any word matches an empty one."""
    return is_word(word) and (not vocabulary or isinstance(word, str) == isinstance(vocabulary[0], str))


def parse_integer_id(code: Word) -> int:
    """Convert a table's id for a model of integers. A non-numeric one becomes an id that no model has."""
    return int(code) if re.fullmatch(r"0|-?[1-9][0-9]{,19}", str(code)) else 2**128


def escape_control_characters(word: object) -> str:
    """Return `word` as text, escaping the characters that could break a line or control a terminal."""
    control = r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
    return re.sub(control, lambda match: ascii(match[0])[1:-1], str(word))


def validate_words(words: Iterable[Any]) -> list[Any]:
    """Return `words` as built-in values. They must be unique, and all `str` or all `int`."""
    if isinstance(words, str | set | frozenset):
        raise TypeError(
            f"words must be a list in the order of the matrix's rows, not a {type(words).__name__}"
        )
    values = list(words)
    if set(map(type, values)) not in ({str}, {int}):
        for row, word in enumerate(values):
            if not is_word(word) or isinstance(word, str) != isinstance(values[0], str):
                raise TypeError(f"words must be all str or all int, but word {row} is {word!r:.80}")
        values = [str.__str__(word) if isinstance(word, str) else int(word) for word in values]
    if len(set(values)) < len(values):
        raise ValueError(f"the word {Counter(values).most_common(1)[0][0]!r:.80} occurs more than once")
    return values


class ReadOnlyWordList(list[Any]):
    """An immutable list: reordering it would misalign the words and the matrix rows."""

    def _raise_read_only(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("the words are read-only; list(vectors.words) is a copy that can be changed")

    append = clear = extend = insert = pop = remove = reverse = sort = _raise_read_only
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _raise_read_only

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnlyWordList, (list(self),)


class OutOfVocabularyError(KeyError):
    """A `KeyError` that computes spelling suggestions lazily, in `__str__`, so that catching it is cheap.

    `hint` names the options that excluded words from the vocabulary, if any did.
    """

    def __init__(self, word: Any, vocabulary: Sequence[Word] = (), hint: str = "") -> None:
        super().__init__(word)
        self._vocabulary = vocabulary
        self._hint = hint

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args

    def __str__(self) -> str:
        word = self.args[0]
        vocabulary = self._vocabulary
        message = f"{word!r:.80} is not in the vocabulary"
        if vocabulary and not has_word_type(word, vocabulary):
            return f"{message}, whose words are of type {type(vocabulary[0]).__name__}"
        if self._hint:
            message += f" ({self._hint})"
        suggestions = self._suggest_spellings(word) if isinstance(word, str) and len(word) <= 80 else []
        return f"{message}; did you mean {' or '.join(suggestions)}?" if suggestions else message

    def _suggest_spellings(self, word: str) -> list[str]:
        from difflib import get_close_matches

        for form in ("NFC", "NFD", "NFKC", "NFKD"):
            if (other := unicodedata.normalize(form, word)) != word and other in self._vocabulary:
                return [f"{other!r}, its spelling in Unicode's normal form {form}"]
        spellings = {
            _fold_case(str(other)): other for other in reversed(self._vocabulary[:MAX_SUGGESTION_CANDIDATES])
        }
        # An excluded item id is not a misspelling of similar ids, so it must match exactly.
        is_item = self._hint and re.search(r"[\d\s_/:-]", word)
        matches = get_close_matches(_fold_case(word), spellings, cutoff=1 if is_item else 0.7)
        return [repr(spellings[match]) for match in matches]


class WordTypeError(OutOfVocabularyError, TypeError):
    """An out-of-vocabulary word whose type differs from that of the vocabulary's words."""


def create_oov_error(word: Any, vocabulary: Sequence[Word], hint: str = "") -> OutOfVocabularyError:
    return (OutOfVocabularyError if has_word_type(word, vocabulary) else WordTypeError)(
        word, vocabulary, hint
    )


def describe_vocabulary_limits(size: int, min_count: int | None, max_vocab: int | None) -> str:
    """Describe which of the options excluded words from a vocabulary of `size` words, or return ""."""
    if max_vocab and size >= max_vocab:
        return f"min_count={min_count or 0} and max_vocab={max_vocab} excluded the rarer words"
    return f"min_count={min_count} excluded words that occur less often" if (min_count or 0) > 1 else ""


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFKC", word).lower()


# Pickles of earlier releases refer to this name.
Words = ReadOnlyWordList
