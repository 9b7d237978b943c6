"""The phrases that one call of `with_phrases` found, and how they are joined in a list of words."""

from itertools import compress, count, pairwise
from typing import Any

from fastcbow._support.cached import cached_property


def join_phrase(phrase: tuple[str, ...]) -> str:
    return "_".join(phrase)


class PhraseTable(dict[tuple[str, ...], float]):
    """Maps the words of each phrase to its score. Any words between the first and last are connector words.

    A phrase does not end in a connector word, so none is a prefix of another, and matching needs no list of
    connector words. If lowercasing makes one a prefix, the shorter one matches.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)  # without the cached trie

    @cached_property
    def trie(self) -> dict[tuple[str, ...], Any]:
        """Maps a phrase's first two words to a node: the joined phrase, or a dict from word to node."""
        root: dict[Any, Any] = {}
        for phrase in sorted(self, key=len, reverse=True):
            node = root
            key: Any = phrase[:2]
            for word in phrase[2:]:
                node = node.setdefault(key, {})
                key = word
            node[key] = join_phrase(phrase)
        return root

    def join_words(self, words: list[Any]) -> list[Any]:
        """Join phrases from left to right, as `fastcbow.corpus.phrases` does on token ids."""
        root = self.trie
        result = []
        copied_count = 0
        for start in compress(count(), map(root.__contains__, pairwise(words))):
            node = root[words[start], words[start + 1]]
            stop = start + 2
            while type(node) is dict and stop < len(words):
                node = node.get(words[stop])
                stop += 1
            if type(node) is str and start >= copied_count:
                result += words[copied_count:start]
                result.append(node)
                copied_count = stop
        result += words[copied_count:]
        return result

    def to_json(self) -> list[list[Any]]:
        return [[*phrase, score] for phrase, score in self.items()]

    @classmethod
    def from_json(cls, rows: Any) -> "PhraseTable":
        table = cls({tuple(words): float(score) for *words, score in rows})
        if not all(len(phrase) >= 2 and all(isinstance(word, str) for word in phrase) for phrase in table):
            raise ValueError("a phrase must have two or more strings")
        return table
