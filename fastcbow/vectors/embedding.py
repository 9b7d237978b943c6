"""Sentence embeddings: the weighted mean of each text's word vectors."""

import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain, count, filterfalse, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.lazy_import import import_lazily
from fastcbow.language.rules import TokenizerConfig
from fastcbow.language.texts import convert_to_tokens, is_corpus, iter_text_items
from fastcbow.vectors.lookup import WordLookup
from fastcbow.words import ReadOnlyWordList, parse_integer_id

_BATCH_CHARACTERS = 2**21  # tokenized in one batch; a word in a list counts as five characters
_BATCH_TOKENS = 2**16  # of a Corpus, summed in one batch
_MAX_THREADS = 4  # more would contend for the GIL
_MIN_TEXTS_FOR_KERNELS = 2000  # this many texts amortize loading the corpus tokenizer's kernels
_NO_FREQUENCIES = np.empty(0)
_NO_VECTORS = np.empty((0, 0), np.float32)
_MISSING_ROWS = repeat(-1)
_ONE_SENTENCE = np.array([0, sys.maxsize], np.intp)  # offsets; a slice stops at the end of the rows
_WORD_TOKENIZER = TokenizerConfig("words")

Replacements = dict[str, list[Any]]  # the tokens that stand for an out-of-vocabulary string


class TokenBatch(NamedTuple):
    """Sentence i is `rows[offsets[i] : offsets[i + 1]]`. With subwords, row -1 - j is `oov_words[j]`."""

    rows: np.ndarray
    offsets: np.ndarray
    oov_words: list[Any]


def validate_weighting(weighting: Any) -> None:
    if weighting not in ("mean", "sif", None):
        raise ValueError(f"weighting must be 'mean' or 'sif', not {weighting!r}")


def embed_items(vectors: WordLookup, items: Any, weighting: str) -> np.ndarray:
    validate_weighting(weighting)
    if type(items) is list and len(items) == 1 and type(items[0]) in (str, list):  # it is its own batch
        encode_batch = _encode_texts if type(items[0]) is str else _encode_lists
        return _average_vectors(vectors, weighting, encode_batch(vectors, items))
    if is_corpus(items) or not isinstance(items, Sized) or len(items) < _MIN_TEXTS_FOR_KERNELS:
        return np.concatenate(list(embed_batches(vectors, items, weighting)))
    return _embed_in_threads(vectors, items, weighting)


def _embed_in_threads(vectors: WordLookup, items: Any, weighting: str) -> np.ndarray:
    from fastcbow._support.resources import get_cpu_count, map_in_threads

    def iter_jobs() -> Iterator[tuple[TokenBatch, np.ndarray]]:
        start = 0
        for token_batch in _iter_token_batches(vectors, items):
            stop = start + len(token_batch.offsets) - 1
            yield token_batch, matrix[start:stop]
            start = stop

    def embed_batch(job: tuple[TokenBatch, np.ndarray]) -> None:
        _average_vectors(vectors, weighting, *job)

    matrix = np.empty((len(items), vectors.dim), np.float32)
    list(map_in_threads(embed_batch, iter_jobs(), min(get_cpu_count(), _MAX_THREADS)))
    return matrix


def embed_batches(vectors: WordLookup, items: Any, weighting: str) -> Iterator[np.ndarray]:
    """Yield the embeddings of `items` in batches. The caller validates `weighting`."""
    for token_batch in _iter_token_batches(vectors, items):
        yield _average_vectors(vectors, weighting, token_batch)


def adapt_corpus(vectors: WordLookup, corpus: Any) -> Any:
    """Return a copy of `corpus` under the model's tokenizer config, with ids of the model's word type."""
    from fastcbow.corpus import EmptyCorpusError

    with suppress(EmptyCorpusError):  # the model's tokenizer drops every token, so none is in its vocabulary
        corpus = corpus.read_with_tokenizer_config(vectors.tokenizer_config, corpus).match_word_type(
            vectors.words or [0]
        )
        if corpus.has_items and vectors and isinstance(vectors.words[0], int):
            corpus.words = ReadOnlyWordList(map(parse_integer_id, corpus.words))
    return corpus


def _average_vectors(
    vectors: WordLookup, weighting: str, token_batch: TokenBatch, means: np.ndarray | None = None
) -> np.ndarray:
    rows, offsets, oov_words = token_batch
    subwords = vectors.subwords if oov_words else None
    oov_vectors = subwords.compose_vectors(oov_words) if subwords else _NO_VECTORS
    frequencies = vectors._frequencies if weighting == "sif" else _NO_FREQUENCIES
    matrix, frequencies, rows = vectors._get_pooling_inputs(frequencies, rows)
    if means is None:
        means = np.empty((len(offsets) - 1, matrix.shape[1]), np.float32)
    import_lazily("fastcbow.vectors.pooling").average_rows(
        matrix, frequencies, oov_vectors, rows, offsets, means
    )
    return means


def _iter_token_batches(vectors: WordLookup, items: Any) -> Iterator[TokenBatch]:
    if is_corpus(items):
        yield from _encode_corpus(vectors, adapt_corpus(vectors, items), items.is_text)
        return
    for batch, is_text in _batch_items(items):
        if is_text:
            yield from _encode_text_batch(vectors, [item or "" for item in batch])
        else:
            yield _encode_lists(vectors, batch)


def _encode_text_batch(vectors: WordLookup, texts: list[str]) -> Iterable[TokenBatch]:
    if len(texts) >= _MIN_TEXTS_FOR_KERNELS and not callable(vectors.tokenizer_config.tokenizer):
        from fastcbow.corpus import Corpus

        with suppress(ValueError):  # no tokens, or a token over the corpus's length limit
            return _encode_corpus(vectors, Corpus.from_query_texts(texts, vectors.tokenizer_config), True)
    return [_encode_texts(vectors, texts)]


def _encode_texts(vectors: WordLookup, texts: list[str]) -> TokenBatch:
    sentences = vectors.tokenizer_config.tokenize_all(texts)
    if not vectors.has_tokenizer_config:
        sentences = _replace_words(sentences, _match_spellings(vectors, _concatenate(sentences)))
    return _encode_sentences(vectors, sentences)


def _encode_lists(vectors: WordLookup, sentences: list[list[Any]]) -> TokenBatch:
    if any(tokenizer_config := vectors.tokenizer_config):
        if oov_words := vectors._find_oov_words(_concatenate(sentences)):
            sentences = _replace_words(sentences, vectors._tokenize_oov_words(oov_words))
        sentences = tokenizer_config.join_phrases(sentences)
    return _encode_sentences(vectors, sentences)


def _concatenate(sentences: list[list[Any]]) -> list[Any]:
    return sentences[0] if len(sentences) == 1 else list(chain.from_iterable(sentences))


def _replace_words(sentences: list[list[Any]], replacements: Replacements) -> list[list[Any]]:
    if not replacements:
        return sentences
    results = []
    for words in sentences:
        result: list[Any] = []
        for word in words:
            if word in replacements:
                result += replacements[word]
            else:
                result.append(word)
        results.append(result)
    return results


def _encode_sentences(vectors: WordLookup, sentences: list[list[Any]]) -> TokenBatch:
    words = _concatenate(sentences)
    oov_words = vectors._find_oov_words(words)
    if oov_words and vectors.subwords:
        oov_rows: Iterable[Any] = map(dict(zip(oov_words, count(-1, -1))).get, words)
    else:
        oov_rows = _MISSING_ROWS
    rows = np.fromiter(map(vectors._index.get, words, oov_rows), np.intp, len(words))
    offsets = _ONE_SENTENCE if len(sentences) == 1 else np.cumsum([0, *map(len, sentences)], dtype=np.intp)
    return TokenBatch(rows, offsets, oov_words)


def _match_spellings(vectors: WordLookup, words: list[Any]) -> Replacements:
    """Look up out-of-vocabulary tokens again, lowercased and split at punctuation."""
    vocabulary = vectors._index
    matches = {}
    unmatched: dict[str, None] = {}  # an ordered set
    for word in filterfalse(vocabulary.__contains__, words):
        if isinstance(word, str):
            if (lowercased := word.lower()) in vocabulary:
                matches[word] = [lowercased]
            else:
                unmatched[word] = None
    if unmatched:
        for word, tokens in zip(unmatched, _WORD_TOKENIZER.tokenize_all([*unmatched]), strict=True):
            known_count = 0
            for index, token in enumerate(tokens):
                if token not in vocabulary:
                    tokens[index] = token = token.lower()
                known_count += token in vocabulary
            # With subwords, the whole token's n-grams are the alternative; without, no vector is.
            if known_count and (known_count == len(tokens) or not vectors.subwords):
                matches[word] = tokens
    return matches


def _encode_corpus(vectors: WordLookup, corpus: Any, is_text: bool) -> Iterator[TokenBatch]:
    """Yield a corpus in batches, in each of which a distinct word is looked up once."""
    ranks, offsets = corpus.get_ranks_by_item()
    starts = np.unique(
        np.append(offsets.searchsorted(np.arange(0, offsets[-1], _BATCH_TOKENS)), [0, len(offsets) - 1])
    )
    for start, stop in pairwise(starts.tolist()):
        batch_ranks = ranks[offsets[start] : offsets[stop]]
        is_used = np.bincount(batch_ranks) > 0
        words = [corpus.words[rank] for rank in np.flatnonzero(is_used).tolist()]
        indices = (np.cumsum(is_used) - 1)[batch_ranks]
        batch_offsets = np.asarray(offsets[start : stop + 1] - offsets[start], np.intp)
        matches = _match_spellings(vectors, words) if is_text and not vectors.has_tokenizer_config else {}
        parts = [matches.get(word) or [word] for word in words] if matches else [words]
        rows, part_offsets, oov_words = _encode_sentences(vectors, parts)
        if matches:  # expand each token into its parts
            part_counts = np.diff(part_offsets.clip(max=len(rows)))[indices]
            ends = np.append(0, np.cumsum(part_counts))
            indices = np.repeat(part_offsets[indices] - ends[:-1], part_counts) + np.arange(ends[-1])
            batch_offsets = ends[batch_offsets]
        yield TokenBatch(rows[indices], batch_offsets, oov_words)


def _batch_items(items: Any) -> Iterator[tuple[list[Any], bool]]:
    """Yield batches of texts or of lists of words, and whether they are texts. A missing item is `[]`."""
    batch: list[Any] = []
    size = 0
    is_text = False
    for item in items if type(items) is list else iter_text_items(items, "sentences"):
        if not isinstance(item, str):
            item = item if type(item) is list else convert_to_tokens(item)
            size += 4 * len(item)
        if size >= _BATCH_CHARACTERS or (item and isinstance(item, str) != is_text):
            if batch:
                yield batch, is_text
            batch = []
            size = 0
            is_text = isinstance(item, str)
        batch.append(item)
        size += len(item) + 16
    yield batch, is_text
