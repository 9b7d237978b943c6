"""The classifier that `fit_classifier` trains: a linear model, possibly of low rank, on TF-IDF features."""

from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support.arrays import allocate_aligned
from fastcbow._support.resources import for_each_block
from fastcbow.classifier.base import Classifier, choose_job_size
from fastcbow.classifier.feature_kernels import PADDING, EncodedTexts, ScoringModel, compute_probabilities
from fastcbow.classifier.features import MAX_WORD_NGRAMS, FeatureVocabulary
from fastcbow.config import MAX_NGRAM
from fastcbow.formats.npz import SavedModel, validate_arrays
from fastcbow.language.rules import TokenizerConfig
from fastcbow.words import is_missing, is_word, parse_integer_id

_MIN_TEXTS_FOR_BYTES = 64  # with fewer, a dict of strings is faster


class LinearWeights(NamedTuple):
    """logits = normalize((1 + log counts) * feature_weights) @ matrix @ output + bias"""

    feature_weights: np.ndarray
    matrix: np.ndarray
    output: np.ndarray  # has no rows if it is multiplied into `matrix`
    bias: np.ndarray
    prior: np.ndarray  # the probabilities for a text with no known feature


class LinearClassifier(Classifier):
    def __init__(
        self,
        labels: list[Any],
        is_multilabel: bool,
        tokenizer_config: TokenizerConfig,
        vocabulary: FeatureVocabulary,
        weights: LinearWeights,
        losses: list[float],
    ) -> None:
        super().__init__(labels, is_multilabel)
        self.tokenizer_config = tokenizer_config
        self.losses = losses
        self._vocabulary = vocabulary
        matrix = _flatten_with_padding(weights.matrix)
        self._weights = weights._replace(matrix=matrix[0, :-PADDING].reshape(weights.matrix.shape))
        model = ScoringModel(
            table=vocabulary.key_table,
            max_order=vocabulary.word_ngrams,
            feature_weights=weights.feature_weights,
            matrix=matrix,
            rank=len(weights.output),
            output=_flatten_with_padding(weights.output),
            bias=weights.bias,
            prior=weights.prior,
            is_multilabel=is_multilabel,
            scratch_size=len(labels) + len(weights.output) + 2 * PADDING,
        )
        self._model_fields = tuple(model)
        self._scratch_size = model.scratch_size

    def _compute_probabilities(self, texts: list[Any]) -> np.ndarray:
        probabilities = np.empty((len(texts), len(self.labels)), np.float32)
        if len(texts) == 1 and type(texts[0]) is str and not self._vocabulary.subwords:  # as a server calls
            tokens = self._tokenize_texts(texts)[0]
            max_count = len(tokens) * self._vocabulary.word_ngrams
            self._score_into(self._vocabulary.encode_text(tokens), max_count, probabilities)
            return probabilities
        if len(texts) < _MIN_TEXTS_FOR_BYTES:
            self._predict_into(texts, probabilities)
            return probabilities
        # ASCII texts are grouped, since one other character slows the tokenizing of a whole job.
        order = np.argsort([type(text) is str and text.isascii() for text in texts], kind="stable")

        def run_job(job: slice) -> None:
            indices = order[job]
            block = np.empty((len(indices), len(self.labels)), np.float32)
            self._predict_into(list(map(texts.__getitem__, indices.tolist())), block)
            probabilities[indices] = block

        # A user's tokenizer need not be thread-safe.
        max_threads = 1 if callable(self.tokenizer_config.tokenizer) else None
        for_each_block(run_job, len(texts), max(choose_job_size(texts), _MIN_TEXTS_FOR_BYTES), max_threads)
        return probabilities

    def _predict_into(self, texts: list[Any], probabilities: np.ndarray) -> None:
        encoded = self._encode_texts(texts)
        self._score_into(encoded, int(self._vocabulary.count_occurrences(encoded).max()), probabilities)

    def _score_into(self, encoded: Any, max_count: int, probabilities: np.ndarray) -> None:
        """`encoded` has the fields of `EncodedTexts`. No text has more than `max_count` features."""
        scratch = np.empty(12 * (1 + max_count) + self._scratch_size, np.int32)
        ids, offsets, word_rows, subword_indptr, subword_rows = encoded
        compute_probabilities(
            self._model_fields, ids, offsets, word_rows, subword_indptr, subword_rows, scratch, probabilities
        )

    def _encode_texts(self, texts: list[Any]) -> EncodedTexts:
        vocabulary = self._vocabulary
        if list in map(type, texts):
            sentences = [
                self._normalize_tokens(text) if type(text) is list else self._tokenize_texts([text])[0]
                for text in texts
            ]
        elif len(texts) < _MIN_TEXTS_FOR_BYTES or not self._can_look_up_bytes():
            sentences = self._tokenize_texts(texts)
        else:
            lines = self.tokenizer_config.segment_texts(texts).replace("\r", " ") + "\n"
            return vocabulary.encode_lines(lines.encode("utf-8", "surrogatepass"))
        tokens = list(chain.from_iterable(sentences))
        offsets = np.array([0, *accumulate(map(len, sentences))], np.int64)
        if not vocabulary.subwords:
            return vocabulary.encode_texts(tokens, np.arange(len(tokens), dtype=np.int32), offsets)
        ids = {token: index for index, token in enumerate(dict.fromkeys(tokens))}  # hash each word once
        return vocabulary.encode_texts(
            list(ids), np.array(list(map(ids.__getitem__, tokens)), np.int32), offsets
        )

    def _can_look_up_bytes(self) -> bool:
        config = self.tokenizer_config
        needs_strings = callable(config.tokenizer) or config.phrases or self._vocabulary.subwords
        return not needs_strings and isinstance(self._vocabulary.words[0], str)

    def _tokenize_texts(self, texts: list[str]) -> list[list[Any]]:
        has_integer_words = not isinstance(self._vocabulary.words[0], str)
        if has_integer_words and not callable(self.tokenizer_config.tokenizer):
            return [list(map(parse_integer_id, text.split())) for text in texts]
        return self.tokenizer_config.tokenize_all(texts)

    def _normalize_tokens(self, tokens: list[Any]) -> list[Any]:
        """Apply the lowercasing and the phrases to a list of tokens, as `Corpus` does in training."""
        config = self.tokenizer_config
        has_string_words = isinstance(self._vocabulary.words[0], str)
        words = [token for token in tokens if not is_missing(token)]
        for word in {type(word): word for word in words}.values():
            if not is_word(word) or isinstance(word, str) != has_string_words:
                expected = "str" if has_string_words else "int"
                raise TypeError(f"this classifier's tokens are of type {expected}, but one is {word!r:.80}")
        if has_string_words:
            words = [word.lower() if config.lowercase else word for word in words if word.strip()]
        return config.join_phrases([words])[0]

    def _get_saved_state(self) -> SavedModel:
        vocabulary = self._vocabulary
        arrays = self._weights._asdict()
        word_matrix, ngram_matrix = np.split(arrays.pop("matrix"), [len(vocabulary.words)])
        arrays |= {"ngram_keys": vocabulary.keys, "ngram_vectors": ngram_matrix}
        description = {
            "type": "linear",
            "labels": list(self.labels),
            "multilabel": self.is_multilabel,
            "word_ngrams": vocabulary.word_ngrams,
            "subwords": vocabulary.subwords and list(vocabulary.subwords),
            "losses": self.losses,
        }
        meta = {"classifier": description, "rules": self.tokenizer_config.to_json()}
        return vocabulary.words, word_matrix, arrays, meta

    @classmethod
    def from_saved(cls, words: list[Any], word_matrix: np.ndarray, arrays: dict, meta: dict) -> Self:
        """Validate the contents of a file, since the kernels check no index."""
        match meta["classifier"]:
            case {
                "labels": [_, _, *_] as labels,
                "multilabel": bool(is_multilabel),
                "word_ngrams": int(word_ngrams),
                "subwords": None | [int(), int()] as subwords,
                "losses": list(losses),
            } if (
                words
                and all(isinstance(label, str | int | float) for label in labels)
                and 1 <= word_ngrams <= MAX_WORD_NGRAMS
                and (not subwords or 1 <= subwords[0] <= subwords[1] <= MAX_NGRAM)
            ):
                arrays = _select_arrays(arrays, len(words), word_matrix.shape[1], len(labels))
            case _:
                raise ValueError("the file is corrupt: its classifier's labels or options are invalid")
        vocabulary = FeatureVocabulary(
            words, arrays.pop("ngram_keys"), word_ngrams, (subwords[0], subwords[1]) if subwords else None
        )
        matrix = np.concatenate([word_matrix, arrays.pop("ngram_vectors")])
        tokenizer_config = TokenizerConfig.from_json(meta.get("rules"))
        return cls(
            labels,
            is_multilabel,
            tokenizer_config,
            vocabulary,
            LinearWeights(matrix=matrix, **arrays),
            losses,
        )

    def __getstate__(self) -> tuple[SavedModel, tuple[Any, ...]]:
        """Pickle the contents of the .npz, so that the two have one format to keep compatible."""
        return self._get_saved_state(), self.tokenizer_config.to_pickle_state()

    def __setstate__(self, state: tuple[SavedModel, tuple[Any, ...]]) -> None:
        vars(self).update(vars(self.from_saved(*state[0])))
        self.tokenizer_config = TokenizerConfig.from_pickle_state(*state[1])


def _flatten_with_padding(matrix: np.ndarray) -> np.ndarray:
    flat = allocate_aligned(1, matrix.size + PADDING)
    flat[0, :-PADDING].reshape(matrix.shape)[:] = matrix
    return flat


def _select_arrays(arrays: dict, word_count: int, width: int, label_count: int) -> dict[str, np.ndarray]:
    """Validate the arrays of a `LinearClassifier`, and return them as writable and contiguous."""
    key_count = np.size(arrays.get("ngram_keys", ()))
    is_factored = width != label_count or np.size(arrays.get("output", ()))
    expected = {
        "ngram_keys": ((key_count,), "int64"),
        "ngram_vectors": ((key_count, width), "float32"),
        "feature_weights": ((word_count + key_count,), "float32"),
        "output": ((width if is_factored else 0, label_count), "float32"),
        "bias": ((label_count,), "float32"),
        "prior": ((label_count,), "float32"),
    }
    validate_arrays(arrays, expected)
    if arrays["ngram_keys"].min(initial=0) < 0:
        raise ValueError("the file is corrupt: 'ngram_keys' has a negative key")
    return {name: np.require(arrays[name], requirements=["C", "A", "W"]) for name in expected}
