"""The tokenizer configuration that a corpus is read with, and that its model applies to all later text."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastcbow.language.phrases import PhraseTable, join_phrase
from fastcbow.language.tokenizers import SEGMENTERS

Tokenizer = str | Callable[[str], Iterable[Any]] | None


def raise_missing_tokenizer(text: str) -> list[Any]:
    raise ValueError(
        "this model's tokenizer was a function, which cannot be saved. Tokenize the texts with it and "
        "pass lists of words, or pass Corpus(texts, tokenizer=function)"
    )


class TokenizerConfig(NamedTuple):
    tokenizer: Tokenizer = None
    lowercase: bool = False
    phrases: tuple[PhraseTable, ...] = ()  # one for each call of `with_phrases`

    @property
    def is_tokenizer_lost(self) -> bool:
        return self.tokenizer is raise_missing_tokenizer

    def tokenize(self, text: str) -> list[Any]:
        if not isinstance(text, str):
            raise TypeError(f"tokenize takes one text, a str, not {type(text).__name__}")
        return self.tokenize_all([text])[0]

    def tokenize_all(self, texts: list[str]) -> list[list[Any]]:
        if callable(self.tokenizer):
            sentences = [self._normalize_tokens(self.tokenizer(text)) if text else [] for text in texts]
        else:
            sentences = list(map(str.split, self.segment_texts(texts).split("\n")[: len(texts)]))
        return self.join_phrases(sentences)

    def segment_texts(self, texts: list[str]) -> str:
        """Apply a built-in tokenizer. Return a line for each text, with whitespace between its tokens."""
        if (lines := "\n".join(texts)).count("\n") >= len(texts):
            lines = "\n".join([text.replace("\n", " ") for text in texts])
        lines = SEGMENTERS[self.tokenizer](lines)
        return lines.lower() if self.lowercase else lines

    def tokenize_words(self, words: list[str]) -> list[list[Any]]:
        """Tokenize strings that a query gave as words. With no usable tokenizer, each stays one token."""
        if self.tokenizer and not callable(self.tokenizer):
            return self.tokenize_all(words)
        results = self._replace(tokenizer=None).tokenize_all(words)
        for index, word in enumerate(words):
            if len(results[index]) > 1:
                results[index] = self._normalize_tokens([word])
            if self.tokenizer:
                with suppress(Exception):  # the function was lost, or it accepts only whole records
                    results[index] = self.tokenize(word)
        return results

    def join_phrases(self, sentences: list[list[Any]]) -> list[list[Any]]:
        for round_phrases in self.phrases:
            sentences = list(map(round_phrases.join_words, sentences))
        return sentences

    def split_phrases(self, sentences: Iterable[list[Any]]) -> Iterator[list[Any]]:
        """Undo `join_phrases`."""
        parts: dict[str, list[str]] = {}
        for round_phrases in self.phrases:
            parts |= {
                join_phrase(phrase): [part for word in phrase for part in parts.get(word, [word])]
                for phrase in round_phrases
            }
        for words in sentences:
            yield [part for word in words for part in parts.get(word, (word,))] if parts else words

    def validate(self) -> "TokenizerConfig":
        """Check a caller's options. If `tokenizer` is the `tokenize` of another config, return that one."""
        if not callable(self.tokenizer) and self.tokenizer not in list(SEGMENTERS):
            raise ValueError(
                f'tokenizer takes "whitespace", "words", "jieba" or a function: {self.tokenizer!r}'
            )
        if not isinstance(self.lowercase, int | np.bool_ | None):
            raise TypeError(f"lowercase must be True or False, not {self.lowercase!r:.80}")
        if (inner := self.get_inner_rules()) is None:
            return self._replace(lowercase=bool(self.lowercase))
        return self._replace(tokenizer=inner.tokenizer or "whitespace").merge_with(inner)

    @classmethod
    def from_text_options(
        cls, tokenizer: Tokenizer, lowercase: bool | None, old: "TokenizerConfig | None"
    ) -> "TokenizerConfig":
        """Resolve options whose defaults are those of an earlier model, `old`, or else "words" and True."""
        requested = cls(tokenizer, lowercase or False)
        if old is not None:
            return requested.merge_with(old._replace(tokenizer=old.tokenizer or "whitespace"))
        return requested.merge_with(cls("words", lowercase is None and requested.get_inner_rules() is None))

    def get_inner_rules(self) -> "TokenizerConfig | None":
        """Return the configuration behind a `tokenizer` such as `corpus.tokenize`."""
        owner = getattr(self.tokenizer, "__self__", None)
        return owner if isinstance(owner, TokenizerConfig) else None

    def merge_with(self, old: "TokenizerConfig") -> "TokenizerConfig":
        """Merge with an earlier model's config. This tokenizer takes precedence; `old`'s phrases go first."""
        new = self.validate()
        lowercase = new.lowercase or old.lowercase
        old_phrases = old._convert_phrases(lowercase)
        added = tuple(
            round_phrases
            for round_phrases in new._convert_phrases(lowercase)
            if round_phrases not in old_phrases
        )
        return TokenizerConfig(new.tokenizer or old.tokenizer, lowercase, old_phrases + added)

    def _convert_phrases(self, lowercase: bool) -> tuple[PhraseTable, ...]:
        """Return the phrases as they are spelled under `lowercase`."""
        if lowercase == self.lowercase:
            return self.phrases
        return tuple(
            PhraseTable({tuple(map(str.lower, phrase)): score for phrase, score in round_phrases.items()})
            for round_phrases in self.phrases
        )

    def to_json(self) -> dict[str, Any]:
        phrases = [round_phrases.to_json() for round_phrases in self.phrases]
        tokenizer = "a function" if callable(self.tokenizer) else self.tokenizer
        return {"tokenizer": tokenizer, "lowercase": self.lowercase, "phrases": phrases}

    @classmethod
    def from_json(cls, saved: Any) -> "TokenizerConfig":
        try:
            name = saved["tokenizer"]
            lowercase = bool(saved["lowercase"])
            is_known = name in SEGMENTERS or name == "a function"
            phrases = list(map(PhraseTable.from_json, saved["phrases"]))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(
                f"corrupt model file: 'rules' is not a tokenizer configuration ({error})"
            ) from None
        if not is_known:
            raise ValueError(f"it was saved by a newer version, with tokenizer={name!r:.80}: upgrade")
        return cls(name if name in SEGMENTERS else raise_missing_tokenizer, lowercase, tuple(phrases))

    def to_pickle_state(self) -> tuple[Any, ...]:
        """Pickle the tokenizer separately, so that an unpicklable function does not fail the whole pickle."""
        with suppress(Exception):
            return pickle.dumps(self.tokenizer), *self[1:]
        return pickle.dumps(raise_missing_tokenizer), *self[1:]

    @classmethod
    def from_pickle_state(cls, tokenizer: bytes, *rest: Any) -> "TokenizerConfig":
        with suppress(Exception):  # the function's module may be missing here
            return cls(pickle.loads(tokenizer), *rest).upgrade_phrases().validate()
        return cls(raise_missing_tokenizer, *rest).upgrade_phrases()

    def upgrade_phrases(self) -> "TokenizerConfig":
        """Convert the phrases, which are plain dicts in the pickles of release 0.2."""
        return self._replace(phrases=tuple(map(PhraseTable, self.phrases)))

    def _normalize_tokens(self, tokens: Any) -> list[Any]:
        if isinstance(tokens, str | bytes | Mapping | Set) or not isinstance(tokens, Iterable | None):
            raise TypeError(f"the tokenizer's result must be a list of tokens, not {tokens!r:.80}")
        items = tokens.tolist() if isinstance(tokens, np.ndarray) else () if tokens is None else tokens
        non_blank = (token for token in items if not isinstance(token, str) or token.strip())
        return [token.lower() if self.lowercase and isinstance(token, str) else token for token in non_blank]


# Pickles of earlier releases refer to these names.
Rules = TokenizerConfig
_lost = raise_missing_tokenizer
