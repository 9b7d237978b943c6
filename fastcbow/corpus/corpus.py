"""The public `Corpus` class."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow._support.cached import cached_property
from fastcbow._support.resources import get_cpu_count
from fastcbow.config import validate_integer
from fastcbow.corpus import phrases
from fastcbow.corpus.encoding import (
    SENTENCE_END,
    EncodeResult,
    NonEmptyMask,
    Task,
    Timeline,
    encode_codes,
    encode_tokens,
)
from fastcbow.corpus.objects import batch_sentences, create_token_tasks
from fastcbow.corpus.sources import create_tasks, create_tokenizer_tasks
from fastcbow.io import parse_read_options
from fastcbow.language.phrases import PhraseTable, join_phrase
from fastcbow.language.rules import Tokenizer, TokenizerConfig
from fastcbow.words import ReadOnlyWordList, create_oov_error, has_word_type

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_THREADS = 8  # more would block on the sequential merge while they hold memory
REPR_WORD_COUNT = 10
_RELEASED_STATE_KEYS = {
    "_rules": "tokenizer_config",
    "_has_items": "has_items",
    "_is_text": "is_text",
    "_items": "_non_empty_mask",
}


class EmptyCorpusError(ValueError):
    """The source has no tokens."""


class Corpus:
    """Text, sessions or walks, read once and encoded as token ids, for any number of `fit` calls.

    Args:
        source: Tokens (all `str` or all `int`), sentences of tokens, a 2-D integer array, or text files with
            one sentence per line: a path, a directory, a list of `Path` or an open file. With a `tokenizer`,
            each `str` in an iterable is one text.
        tokenizer: "whitespace", "words", "jieba", or a function from a text to its tokens. By default,
            files are split at whitespace and other sources are taken as tokens.
        lowercase: Whether to lowercase every token. Defaults to False.
        column: The name or position of the column of texts, if `source` is a table: a DataFrame, an Arrow
            table, or CSV, TSV, JSON Lines or Parquet files.
        header: Whether a delimited file has a header. By default it has one if `column` is a name.
        delimiter: The string between its cells. By default, a comma, a semicolon, a tab or "|".
        encoding: The files' encoding, as in `open`. Defaults to "utf-8".
        errors: The handler for decoding errors, as in `open`. Defaults to "strict".
        threads: The number of reader threads. Defaults to the available cores, and is capped at 8.

    Attributes:
        words: The vocabulary by descending count, with ties in order of first appearance.
        counts: The number of occurrences of each of `words`.
        keys: After `from_events`, the value of `by` for each sentence. Otherwise None.

    Raises:
        FileNotFoundError: If a path does not exist. A `str` source is always a path.
        TypeError: If `source` is an unsupported container, or its tokens are not all `str` or all `int`.
        ValueError: If an option is invalid, or the source is empty, undecodable or untokenized.

    Examples:
        >>> corpus = fastcbow.Corpus(["The cat sat.", "The end!"], tokenizer="words", lowercase=True)
        >>> list(corpus.words), corpus.counts.tolist()
        (['the', 'cat', 'sat', 'end'], [2, 1, 1, 1])
    """

    is_text = False  # whether the source was text, as opposed to tokens
    has_items = False  # whether the words are ids from events or a graph
    keys: list[Any] | None = None
    timeline: Timeline | None = None  # after `from_events` with `time`

    def __init__(
        self,
        source: Any,
        *,
        tokenizer: Tokenizer = None,
        lowercase: bool = False,
        column: Any = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
        threads: int | None = None,
    ) -> None:
        self._read_source(
            source,
            TokenizerConfig(),
            tokenizer,
            lowercase,
            column,
            header,
            delimiter,
            encoding,
            errors,
            threads,
        )

    def _read_source(
        self, source: Any, old: TokenizerConfig, tokenizer: Tokenizer = None, lowercase: bool = False,
        column: Any = None, header: bool | None = None, delimiter: str | None = None,
        encoding: str = "utf-8", errors: str = "strict", threads: int | None = None,
    ) -> None:  # fmt: skip
        source_config = TokenizerConfig(tokenizer, lowercase).validate()
        config = source_config.merge_with(old)
        threads = min(validate_integer("threads", threads, get_cpu_count(), 1), MAX_THREADS)
        options = parse_read_options(encoding, errors, header, delimiter)
        tasks, self.is_text = create_tasks(source, column, source_config.tokenizer, old.tokenizer, options)
        self._encode_tasks(tasks, config, threads)

    def _encode_tasks(self, tasks: Iterable[Task], config: TokenizerConfig, threads: int) -> Self:
        """Encode the tokens of `tasks`, applying the lowercasing and the phrases of `config`."""
        self._set_data(
            encode_tokens(tasks, config.lowercase, threads), config._replace(phrases=()), self.has_items
        )
        return self._join_phrases(config.phrases)

    def _set_data(self, result: EncodeResult, config: TokenizerConfig, has_items: bool = False) -> Self:
        words, self.counts, self.encoded, self._non_empty_mask = result
        self.words = ReadOnlyWordList(words)
        self.tokenizer_config = config
        self.has_items = has_items
        vars(self).pop("_index", None)
        if self.timeline and len(self.timeline.periods) != len(self.encoded.ids):  # phrases were joined
            self.timeline = None
        if not words:
            raise EmptyCorpusError("the corpus is empty: it has no tokens")
        self._freeze_arrays()
        return self

    @classmethod
    def read_with_tokenizer_config(cls, old: TokenizerConfig, source: Any, **options: Any) -> "Corpus":
        """Read `source` with its own tokenizer configuration merged with `old`, that of an earlier model."""
        if not isinstance(source, Corpus):
            corpus = cls.__new__(cls)
            corpus._read_source(source, old, **options)
            return corpus
        corpus = copy(source)
        source_config = source.tokenizer_config
        config = source_config.merge_with(old)
        has_new_tokenizer = source.is_text and config.tokenizer != source_config.tokenizer
        round_count = len(source_config.phrases)
        if not has_new_tokenizer and (config.lowercase, config.phrases[:round_count]) == source_config[1:]:
            corpus.tokenizer_config = config._replace(phrases=source_config.phrases)
            return corpus._join_phrases(config.phrases[round_count:])
        items = source_config.split_phrases(source.iter_items())
        if has_new_tokenizer:
            return corpus._encode_tasks(
                create_tokenizer_tasks(map(" ".join, items), config.tokenizer, check_tokenization=False),
                config,
                1,
            )
        return corpus._encode_tasks(create_token_tasks(batch_sentences(items)), config, 1)

    @classmethod
    def from_query_texts(cls, texts: list[str], config: TokenizerConfig) -> "Corpus":
        """Encode the texts of a query, without the checks for untokenized text."""
        tasks = create_tokenizer_tasks(texts, config.tokenizer, check_tokenization=False)
        return cls.__new__(cls)._encode_tasks(tasks, config, min(get_cpu_count(), MAX_THREADS))

    @classmethod
    def from_events(
        cls, table: Any, *, by: Any, item: Any, time: Any = None, gap: Any = None,
        time_format: str | None = None, header: bool | None = None, delimiter: str | None = None,
        encoding: str = "utf-8", errors: str = "strict",
    ) -> Self:  # fmt: skip
        """Return a corpus with one sentence for each user or session of an event log.

        Rows with no user or no item are skipped. With `time`, a model that is trained on the corpus knows
        which items were popular most recently.

        Args:
            table: A DataFrame, an Arrow table, or CSV, TSV, JSON Lines or Parquet files.
            by: The name or position of the column of user or session ids.
            item: The name or position of the column of item ids.
            time: The name or position of the column of times. Ties keep their order, as all rows do
                by default.
            gap: The longest pause within a session: a `timedelta`, or a number in the unit of the times.
                By default there is no limit.
            time_format: A `strptime` pattern, or "s", "ms", "us" or "ns" for Unix times.
            header: As in `Corpus`.
            delimiter: As in `Corpus`.
            encoding: As in `Corpus`.
            errors: As in `Corpus`.

        Returns:
            A corpus whose words are the item ids, and whose `keys` are the value of `by` for each sentence.

        Raises:
            ValueError: If a column is missing, an option is invalid, or the times are invalid or ambiguous.

        Examples:
            >>> log = {"user": [1, 2, 1], "item": ["tea", "jam", "cup"], "time": [9, 5, 3]}
            >>> corpus = fastcbow.Corpus.from_events(log, by="user", item="item", time="time")
            >>> dict(zip(corpus.keys, corpus.sentences()))
            {1: ['cup', 'tea'], 2: ['jam']}
        """
        from fastcbow.events import read_sessions

        options = parse_read_options(encoding, errors, header, delimiter)
        codes, items, keys, timeline = read_sessions(table, by, item, time, gap, time_format, options)
        corpus = cls.__new__(cls)._set_data(encode_codes([codes], items), TokenizerConfig(), has_items=True)
        corpus.keys = keys
        corpus.timeline = Timeline(*timeline) if timeline else None
        return corpus

    @classmethod
    def from_graph(
        cls, graph: Any, *, walks: int = 10, length: int = 40, p: float = 1, q: float = 1,
        directed: bool | None = None, seed: int = 0, source: Any = None, target: Any = None,
        weight: Any = None, bipartite: bool | None = None, header: bool | None = None,
        delimiter: str | None = None, encoding: str = "utf-8", errors: str = "strict",
    ) -> Self:  # fmt: skip
        """Return a corpus of random walks on a graph.

        The walks are DeepWalk's (Perozzi et al., 2014) or, with `p` and `q`, node2vec's (Grover and
        Leskovec, 2016).

        Args:
            graph: A SciPy sparse matrix, a NetworkX graph, or edges with an optional weight: pairs, an
                array, a table or an edge-list file.
            walks: The number of walks from each node. Defaults to 10.
            length: The number of nodes in a walk, unless it reaches a sink first. Defaults to 40.
            p: The return parameter: a step back has 1 / p times the weight of a step to a neighbor of the
                previous node. Defaults to 1.
            q: The in-out parameter: a step further away has 1 / q times that weight. Defaults to 1.
            directed: Whether edges are directed. By default, only those of a NetworkX DiGraph are.
            seed: The random seed. The walks are deterministic on any number of cores. Defaults to 0.
            source: The name or position of the column of source nodes.
            target: The name or position of the column of target nodes.
            weight: The name or position of the column of weights. False ignores the weights.
            bipartite: True gives the two columns separate ids, such as "source:7" and "target:7". False
                states that they are one set of nodes.
            header: As in `Corpus`.
            delimiter: As in `Corpus`. Whitespace is a delimiter too.
            encoding: As in `Corpus`.
            errors: As in `Corpus`.

        Returns:
            A corpus whose words are the node names.

        Raises:
            TypeError: If `graph` has an unsupported type.
            ValueError: If an option or a weight is invalid, or the columns are ambiguous.

        Examples:
            >>> corpus = fastcbow.Corpus.from_graph([("a", "b")], walks=1, length=3)
            >>> sorted(corpus.sentences())
            [['a', 'b', 'a'], ['b', 'a', 'b']]
        """
        from fastcbow.graphs.adjacency import EdgeOptions, read_graph
        from fastcbow.graphs.walks import generate_walks, parse_walk_options

        walk_options = parse_walk_options(walks, length, p, q, seed)
        options = parse_read_options(encoding, errors, header, delimiter)
        adjacency, nodes = read_graph(
            graph, directed, EdgeOptions(source, target, weight, bipartite), options
        )
        result = encode_codes(generate_walks(adjacency, walk_options), nodes)
        return cls.__new__(cls)._set_data(result, TokenizerConfig(), has_items=True)

    def __len__(self) -> int:
        return len(self.encoded.ids) - self.encoded.sentence_count

    def __repr__(self) -> str:
        sizes = f"{len(self):,} tokens, {len(self.words):,} words, {self.encoded.sentence_count:,} sentences"
        return (
            f"<Corpus: {sizes}; most frequent: {', '.join(map(reprlib.repr, self.words[:REPR_WORD_COUNT]))}>"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({_RELEASED_STATE_KEYS.get(key, key): value for key, value in state.items()})
        if "_non_empty_mask" not in vars(self):  # release 0.1 did not record empty items
            self._non_empty_mask = NonEmptyMask()
            self._non_empty_mask.add_lengths(np.ones(self.encoded.sentence_count, bool))
        if "_tokenizer" in state:
            self.tokenizer_config = TokenizerConfig(vars(self).pop("_tokenizer"), state["_lowercase"])
            self.has_items = False
        self.tokenizer_config = self.tokenizer_config.upgrade_phrases()
        self._freeze_arrays()

    @property
    def tokenize(self) -> Callable[[str], list[Any]]:
        """A function that tokenizes one text as this corpus was tokenized, phrases included.

        It keeps out-of-vocabulary words and holds no reference to the corpus. Passed as `tokenizer=`, it
        survives `save`. It raises `TypeError` unless its argument is a `str`.

        Examples:
            >>> fastcbow.Corpus(["A cat."], tokenizer="words", lowercase=True).tokenize("The dog!")
            ['the', 'dog']
        """
        return self.tokenizer_config.tokenize

    def with_phrases(
        self, min_count: int = 5, threshold: float = 0.5, connector_words: Iterable[str] = ()
    ) -> "Corpus":
        """Return a corpus in which collocations are single tokens, such as `new_york`.

        The phrases are those of gensim's `Phrases(scoring="npmi")`. Call it again for longer phrases.

        Args:
            min_count: The minimum number of occurrences of a phrase. Defaults to 5.
            threshold: The normalized PMI, from -1 to 1, that a phrase must exceed. Defaults to 0.5.
            connector_words: Words such as "of", any number of which may stand inside a phrase, but which
                never start or end one. They are lowercased if the corpus is. Defaults to none.

        Returns:
            A new corpus. This one is unchanged.

        Raises:
            TypeError: If the tokens are integers, or `connector_words` is not a collection of `str`.
            ValueError: If `min_count` or `threshold` is out of range.

        Examples:
            >>> corpus = fastcbow.Corpus([["new", "york"], ["in", "new", "york"]])
            >>> list(corpus.with_phrases(min_count=2).sentences())
            [['new_york'], ['in', 'new_york']]
            >>> corpus = fastcbow.Corpus([["rule", "of", "law"]] * 5)
            >>> list(corpus.with_phrases(connector_words=["of"]).phrases)
            ['rule_of_law']
        """
        min_count = validate_integer("min_count", min_count, 5, 1)
        threshold = 0.5 if threshold is None else threshold
        if not (isinstance(threshold, Real) and -1 <= float(threshold) <= 1):
            raise ValueError(f"threshold takes a normalized PMI from -1 to 1, such as 0.5, not {threshold!r}")
        if not isinstance(self.words[0], str):
            raise TypeError("with_phrases needs str tokens, but this corpus has integers")
        connectors = _validate_connector_words(connector_words, self.tokenizer_config.lowercase)
        round_phrases = phrases.find_phrases(
            self.encoded, self.words, self.counts, min_count, float(threshold), connectors
        )
        return copy(self)._join_phrases([round_phrases])

    @property
    def phrases(self) -> dict[str, float]:
        """The phrases that `with_phrases` has found, each with its normalized PMI.

        Examples:
            >>> list(fastcbow.Corpus([["new", "york"]] * 5).with_phrases().phrases)
            ['new_york']
        """
        return {
            join_phrase(phrase): score
            for round_phrases in self.tokenizer_config.phrases
            for phrase, score in round_phrases.items()
        }

    def _join_phrases(self, rounds: Iterable[PhraseTable]) -> Self:
        """Join the phrases of each round in place, and append the rounds to `tokenizer_config`."""
        for round_phrases in rounds:
            words, counts, encoded, _ = encode_codes(
                *phrases.join_phrases(self.encoded, self.words, round_phrases)
            )
            config = self.tokenizer_config._replace(phrases=(*self.tokenizer_config.phrases, round_phrases))
            self._set_data((words, counts, encoded, self._non_empty_mask), config, self.has_items)
        return self

    def match_word_type(self, known_words: Sequence[Any]) -> "Corpus":
        """Convert integer item ids to `str` if `known_words` are, since a file's numeric ids are `int`."""
        if not self.has_items or has_word_type(self.words[0], known_words) or isinstance(known_words[0], int):
            return self
        result = list(map(str, self.words)), self.counts, self.encoded, self._non_empty_mask
        return copy(self)._set_data(result, self.tokenizer_config, has_items=True)

    def copy_with_ids(self, ids: np.ndarray) -> "Corpus":
        """Return the corpus of `ids`, a subsequence of `encoded.ids` that ends with SENTENCE_END."""
        result = encode_codes([np.append(self.encoded.ranks, np.int32(SENTENCE_END))[ids]], self.words)
        return Corpus.__new__(Corpus)._set_data(result, self.tokenizer_config, self.has_items)

    def sentences(self) -> Iterator[list[Any]]:
        """Iterate over the non-empty sentences, sessions or walks.

        Yields:
            The tokens of one sentence.

        Examples:
            >>> list(fastcbow.Corpus([["a", "b"], [], ["a"]]).sentences())
            [['a', 'b'], ['a']]
        """
        words = np.array([*self.words, None], object)[np.append(self.encoded.ranks, SENTENCE_END)]
        pending: list[Any] = []
        for rows in split_row_blocks(ids := self.encoded.ids):
            tokens = words[ids[rows]].tolist()
            start = 0
            for end in np.flatnonzero(ids[rows] == SENTENCE_END).tolist():
                yield pending + tokens[start:end]
                pending = []
                start = end + 1
            pending += tokens[start:]

    def bag_of_words(self) -> "csr_array":
        """Return the document-term matrix.

        Returns:
            Sparse counts, with a row for each item or line, even an empty one, and a column for each of
            `words`.

        Examples:
            >>> fastcbow.Corpus([["a", "b", "a"], [], ["b"]]).bag_of_words().toarray().tolist()
            [[2, 1], [0, 0], [0, 1]]
        """
        ranks, indptr = self.get_ranks_by_item()
        counts = self._create_indicator_matrix(ranks, indptr[1:])
        counts.sum_duplicates()
        return counts

    def get_ranks_by_item(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (ranks, indptr): item i of the source has the words ranks[indptr[i] : indptr[i + 1]]."""
        ids = self.encoded.ids
        sentence_ends = np.flatnonzero(ids == SENTENCE_END)
        ends = np.append(0, sentence_ends - np.arange(len(sentence_ends)))
        return self.encoded.ranks[ids[ids != SENTENCE_END]], np.append(
            0, ends[self._non_empty_mask.get_cumulative_counts()]
        )

    def iter_items(self) -> Iterator[list[Any]]:
        """Yield the words of each item of the source, even an empty one."""
        sentences = self.sentences()
        for has_words in np.diff(self._non_empty_mask.get_cumulative_counts(), prepend=0):
            yield next(sentences) if has_words else []

    def one_hot(self, words: Iterable[Any]) -> "csr_array":
        """Return the one-hot encoding of some words.

        Args:
            words: Words of this corpus.

        Returns:
            A sparse matrix with a row for each given word, and a column for each of `Corpus.words`.

        Raises:
            KeyError: If a word is out of vocabulary.
            TypeError: If `words` is one string.

        Examples:
            >>> fastcbow.Corpus(["a", "b", "a"]).one_hot(["b"]).toarray().tolist()
            [[0, 1]]
        """
        if isinstance(words, str):
            raise TypeError(f"one_hot takes a list of words, such as [{words!r}]")
        try:
            columns = np.array([self._index[word] for word in words], np.int32)
        except KeyError as error:
            raise create_oov_error(error.args[0], self.words) from None
        return self._create_indicator_matrix(columns, np.arange(1, len(columns) + 1))

    @cached_property
    def _index(self) -> dict[Any, int]:
        return {word: rank for rank, word in enumerate(self.words)}

    def _create_indicator_matrix(self, columns: np.ndarray, row_ends: np.ndarray) -> "csr_array":
        from scipy.sparse import csr_array

        # scikit-learn's solvers reject 64-bit indices.
        indptr = np.append(0, row_ends).astype(np.int32 if len(columns) < 2**31 else np.int64)
        return csr_array((np.ones(len(columns), np.int64), columns, indptr), (len(row_ends), len(self.words)))

    def _freeze_arrays(self) -> None:
        for array in (self.counts, self.encoded.ids, self.encoded.ranks):
            array.flags.writeable = False


def _validate_connector_words(words: Any, lowercase: bool) -> set[str]:
    words = () if words is None else words
    items: list[Any] = list(words) if np.iterable(words) and not isinstance(words, str) else [None]
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f'connector_words takes a list of str, such as ["of", "the"], not {words!r:.80}')
    return set(map(str.lower, items) if lowercase else items)
