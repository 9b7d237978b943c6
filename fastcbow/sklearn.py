"""A scikit-learn transformer and classifier of raw texts. This module needs the `sklearn` extra."""

import inspect
from collections.abc import Iterator
from typing import Any, Self, Unpack

import numpy as np

from fastcbow._support.extras import require_extra
from fastcbow.classifier.base import MULTILABEL_THRESHOLD
from fastcbow.classifier.datasets import encode_labels, list_labels
from fastcbow.classifier.fitting import fit_classifier, read_text_corpus
from fastcbow.language.rules import Tokenizer, TokenizerConfig
from fastcbow.training import fitting
from fastcbow.training.options import OPTION_NAMES, FitOptions, parse_options, validate_option_names
from fastcbow.vectors import embedding

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d

_TABLE_OPTIONS = ("column", "label", "header", "delimiter", "encoding", "errors")
_CLASSIFIER_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(fit_classifier).parameters.items()
    if parameter.kind == parameter.KEYWORD_ONLY and name not in _TABLE_OPTIONS
}


class _TextEstimator(BaseEstimator):
    """An estimator that takes raw texts, and has the parameters `tokenizer` and `init`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a tokenizer that only cloudpickle can serialize, which the fitted model's pickle drops."""
        super().__setstate__(state)
        fitted = state.get("model_", state.get("classifier_"))
        tokenizer = state["tokenizer"]
        if fitted is not None and fitted.tokenizer_config.is_tokenizer_lost and callable(tokenizer):
            tokenizer = TokenizerConfig(tokenizer).validate().tokenizer
            fitted.tokenizer_config = fitted.tokenizer_config._replace(tokenizer=tokenizer)

    def __sklearn_clone__(self) -> Self:
        """Share `init`, which is immutable: a deep copy would drop a tokenizer that cannot be pickled."""
        return super().__sklearn_clone__().set_params(init=self.get_params()["init"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        return tags


class TextEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _TextEstimator):
    """A transformer that trains word vectors on texts, and embeds each text as the mean of its vectors.

    Args:
        tokenizer: As for `Corpus`. Default: that of the model passed as `init`, or else "words".
        lowercase: As for `Corpus`. Default: that of `init`, or of the corpus whose `tokenize` method is
            `tokenizer`, or else True.
        weighting: As for `Vectors.embed`. Default: "mean".
        **options: The keyword options of `fastcbow.fit`.

    Attributes:
        model_ (Model): The trained model, set by `fit`.

    Raises:
        TypeError: If an option name is unknown.

    Examples:
        >>> from fastcbow.sklearn import TextEmbedder
        >>> TextEmbedder(dim=8).fit_transform(["We sail at dawn.", "We ride at dusk."]).shape
        (2, 8)
    """

    features = None  # the pickles of release 0.2 lack this option

    def __init__(
        self,
        *,
        tokenizer: Tokenizer = None,
        lowercase: bool | None = None,
        weighting: str = "mean",
        **options: Unpack[FitOptions],
    ) -> None:
        validate_option_names(options)
        self.tokenizer = tokenizer
        self.lowercase = lowercase
        self.weighting = weighting
        for name in OPTION_NAMES:
            setattr(self, name, options.get(name))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train `model_` on the texts.

        Args:
            X: Raw texts or token lists, as an iterable or a one-column table.
            y: Ignored.

        Returns:
            This estimator.

        Raises:
            ValueError: If `X` is a single string or has several columns, or an option value is invalid.

        Examples:
            >>> from fastcbow.sklearn import TextEmbedder
            >>> TextEmbedder(dim=8).fit(["We sail at dawn."]).model_.words
            ['we', 'sail', 'at', 'dawn']
        """
        options = {name: getattr(self, name) for name in OPTION_NAMES}
        parse_options(options)  # fails before X is read
        embedding.validate_weighting(self.weighting)
        init = options["init"]
        init_config = init.tokenizer_config if init is not None and init.has_tokenizer_config else None
        tokenizer_config = TokenizerConfig.from_text_options(self.tokenizer, self.lowercase, init_config)
        corpus = read_text_corpus(_validate_texts(X), tokenizer_config, options["threads"])
        self.model_ = fitting.fit(corpus, **options)
        self._n_features_out = self.model_.config.dim
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Call `fit` and then `transform`, reading an iterator only once.

        Args:
            X: Raw texts or token lists, as an iterable or a one-column table.
            y: Ignored.

        Returns:
            A float32 array of shape `(len(X), dim)`.
        """
        texts = _validate_texts(X)
        return self.fit(texts).transform(texts)

    def transform(self, X: Any) -> np.ndarray:
        """Embed each text with `model_.embed`.

        Args:
            X: Raw texts or token lists, as an iterable or a one-column table.

        Returns:
            A float32 array of shape `(len(X), dim)`.

        Raises:
            NotFittedError: If `fit` has not been called.
            ValueError: If `X` is a single string or has several columns.

        Examples:
            >>> from fastcbow.sklearn import TextEmbedder
            >>> TextEmbedder(dim=8).fit(["We sail at dawn."]).transform(["sail", "dawn"]).shape
            (2, 8)
        """
        check_is_fitted(self)
        return self.model_.embed(_validate_texts(X), self.weighting)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class TextClassifier(ClassifierMixin, _TextEstimator):
    """A classifier of raw texts or token lists, trained by `fastcbow.fit_classifier`.

    Args:
        **options: The keyword options of `fastcbow.fit_classifier`, except those for reading files.

    Attributes:
        classifier_ (Classifier): The trained classifier, set by `fit`.
        classes_ (np.ndarray): The labels, in the order of `predict_proba`'s columns.

    Raises:
        TypeError: If an option name is unknown.

    Examples:
        >>> from fastcbow.sklearn import TextClassifier
        >>> TextClassifier().fit(["A great film!", "A dull film."], [1, 0]).predict(["So dull"]).tolist()
        [0]
    """

    def __init__(self, **options: Any) -> None:
        for name, value in (_CLASSIFIER_DEFAULTS | options).items():
            if name not in _CLASSIFIER_DEFAULTS:
                raise TypeError(f"TextClassifier has no option {name!r}")
            setattr(self, name, value)

    def fit(self, X: Any, y: Any) -> Self:
        """Train `classifier_`.

        Args:
            X: Raw texts or token lists, as an iterable or a one-column table.
            y: A label for each text or, if multi-label, an indicator matrix with a column for each label.

        Returns:
            This estimator.

        Raises:
            ValueError: If `y` is continuous, or as for `fastcbow.fit_classifier`.
        """
        y = y.toarray() if hasattr(y, "toarray") else y
        if np.asarray(y, object).ndim == 1:
            encode_labels(list_labels(y))  # locates a missing label
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            indicators = np.asarray(y) > 0
            classes = np.arange(indicators.shape[1])
            labels = [np.flatnonzero(row).tolist() for row in indicators]
        else:
            y = column_or_1d(y, warn=True)
            classes = np.unique(y)
            labels = y.tolist()
        options = {name: getattr(self, name) for name in _CLASSIFIER_DEFAULTS}
        self.classifier_ = fit_classifier(_validate_texts(X), labels, **options)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`.

        Args:
            X: As for `fit`.

        Returns:
            A float32 array of shape `(len(X), len(classes_))`.

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        check_is_fitted(self)
        probabilities = self.classifier_.predict_proba(_validate_texts(X))
        if probabilities.shape[1] == len(self.classes_):
            return probabilities
        all_probabilities = np.zeros((len(probabilities), len(self.classes_)), np.float32)
        all_probabilities[:, self.classifier_.labels] = probabilities  # no text had the other columns
        return all_probabilities

    def predict(self, X: Any) -> np.ndarray:
        """Return the label of each text or, if multi-label, an indicator matrix.

        Args:
            X: As for `fit`.

        Returns:
            An array of shape `(len(X),)`, or `(len(X), len(classes_))` if multi-label.

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        probabilities = self.predict_proba(X)
        if self.classifier_.is_multilabel:
            return (probabilities >= MULTILABEL_THRESHOLD).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _validate_texts(texts: Any) -> Any:
    if isinstance(texts, str):
        raise ValueError("the estimator takes a list or a column of texts, not one string")
    if len(getattr(texts, "shape", ())) == 2:
        if texts.shape[1] != 1:
            raise ValueError(f"the estimator takes one column of texts, not {texts.shape[1]}")
        return np.asarray(texts, object)[:, 0]
    return list(texts) if isinstance(texts, Iterator) else texts


def _expand_init_signature(estimator_class: type, function: Any, option_names: list[str]) -> None:
    """Replace `**options` by the options of `function`, since scikit-learn reads them from the signature."""
    constructor = vars(estimator_class)["__init__"]
    signature = inspect.signature(constructor)
    options = [inspect.signature(function).parameters[name] for name in option_names]
    constructor.__signature__ = signature.replace(parameters=[*signature.parameters.values()][:-1] + options)


_expand_init_signature(TextEmbedder, fitting.fit, OPTION_NAMES)
_expand_init_signature(TextClassifier, fit_classifier, list(_CLASSIFIER_DEFAULTS))
