"""`Vectors`: the public queries, derived copies and persistence."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastcbow import formats
from fastcbow.io.files import FilePath, expand_path, find_nonfinite_row
from fastcbow.language.rules import TokenizerConfig
from fastcbow.vectors import embedding
from fastcbow.vectors.lookup import WordLookup, validate_count, validate_list
from fastcbow.vectors.ranking import QUERIES_PER_BATCH, Ranker, l2_normalize, normalize_matrix
from fastcbow.vectors.subwords import WORDS_PER_BATCH, Subwords
from fastcbow.vectors.terms import compute_direction, parse_batch_row, parse_query
from fastcbow.words import Word, create_oov_error, iter_python_values, validate_words

Query = Word | np.ndarray | Iterable[Any]  # a word, a vector, or several of either
Neighbors = list[tuple[Any, float]]

_CACHE_ATTRIBUTES = ("_index", "_cached_ranker", "_loss", "_frequencies", "_recommender")  # not pickled
_RELEASED_STATE_KEYS = {  # in pickles of releases 0.1 and 0.2, with their current names
    "_rules": "tokenizer_config",
    "_subwords": "subwords",
    "_arrays": "arrays",
    "_stretch": "norm_scale",
    "_left_out": "oov_hint",
    "_own": "_word_matrix",
}


class Vectors(WordLookup):
    """A read-only mapping from word to vector, with similarity queries.

    Args:
        words: Unique words, all `str` or all `int`.
        matrix: One row per word. It is copied as float32.

    Raises:
        TypeError: If `words` mixes types or is unordered, or `matrix` is complex.
        ValueError: If a word is repeated, or `matrix` has the wrong shape or is not finite.

    Examples:
        >>> vectors = fastcbow.Vectors(["cat", "dog"], [[1, 0], [1, 1]])
        >>> vectors["dog"].tolist()
        [1.0, 1.0]
    """

    _cached_ranker: Ranker | None = None

    def __init__(self, words: Iterable[Word], matrix: ArrayLike) -> None:
        words = validate_words(words)
        if np.iscomplexobj(matrix := np.asarray(matrix)):
            raise TypeError("matrix must contain real numbers, not complex ones")
        with np.errstate(over="ignore"):
            matrix = np.array(matrix, np.float32, order="C")
        if matrix.ndim != 2 or len(matrix) != len(words) or not matrix.shape[1]:
            raise ValueError(f"matrix must have shape ({len(words)}, dim), not {matrix.shape}")
        if (row := find_nonfinite_row(matrix)) is not None:
            raise ValueError(f"the vector of {words[row]!r:.80} holds NaN, infinity or is beyond float32")
        self._set_data(words, matrix)

    @staticmethod
    def from_validated(words: list[Any], matrix: np.ndarray) -> "Vectors":
        vectors = Vectors.__new__(Vectors)
        vectors._set_data(words, matrix)
        return vectors

    def copy_with_matrix(self, words: list[Any], matrix: np.ndarray, subwords: Subwords | None) -> "Vectors":
        """Return new `Vectors` that keep this object's tokenizer config and counts."""
        vectors = self.from_validated(words, matrix)
        vectors.tokenizer_config = self.tokenizer_config
        vectors._counts = self._counts
        vectors.subwords = subwords
        vectors.has_tokenizer_config = self.has_tokenizer_config
        return vectors

    def __getitem__(self, key: Word | Iterable[Word]) -> np.ndarray:
        """Return the vector of a word, or the matrix of a list of words.

        Args:
            key: A word or a list of words. With subwords, they may be out of vocabulary.

        Returns:
            A float32 array of shape `(dim,)` or `(len(key), dim)`.

        Raises:
            KeyError: If a word is out of vocabulary and there are no subwords.
        """
        if isinstance(key, str | bytes) or not isinstance(key, Iterable):
            # This is a copy, since C code such as faiss would write through a view.
            _, vector = self._lookup_word(key)
            vector.setflags(write=False)  # read-only, as the matrix is
            return vector
        return self._lookup_words(list(key))[1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vectors):
            return NotImplemented
        return self._words == other._words and np.array_equal(self._matrix, other._matrix)

    def __repr__(self) -> str:
        subwords = ", with subwords" if self.subwords else ""
        return f"<{type(self).__name__}: {len(self):,} words, dim {self.dim}{subwords}>"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).copy().items() if name not in _CACHE_ATTRIBUTES}
        return state | {"tokenizer_config": self.tokenizer_config.to_pickle_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {_RELEASED_STATE_KEYS.get(key, key): value for key, value in state.items()}
        vars(self).update(state)
        self.tokenizer_config = (
            TokenizerConfig.from_pickle_state(*state["tokenizer_config"])
            if "tokenizer_config" in state
            else TokenizerConfig()
        )
        self.has_tokenizer_config |= self.tokenizer_config != TokenizerConfig()
        if "_matrix" in state:
            self._set_data(self._words, self._matrix)

    def most_similar(
        self,
        positive: Query | None = None,
        negative: Query | None = None,
        topn: int = 10,
        *,
        among: Iterable[Word] | None = None,
        method: str = "add",
    ) -> Neighbors:
        """Return the nearest neighbors of a query, excluding the query's own words.

        Args:
            positive: A word, a vector, or a list of either. In a list, a `(word, weight)` pair replaces the
                default weight of 1, as in gensim.
            negative: Terms in the same forms, with a default weight of -1.
            topn: The maximum number of results. Defaults to 10.
            among: The candidate words. Defaults to all; out-of-vocabulary ones are skipped.
            method: "add" (the default) ranks by cosine similarity to the sum; "mul" ranks by 3CosMul.

        Returns:
            `(word, score)` pairs in descending order of score.

        Raises:
            KeyError: If a query word is out of vocabulary and there are no subwords.
            ValueError: If the query is empty, zero or not finite, or `method` or `topn` is invalid.

        Examples:
            >>> vectors = fastcbow.Vectors(["cat", "dog", "car"], [[1, 0], [2, 0], [0, 1]])
            >>> vectors.most_similar("cat")
            [('dog', 1.0), ('car', 0.0)]
        """
        if method not in ("add", "mul"):
            raise ValueError(f"method must be 'add' or 'mul', not {method!r}")
        topn = validate_count(topn, "topn")
        signs = (1, -1) if method == "add" else (None, None)
        positive_terms, query_rows = parse_query(self, positive, signs[0])
        negative_terms, negative_rows = parse_query(self, negative, signs[1])
        query_rows |= negative_rows
        rows = None if among is None else self.get_candidate_rows(among)
        k = min(topn + len(query_rows), len(self if rows is None else rows))
        if method == "add":
            rankings = self.ranker.rank_by_cosine(
                compute_direction(self, positive_terms + negative_terms, query_rows)[None], k, rows
            )
            return self._format_neighbors(*next(rankings), query_rows, topn) if k else []
        if not positive_terms:
            raise ValueError("method='mul' needs a positive word or vector")
        terms = np.array(
            [compute_direction(self, [term], query_rows) for term in positive_terms + negative_terms]
        )
        return (
            self._format_neighbors(
                *self.ranker.rank_by_cosmul(terms, len(positive_terms), k, rows), query_rows, topn
            )
            if k
            else []
        )

    def most_similar_batch(
        self, queries: Iterable[Query], topn: int = 10, *, among: Iterable[Word] | None = None
    ) -> list[Neighbors]:
        """Return `most_similar(query)` for each query, many times faster and in bounded memory.

        Args:
            queries: Words, vectors, or lists of either.
            topn: The maximum number of results per query. Defaults to 10.
            among: The candidate words. Defaults to all.

        Returns:
            A list of `(word, cosine)` pairs per query. It is empty if the query is missing, empty or zero, or
                has an out-of-vocabulary word.

        Raises:
            TypeError: If `queries` is not a list, or a word has the wrong type.

        Examples:
            >>> vectors = fastcbow.Vectors(["cat", "dog"], [[1, 0], [2, 0]])
            >>> vectors.most_similar_batch(["cat", "zebra"])
            [[('dog', 1.0)], []]
        """
        topn = validate_count(topn, "topn")
        rows = None if among is None else self.get_candidate_rows(among)
        pending = (
            parse_batch_row(self, query) for query in iter_python_values(validate_list(queries, "queries"))
        )
        results: list[Neighbors] = []
        while batch := list(islice(pending, QUERIES_PER_BATCH)):
            valid = list(filter(None, batch))
            k = min(
                topn + max((len(query_rows) for _, query_rows in valid), default=0),
                len(self if rows is None else rows),
            )
            rankings = self.ranker.rank_by_cosine(np.array([vector for vector, _ in valid]), k, rows)
            results += (
                self._format_neighbors(*next(rankings), query[1], topn) if k and query else []
                for query in batch
            )
        return results

    def similarity(self, a: Query, b: Query) -> float:
        """Return the cosine similarity of two words or vectors, or of the means of two lists.

        Args:
            a: A word, a vector, or a list of either.
            b: The other operand, in the same forms.

        Returns:
            A value from -1 to 1. It is 0 if either operand is a zero vector.

        Raises:
            KeyError: If a word is out of vocabulary and there are no subwords.
            ValueError: If `a` or `b` is empty.

        Examples:
            >>> fastcbow.Vectors(["cat", "dog"], [[1, 0], [2, 0]]).similarity("cat", "dog")
            1.0
        """
        first, second = (parse_query(self, side, None, normalize=False)[0] for side in (a, b))
        if not first or not second:
            raise ValueError("similarity needs at least one word on each side")
        return float(np.float32(l2_normalize(np.sum(first, axis=0)) @ l2_normalize(np.sum(second, axis=0))))

    def doesnt_match(self, words: Iterable[Word]) -> Any:
        """Return the outlier in a list of words.

        Args:
            words: The words to compare.

        Returns:
            The word with the lowest cosine similarity to the mean of the unit vectors.

        Raises:
            KeyError: If a word is out of vocabulary and there are no subwords.
            ValueError: If `words` is empty.

        Examples:
            >>> vectors = fastcbow.Vectors(["cat", "dog", "car"], [[1, 0], [2, 0], [0, 1]])
            >>> vectors.doesnt_match(["cat", "car", "dog"])
            'car'
        """
        if not (words := list(validate_list(words, "words"))):
            raise ValueError("doesnt_match needs a list of words, but got an empty one")
        unit_vectors = l2_normalize(self[words])
        return validate_words([words[int(np.argmin(unit_vectors @ unit_vectors.mean(axis=0)))]])[0]

    def embed(self, sentences: Any, weighting: str = "mean") -> np.ndarray:
        """Return the mean word vector of each text.

        Args:
            sentences: Texts, which go through `tokenize`, lists of words, or a `Corpus`.
            weighting: "mean" (the default), or "sif" to weight words by smooth inverse frequency.

        Returns:
            A float32 matrix with one row per sentence. Words with no vector are skipped; a sentence that is
                missing or has no other word gives zeros.

        Raises:
            TypeError: If `sentences` is one string or a table, or a word has the wrong type.
            ValueError: If `weighting` is invalid.

        Examples:
            >>> fastcbow.Vectors(["cat", "dog"], np.eye(2)).embed(["cat and dog"]).tolist()
            [[0.5, 0.5]]
        """
        return embedding.embed_items(self, sentences, weighting)

    def normalized(self) -> "Vectors":
        """Return an L2-normalized copy, in which dot products are cosine similarities.

        Returns:
            New `Vectors`. Zero vectors stay zero.

        Examples:
            >>> fastcbow.Vectors(["cat"], [[0, 5]]).normalized()["cat"].tolist()
            [0.0, 1.0]
        """
        subwords = self.subwords and self.subwords._replace(is_unit=True)
        return self.copy_with_matrix(self._words, normalize_matrix(self._matrix), subwords)

    def aligned_to(self, other: "Vectors") -> "Vectors":
        """Return a copy rotated onto `other` by orthogonal Procrustes, fitted on the common words.

        Vectors from two training runs are comparable only after alignment.

        Args:
            other: The reference vectors.

        Returns:
            New `Vectors`, within which every cosine similarity is unchanged.

        Raises:
            TypeError: If `other` is not a `Model` or `Vectors`.
            ValueError: If the dimensionalities differ, or there is no common word.

        Examples:
            >>> reference = fastcbow.Vectors(["cat", "dog"], [[1, 0], [0, 1]])
            >>> rotated = fastcbow.Vectors(["cat", "dog"], [[0, 1], [-1, 0]])
            >>> np.allclose(rotated.aligned_to(reference).vectors, reference.vectors)
            True
        """
        from scipy.linalg import orthogonal_procrustes

        if not isinstance(other, Vectors):
            raise TypeError(f"other must be a Model or Vectors, not {other!r:.80}")
        if other.dim != self.dim:
            raise ValueError(f"cannot align vectors of dim={self.dim} to other, which has dim={other.dim}")
        if not (common_words := [word for word in self._words if word in other]):
            raise ValueError("cannot align: these vectors and other have no word in common")
        batches = (
            common_words[start : start + WORDS_PER_BATCH]
            for start in range(0, len(common_words), WORDS_PER_BATCH)
        )
        cross_covariance = sum(l2_normalize(self[words]).T @ l2_normalize(other[words]) for words in batches)
        rotation = np.float32(orthogonal_procrustes(np.eye(self.dim), cross_covariance)[0])
        subwords = self.subwords and self.subwords._replace(matrix=self.subwords.matrix @ rotation)
        return self.copy_with_matrix(self._words, self._matrix @ rotation, subwords)

    def top(self, n: int) -> "Vectors":
        """Return the `n` most frequent words, in descending order of count; without counts, the first `n`.

        Args:
            n: The maximum number of words.

        Returns:
            A `Model` if this is one and at least two words remain, otherwise `Vectors`. The matrix is a view
                if the words are its first rows.

        Raises:
            ValueError: If `n` is negative.

        Examples:
            >>> fastcbow.Vectors(["cat", "dog"], np.eye(2)).top(1).words
            ['cat']
        """
        n = validate_count(n, "n")
        return self._select_rows(np.argsort(-self._frequencies[: len(self)], kind="stable")[:n])

    def without_words(self, words: Iterable[Word]) -> "Vectors":
        """Return a copy without `words`, such as discontinued items.

        Args:
            words: The words to remove. Out-of-vocabulary ones are skipped.

        Returns:
            A `Model`, which can recommend and serve as `init=`, if this is one and at least two words remain;
                otherwise `Vectors`.

        Raises:
            TypeError: If `words` is not a flat list of the vocabulary's type.

        Examples:
            >>> fastcbow.Vectors(["cat", "dog"], np.eye(2)).without_words(["cat"]).words
            ['dog']
        """
        return self._select_rows(np.delete(np.arange(len(self)), self.get_candidate_rows(words, "words")))

    def _select_rows(self, rows: np.ndarray) -> "Vectors":
        is_prefix = np.array_equal(rows, np.arange(len(rows)))
        matrix = self._get_first_rows(len(rows)) if is_prefix else self._gather_rows(rows)
        selected = self.copy_with_matrix([self._words[row] for row in rows.tolist()], matrix, self.subwords)
        if self._counts is not None:
            selected._counts = np.append(self._counts[rows], np.delete(self._counts, rows).sum())
        return selected

    def save(
        self,
        path: FilePath,
        format: str | None = None,
        *,
        dtype: DTypeLike = "float32",
        vectors_only: bool = False,
    ) -> None:
        """Write the vectors to a file, atomically. Only `.npz` preserves a `Model`, subwords and any word.

        Args:
            path: Ends in `.npz`, `.bin` (word2vec binary), `.txt` or `.vec` (word2vec text), `.tsv`
                (Projector) or `.parquet`. A further `.gz`, `.bz2` or `.xz` compresses the file.
            format: "npz", "binary", "text", "glove", "projector" or "parquet". By default the suffix
                selects it.
            dtype: How an `.npz` stores its matrices: "float32" (the default, exact), "float16", or "int8"
                with a scale for each row. They load as float32; only "float32" can be memory-mapped.
            vectors_only: Whether to omit a `Model`'s other layers, so that the file loads as `Vectors`. The
                counts, tokenizer and subwords are kept. Defaults to False.

        Raises:
            ValueError: If the format is unknown or cannot represent a word or `dtype`, or the file is a
                fastText model whose subwords would be lost.
            OSError: If the file cannot be written.

        Examples:
            >>> fastcbow.Vectors(["cat", "dog"], np.eye(2)).save("vectors.npz")
            >>> fastcbow.load("vectors.npz")
            <Vectors: 2 words, dim 2>
            >>> fastcbow.Vectors(["cat"], [[127, 10.3]]).save("small.npz", dtype="int8")
            >>> fastcbow.load("small.npz")["cat"].tolist()
            [127.0, 10.0]
        """
        path = expand_path(path)
        if self.subwords:
            formats.check_keeps_subwords(path, format)
        state = Vectors.get_saved_state(self) if vectors_only else self.get_saved_state()
        formats.write_vectors(path, format, (self._words, self._matrix, *state), dtype)

    def get_saved_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the extra arrays and the JSON metadata that an `.npz` stores."""
        arrays, meta = self.subwords.get_saved_state() if self.subwords else ({}, {})
        arrays |= {} if self._counts is None else {"counts": self._counts}
        return arrays, meta | (
            {"rules": self.tokenizer_config.to_json()} if self.has_tokenizer_config else {}
        )

    def load_saved_state(self, arrays: dict[str, np.ndarray], meta: dict[str, Any]) -> None:
        """Validate and restore what `get_saved_state` returned."""
        if "rules" in meta:
            self.tokenizer_config = TokenizerConfig.from_json(meta["rules"])
            self.has_tokenizer_config = True
        if "subwords" in meta:
            self.subwords = Subwords.from_saved(arrays, meta["subwords"], self.dim)
        if (counts := arrays.get("counts")) is not None:
            if counts.dtype != np.int64 or counts.ndim != 1 or len(counts) < len(self) or (counts < 0).any():
                raise ValueError(
                    f"corrupt file: counts must be {len(self)} or more non-negative int64 values"
                )
            self._counts = counts

    @property
    def ranker(self) -> Ranker:
        if self._cached_ranker is None or self._cached_ranker.is_stale():
            self._cached_ranker = Ranker(self._matrix)
        return self._cached_ranker

    def _lookup_word(self, word: Any) -> tuple[int, np.ndarray]:
        if word in self:
            return self._index[word], self._gather_rows([self._index[word]])[0]
        rows, vectors = self._lookup_words([word])
        return int(rows[0]), vectors[0]

    def _lookup_words(self, words: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the words' rows and vectors. An out-of-vocabulary word needs subwords; its row is -1."""
        retokenized = self._tokenize_oov_words(words)
        tokens = [retokenized.get(word, [word]) if isinstance(word, str) else [word] for word in words]
        rows = np.array([self._index[t[0]] if len(t) == 1 and t[0] in self else -1 for t in tokens], np.intp)
        oov_indices = np.flatnonzero(rows < 0).tolist()
        for index in oov_indices:
            if not (self.subwords and isinstance(words[index], str)):
                hint = f"it tokenizes as {tokens[index]!r:.80}: pass those words as a list, or use embed"
                raise create_oov_error(
                    words[index], self._words, hint if len(tokens[index]) > 1 else self.oov_hint
                )
        if not oov_indices or not self.subwords:
            return rows, self._gather_rows(rows)
        vectors = np.empty((len(rows), self.dim), np.float32)
        vectors[rows >= 0] = self._gather_rows(rows[rows >= 0])
        strings = [words[index] for index in oov_indices]
        vectors[oov_indices] = (
            self.embed([[word] for word in strings])
            if retokenized
            else self.subwords.compose_vectors(strings)
        )
        return rows, vectors

    def _format_neighbors(
        self, rows: list[int], scores: list[float], query_rows: set[int], topn: int
    ) -> Neighbors:
        words = self._words
        return [
            (words[row], score) for row, score in zip(rows, scores, strict=True) if row not in query_rows
        ][:topn]
