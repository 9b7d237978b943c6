"""`Model`, which adds the output layers to trained vectors, and `load`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from fastcbow import formats
from fastcbow._support.cached import cached_property
from fastcbow.config import Config
from fastcbow.formats.fasttext import FastTextParts
from fastcbow.formats.npz import Arrays, SavedModel, validate_arrays
from fastcbow.io.files import FilePath, expand_path
from fastcbow.network import subsampling
from fastcbow.network.losses import LOSSES, Loss
from fastcbow.network.weights import get_layer_shapes
from fastcbow.recommend import scoring
from fastcbow.recommend.catalog import read_catalog
from fastcbow.recommend.features import Features
from fastcbow.recommend.popularity import Recency, get_popularity_weight
from fastcbow.vectors import Neighbors, Vectors
from fastcbow.vectors.composed import FastText
from fastcbow.vectors.lookup import validate_count, validate_list
from fastcbow.vectors.ranking import l2_normalize, select_top_k
from fastcbow.words import describe_vocabulary_limits


class Model(Vectors):
    """The result of `fit`: `Vectors` that can also predict, recommend and continue training.

    `vectors` is the input matrix. Create a model with `fit` or `load`; the constructor raises `TypeError`.

    Examples:
        >>> model = fastcbow.fit("the cat sat on the mat".split(), dim=8, epochs=2)
        >>> model.vectors.shape
        (5, 8)
    """

    has_tokenizer_config = True
    _config: Config
    _losses: tuple[float, ...]
    arrays: dict[str, np.ndarray]  # the counts, the hidden and output layers, and the loss's arrays
    norm_scale: float = 1  # the factor that restores the vectors' norms during training
    features: Features | None = None
    recency: Recency | None = None  # if a corpus had times
    _recommender: scoring.Recommender | None = None

    def __init__(self, *_: Any) -> None:
        raise TypeError("a Model comes from fastcbow.fit or fastcbow.load; use Vectors(words, matrix)")

    @classmethod
    def from_arrays(
        cls, words: list[Any], arrays: Arrays, config: Config, losses: Any, norm_scale: float
    ) -> Self:
        model = cls.__new__(cls)
        model._set_data(words, arrays.pop("vectors"))
        model.arrays = arrays
        model._config = config
        model._losses = tuple(losses)
        model.norm_scale = norm_scale
        return model

    @classmethod
    def from_saved(cls, words: list[Any], matrix: np.ndarray, arrays: Arrays, meta: dict[str, Any]) -> Self:
        """Validate and return the model of a saved file."""
        try:
            unknown_options = Config.list_unknown_options(meta["config"])
            config = Config.from_saved({} if unknown_options else meta["config"])
            losses = [float(loss) for loss in meta["losses"]]
            norm_scale = float(meta.get("stretch", 1))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"corrupt model file: the model's options are invalid ({error})") from None
        if unknown_options:
            raise ValueError(
                f"the model was saved by a newer version, with {unknown_options[0]!r:.80}: upgrade"
            )
        for name in "loss", "sample", "negative", "epochs":
            if getattr(config, name) is None:
                raise ValueError(f"corrupt model file: the model's options lack config.{name}")
        if not 0 < norm_scale < 2**101:
            raise ValueError(f"corrupt model file: stretch must be in (0, 2**101), got {norm_scale}")
        if matrix.shape[1] != config.dim or len(words) < 2:
            raise ValueError(
                f"corrupt model file: expected 2 or more vectors of dim={config.dim}, got shape "
                f"{matrix.shape}"
            )
        expected: dict[str, Any] = {"counts": ((len(words),), "int64")}
        for name, shape in list(get_layer_shapes(config, len(words)).items())[1:]:
            expected[name] = shape[:3], "float32"
            expected |= {f"{name}_bias": (shape[:1], "float32")} if shape.is_dense else {}
        validate_arrays(arrays, expected)
        if arrays["counts"].min() < 0 or not 0 < arrays["counts"].sum(dtype=float) < 2**62:
            raise ValueError("corrupt model file: counts must be non-negative, with a sum in (0, 2**62)")
        loss_arrays = LOSSES[config.loss](config, arrays["counts"], arrays).arrays
        validate_arrays(arrays, {name: (array.shape, array.dtype) for name, array in loss_arrays.items()})
        model_arrays = {name: arrays[name] for name in expected | loss_arrays}
        model = cls.from_arrays(words, model_arrays | {"vectors": matrix}, config, losses, norm_scale)
        model.load_saved_state({name: arrays[name] for name in arrays.keys() - model_arrays.keys()}, meta)
        if (model.subwords.lengths if model.subwords else False) != config.subwords:
            raise ValueError(
                f"corrupt model file: the subword arrays do not match subwords={config.subwords}"
            )
        if "features" in meta:
            model.features = Features.from_saved(arrays, meta["features"], matrix.shape)
        if "latest_time" in meta:
            model.recency = Recency.from_saved(arrays, meta["latest_time"], len(words))
        return model

    def get_saved_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        (arrays, meta) = super().get_saved_state()
        options = dataclasses.asdict(self._config)
        meta |= {"config": options, "losses": self.losses, "stretch": self.norm_scale}
        for component in filter(None, [self.features, self.recency]):
            component_arrays, component_meta = component.get_saved_state()
            arrays |= component_arrays
            meta |= component_meta
        return arrays | self.arrays, meta

    def _select_rows(self, rows: np.ndarray) -> Vectors:
        vectors = super()._select_rows(rows)
        if len(rows) < 2 or not self.counts[rows].any():
            return vectors
        output_rows, loss_arrays = self._loss.select_words(rows)
        is_prefix = np.array_equal(output_rows, np.arange(len(output_rows)))
        arrays = self.arrays | loss_arrays | {"vectors": vectors.vectors, "counts": self.counts[rows]}
        for name in arrays.keys() & {"output", "output_bias"}:
            arrays[name] = arrays[name][slice(len(output_rows)) if is_prefix else output_rows]
        model = self._copy_with_arrays(vectors.words, arrays)
        model.features = self.features and self.features.select_words(rows)
        model.recency = self.recency and self.recency._replace(counts=self.recency.counts[rows])
        return model

    def _copy_with_arrays(self, words: list[Any], arrays: Arrays) -> Self:
        model = self.from_arrays(words, arrays, self._config, self._losses, self.norm_scale)
        model.tokenizer_config = self.tokenizer_config
        model.subwords = self.subwords
        return model

    def move_to_front(self, words: list[Any]) -> Any:
        """Return this model with `words` in its first rows, and the other words after them."""
        rows = self.find_rows(words)
        return self._select_rows(np.append(rows, np.delete(np.arange(len(self)), rows)))

    def with_words(self, features: Any) -> "Model":
        """Return a model that also has new items, with vectors from their features alone.

        Args:
            features: A mapping or a table, as for `fit`. Items that this model has are left as they are. An
                item gets zeros if the model was trained on none of its features.

        Returns:
            A `Model` with the new items in its last rows, at a count of 0. This one is unchanged.

        Raises:
            TypeError: If `features` is malformed, or its items have the wrong type.
            ValueError: If this model was trained without `features`, or a table does not start with the item.

        Examples:
            >>> sessions = [["tea", "milk", "cup"]] * 3
            >>> model = fastcbow.fit(sessions, features={"tea": ["drink"]}, dim=8, epochs=2)
            >>> model.with_words({"coffee": ["drink"]}).words
            ['tea', 'milk', 'cup', 'coffee']
        """
        if not self.features:
            raise ValueError("with_words needs a model that was trained with features=")
        added = read_catalog(features).match_words(self._words, self.tokenizer_config.lowercase)
        added.check_feature_names(self.features.names)
        added.check_item_type(self._words)
        added = added.drop_items(self._index)
        catalog = self.features.get_catalog(self._words).update_items(added)
        new_count = len(added.items)
        is_composed = np.append(self.features.is_composed, np.ones(new_count, bool))
        all_features = self.features.replace_words(catalog.names, catalog.incidence, is_composed)

        arrays = self.arrays | {"vectors": self._matrix}
        for name in arrays.keys() & {"vectors", "counts", "output", "output_bias"}:
            arrays[name] = _append_zero_rows(arrays[name], new_count)
        all_features.compose_vectors(np.arange(len(self), len(is_composed)), arrays["vectors"])
        arrays |= LOSSES[self._config.loss](self._config, arrays["counts"], self.arrays).arrays
        model = self._copy_with_arrays(catalog.items, arrays)
        model.features = all_features
        if self.recency:
            model.recency = self.recency._replace(counts=_append_zero_rows(self.recency.counts, new_count))
        return model

    @property
    def _counts(self) -> np.ndarray:
        return self.arrays["counts"]

    @property
    def oov_hint(self) -> str:  # type: ignore[override]
        return describe_vocabulary_limits(len(self), self._config.min_count, self._config.max_vocab)

    @property
    def config(self) -> Config:
        """The training options, with every automatic default resolved."""
        return self._config

    @property
    def losses(self) -> list[float]:
        """Each epoch's mean loss per prediction, in nats."""
        return list(self._losses)

    @property
    def counts(self) -> np.ndarray:
        """Each word's number of occurrences, including those in the corpora of `init` models."""
        counts = self.arrays["counts"].view()
        counts.flags.writeable = False
        return counts

    @property
    def popularity_weight(self) -> float:
        """The weight of an item's log count in `recommend`: estimated if a corpus had times, else 0.038."""
        return get_popularity_weight(self.recency)

    @property
    def recommender(self) -> scoring.Recommender:
        if not self._recommender or self._recommender.ranker is not self.ranker:
            is_composed = self.features.is_composed if self.features else None
            self._recommender = scoring.Recommender(self, self.counts, self.recency, is_composed)
        return self._recommender

    @cached_property
    def _loss(self) -> Loss:
        return LOSSES[self._config.loss](self._config, self.counts, self.arrays)

    def predict(self, context: Iterable[Any], topn: int = 10) -> list[tuple[Any, float]]:
        """Return the most probable words for the position in the middle of `context`.

        Args:
            context: Words in reading order, without the target. With `combine="concat"` or `"positional"` it
                must fill every position of the window, with None for a gap.
            topn: The maximum number of results. Defaults to 10.

        Returns:
            `(word, probability)` pairs in descending order of probability, corrected for subsampling.

        Raises:
            KeyError: If a context word is out of vocabulary and the model has no subwords.
            ValueError: If `context` has no word, or does not fill a window that it must fill.

        Examples:
            >>> model = fastcbow.fit("the cat sat on the mat".split(), dim=8, epochs=2)
            >>> len(model.predict(["the", "cat", "on", "the"], topn=3))
            3
        """
        config = self._config
        topn = validate_count(topn, "topn")
        context = list(validate_list(context, "context"))
        context_size = sum(word is not None for word in context)
        if not context_size:
            raise ValueError("predict needs at least one context word")
        zero_vector = np.zeros(config.dim, np.float32)
        rows = np.array([zero_vector if word is None else self[word] for word in context])
        if config.is_ordered and len(rows) != sum(config.sides):
            raise ValueError(
                "combine={!r} needs {} words before the missing one and {} after it, "
                "with None for a gap, not {} in all".format(config.combine, *config.sides, len(rows))
            )
        if (
            config.architecture == "skipgram"
        ):  # each context word predicts separately: take the geometric mean
            log_probabilities = (
                sum(self._compute_log_probabilities(self[[word]]) for word in context if word is not None)
                / context_size
            )
        elif config.combine == "concat":
            log_probabilities = self._compute_log_probabilities(rows)
        else:
            if config.combine == "positional":
                rows *= self.arrays["gains"][:, 0]
            log_probabilities = self._compute_log_probabilities(
                rows.sum(axis=0, keepdims=True) / (context_size if config.is_averaged else 1)
            )
        if self.features:  # a composed word has no trained output row
            log_probabilities = np.where(self.features.is_composed, -np.inf, log_probabilities)
        probabilities = np.exp(
            log_probabilities - np.max(log_probabilities)
        ) / subsampling.compute_keep_probabilities(self.counts, config.sample)
        probabilities /= probabilities.sum()
        if not np.isfinite(probabilities).all():
            raise ValueError("corrupt model: its weights contain NaN or infinity")
        (rows,), (values,) = select_top_k([probabilities[None]], max(min(topn, len(self)), 1))
        return self._format_neighbors(rows.tolist(), values.tolist(), set(), topn)

    def recommend(
        self,
        histories: Any,
        topn: int = 10,
        *,
        among: Iterable[Any] | None = None,
        exclude_seen: bool = True,
        exclude: Any = None,
    ) -> list[Neighbors]:
        """Return the items most likely to follow each history.

        Args:
            histories: Lists of items, each with its latest item last, or a `Corpus`. An `(item, weight)`
                tuple replaces the default weight of 1. Out-of-vocabulary items are skipped; a history with
                no other item gets the most popular items.
            topn: The maximum number of results per history. Defaults to 10.
            among: The candidate items, fastest as a NumPy array. Defaults to all.
            exclude_seen: Whether to exclude a history's own items. Defaults to True.
            exclude: For each history, a list of further items to exclude. Defaults to none.

        Returns:
            For each history, `(item, score)` pairs in descending order of score.

        Raises:
            TypeError: If `histories` is not a list of lists, or an item has the wrong type.
            ValueError: If a weight is not finite, or `exclude` and `histories` differ in length.

        Examples:
            >>> model = fastcbow.fit([["tea", "milk", "cup"]] * 3, dim=8, epochs=2)
            >>> [item for item, score in model.recommend([["tea", "milk"]])[0]]
            ['cup']
            >>> (best,) = model.recommend([[("tea", 3), "milk"]], exclude_seen=False, exclude=[["tea"]])
            >>> sorted(item for item, score in best)
            ['cup', 'milk']
        """
        if not isinstance(exclude_seen, bool | np.bool_ | None):
            raise TypeError(
                f"exclude_seen must be True or False, not {exclude_seen!r:.80}. To exclude other "
                "items, pass exclude="
            )
        topn = validate_count(topn, "topn")
        exclude_seen = exclude_seen is None or bool(exclude_seen)
        return list(
            scoring.iter_recommendations(
                self, self.recommender, histories, topn, among, exclude_seen, exclude
            )
        )

    def get_item_matrix(self) -> np.ndarray:
        """Return the items' side of `recommend`'s scores, for an inner-product index such as faiss.

        Returns:
            A new float32 matrix of shape `(len(model), dim + 1)`, with a row for each of `words`.

        Examples:
            >>> fastcbow.fit([["tea", "milk", "cup"]] * 3, dim=8, epochs=2).get_item_matrix().shape
            (3, 9)
        """
        return self.recommender.get_item_matrix()

    def embed_histories(self, histories: Any) -> np.ndarray:
        """Return the histories' side of `recommend`'s scores.

        `embed_histories(histories) @ get_item_matrix().T` is every item's score, with no item excluded.

        Args:
            histories: As in `recommend`.

        Returns:
            A float32 matrix with a row for each history and `dim + 1` columns.

        Raises:
            TypeError: If `histories` is not a list of lists, or an item has the wrong type.
            ValueError: If a weight is not finite.

        Examples:
            >>> model = fastcbow.fit([["tea", "milk", "cup"]] * 3, dim=8, epochs=2)
            >>> scores = model.embed_histories([["tea", "milk"]]) @ model.get_item_matrix().T
            >>> ((item, score),) = model.recommend([["tea", "milk"]])[0]
            >>> bool(np.isclose(scores[0, model.index[item]], score))
            True
        """
        return scoring.embed_histories(self, self.recommender, histories)

    def blend(self, weight: float = 0.3) -> Vectors:
        """Return embeddings that mix the input and output matrices.

        Each row is `normalize(input) + weight * normalize(output - mean(output))`. This improves
        word-relatedness scores and lowers analogy accuracy.

        Args:
            weight: The coefficient of the output embedding. Defaults to 0.3.

        Returns:
            New `Vectors` with the same vocabulary and no subwords.

        Raises:
            ValueError: If the model was trained with `hidden` or `loss="hierarchical"`.

        Examples:
            >>> fastcbow.fit("the cat sat on the mat".split(), dim=8, epochs=2).blend()
            <Vectors: 5 words, dim 8>
        """
        if self._config.hidden or not self._loss.has_word_rows:
            raise ValueError(
                "blend needs an output row for each word in the vectors' own space, "
                "which a model with hidden= or loss='hierarchical' does not have"
            )
        output = self.arrays["output"].mean(axis=1)
        # A word is untrained if it came only from `init`, or never had a context.
        is_trained = (self.counts > 0) & self._matrix.any(axis=1)
        centered = (output - is_trained @ output / max(int(is_trained.sum()), 1)) * is_trained[:, None]
        return self.copy_with_matrix(
            self._words,
            Vectors(self._words, l2_normalize(self._matrix) + weight * l2_normalize(centered)).vectors,
            None,
        )

    def _compute_log_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return each word's log probability in the subsampled corpus, up to a constant."""
        if self._config.hidden:
            features = np.maximum(self._apply_layer("hidden", features), 0)[None]
        return self._loss.compute_log_probabilities(self._apply_layer("output", features).astype(np.float64))

    def _apply_layer(self, name: str, features: np.ndarray) -> Any:
        scores = sum(self.arrays[name][:, slot] @ part for slot, part in enumerate(features))
        return scores + self.arrays.get(f"{name}_bias", np.float32(0))


def _append_zero_rows(array: np.ndarray, count: int) -> np.ndarray:
    """Unlike `np.pad`, this commits no memory for rows that are never written."""
    result = np.zeros((len(array) + count, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


def load(
    path: FilePath,
    *,
    format: str | None = None,
    limit: int | None = None,
    mmap: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> Vectors:
    """Read a saved `Model`, or `Vectors` in a format of word2vec, GloVe or fastText. Nothing is unpickled.

    Args:
        path: The file, optionally compressed as `.gz`, `.bz2` or `.xz`.
        format: "npz", "binary", "text", "glove", "projector", "parquet" or "fasttext". By default it is
            detected from the contents.
        limit: Read only the first `limit` words, as `Vectors`. Defaults to all.
        mmap: Whether to memory-map the matrices of a float32 `.npz` or a fastText model, so that processes
            share them. Defaults to False.
        encoding: The encoding of the words. Defaults to "utf-8".
        errors: The decoding error handler, as in `open`. Defaults to "strict".

    Returns:
        A `Model` if the file holds one and all its words are read, otherwise `Vectors`.

    Raises:
        ValueError: If the file is corrupt, truncated or in an unsupported format, or cannot be mapped.
        OSError: If the file cannot be opened.

    Examples:
        >>> fastcbow.Vectors(["cat", "dog"], np.eye(2)).save("vectors.bin")
        >>> fastcbow.load("vectors.bin", limit=1).words
        ['cat']
    """
    limit = None if limit is None else validate_count(limit, "limit")
    saved = formats.read_vectors(expand_path(path), format, limit, encoding, errors, mmap=mmap)
    return restore_vectors(path, saved, as_model=bool(saved[3].keys() & {"config", "losses"}))


def restore_vectors(path: FilePath, saved: SavedModel, as_model: bool) -> Vectors:
    words, matrix, arrays, meta = saved
    try:
        if "classifier" in meta:
            raise ValueError("this file holds a classifier, not word vectors: open it with load_classifier")
        if as_model:
            return Model.from_saved(*saved)
        parts = meta.get("parts")
        vectors = (
            FastText(words, matrix, parts)
            if isinstance(parts, FastTextParts)
            else Vectors.from_validated(words, matrix)
        )
        vectors.load_saved_state(arrays, meta)
        return vectors
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
