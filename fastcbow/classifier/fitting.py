"""`fit_classifier`: trains a text classifier."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from fastcbow._support.resources import get_cpu_count
from fastcbow.classifier import datasets, vectorizing
from fastcbow.classifier.base import Classifier, iter_texts
from fastcbow.classifier.features import MAX_WORD_NGRAMS
from fastcbow.classifier.linear import LinearClassifier
from fastcbow.classifier.plan import choose_dim, choose_max_vocab, make_plan
from fastcbow.classifier.pretrained import whiten_vectors
from fastcbow.classifier.run import ClassifierRun
from fastcbow.config import Config, validate_integer
from fastcbow.corpus import Corpus
from fastcbow.corpus.sources import peek_first_item, read_texts
from fastcbow.io import ReadOptions, parse_read_options
from fastcbow.language.rules import Tokenizer, TokenizerConfig
from fastcbow.training.loop import Hooks, train_model
from fastcbow.training.options import validate_init
from fastcbow.vectors import Vectors
from fastcbow.words import has_word_type

_CONFIG_OPTIONS = "dim epochs lr weight_decay min_count max_vocab subwords loss negative freeze seed threads"


def fit_classifier(
    texts: Any,
    labels: Any = None,
    *,
    word_ngrams: int | None = 2,
    tokenizer: Tokenizer = None,
    lowercase: bool | None = None,
    subwords: bool | tuple[int, int] | None = None,
    init: Vectors | None = None,
    freeze: bool | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    min_count: int | None = None,
    max_vocab: int | None = None,
    loss: Literal["auto", "softmax", "negative"] | None = None,
    negative: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Classifier], Any] | None = None,
    column: Any = None,
    label: Any = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> Classifier:
    """Train a text classifier: CBOW with the label as its target (Joulin et al., 2017), on TF-IDF weights.

    Passing None is the same as omitting an option.

    Args:
        texts: Raw texts, token lists or a `Corpus`, with `labels`; or a table, with `column` and `label`; or
            the path of a file in fastText's format, where each line has a text and its `__label__` words.
        labels: A string, number or bool for each text. A list of them for each text makes it multi-label.
        word_ngrams: The length of the longest word n-gram, from 1 to 8. Default: 2.
        tokenizer: As for `Corpus`. Default: that of a `Corpus` or of `init`, or else "words".
        lowercase: As for `Corpus`. Default: that of a `Corpus`, of `init` or of the corpus whose `tokenize`
            method is `tokenizer`, or else True.
        subwords: Also use character n-grams, which helps with typos and inflections. True means lengths
            3 to 6; or pass `(shortest, longest)`. Default: False.
        init: Pretrained word vectors to start from, which helps when labeled texts are few. Their words
            join the vocabulary.
        freeze: Keep the vectors of `init` unchanged. Default: False.
        dim: Dimensionality of the features' vectors. Those of `init` come in addition. Default: from 15
            to 255, by the number of labels.
        epochs: Number of passes over the texts. Default: automatic.
        lr: Initial learning rate. Default: automatic.
        weight_decay: L2 regularization of the features' vectors, applied with each update. Default: 0.
        min_count: Features with a lower count are dropped. Default: 1 for words, and 2 for n-grams.
        max_vocab: Keep at most this many words, and as many n-grams of each kind, the most frequent.
            Default: as many as fill 256 MiB.
        loss: "softmax" scores every label for each text, and "negative" a sample of them. If multi-label,
            either uses a logistic loss for each label. Default: "auto", which samples above 1,000 labels.
        negative: The number of sampled labels. Default: 250.
        seed: Random seed. With `threads=1`, training is deterministic. Default: 0.
        threads: Maximum number of threads. Default: every CPU available to the process.
        progress: Show a progress bar. Default: only on a terminal or in a notebook.
        callback: Called with the classifier so far after each epoch. Returning True stops training early.
        column: The name or position of a table's column of texts.
        label: The name or position of its column of labels.
        header: As for `Corpus`.
        delimiter: As for `Corpus`.
        encoding: As for `Corpus`.
        errors: As for `Corpus`.

    Returns:
        The trained classifier. Its `losses` has the mean loss of each epoch.

    Raises:
        TypeError: If `texts`, `labels` or `init` has an unsupported type.
        ValueError: If an option is invalid, the numbers of texts and labels differ, a label is missing or
            is a non-integral float, the labels are lists saved as text, or there is only one class.
        FloatingPointError: If training diverges.
        MemoryError: If the weights exceed the available memory.

    Examples:
        >>> classifier = fastcbow.fit_classifier(["A great film!", "A dull film."], ["good", "bad"])
        >>> classifier.predict(["Great acting", "So dull"])
        ['good', 'bad']
    """
    config, word_ngrams, hooks = parse_classifier_options(locals())
    read_options = parse_read_options(encoding, errors, header, delimiter)
    tokenizer_config = _resolve_tokenizer_config(texts, tokenizer, lowercase, init)
    texts, label_list = _open_dataset(texts, labels, column, label, read_options)
    corpus = read_text_corpus(texts, tokenizer_config, config.threads)
    ids, offsets = corpus.get_ranks_by_item()
    encoded_labels = _validate_labels(label_list, len(offsets) - 1)
    if config.subwords and not isinstance(corpus.words[0], str):
        raise ValueError("subwords= needs words that are strings, but the texts have integers")
    if init is not None and not has_word_type(corpus.words[0], init.words):
        raise TypeError(
            f"the texts have words such as {corpus.words[0]!r:.80}, but init has {init.words[0]!r:.80}"
        )

    rank = dim or choose_dim(len(encoded_labels.names))
    dim = rank + (0 if init is None else init.dim)
    config = replace(config, dim=dim, max_vocab=config.max_vocab or choose_max_vocab(dim))
    extra_words = init.words[: config.max_vocab] if init is not None else []
    vocabulary = vectorizing.build_vocabulary(
        corpus.words, corpus.counts, ids, offsets, word_ngrams, config, extra_words
    )
    sparse_texts, feature_weights, text_counts = vectorizing.vectorize_texts(
        vocabulary, vocabulary.encode_texts(corpus.words, ids, offsets), encoded_labels, config.threads
    )
    create_classifier = partial(
        LinearClassifier,
        encoded_labels.names,
        encoded_labels.is_multilabel,
        corpus.tokenizer_config,
        vocabulary,
    )
    token_count = len(ids)
    del corpus, ids, texts, label_list

    init_rows = init.find_rows(vocabulary.words) if init is not None else np.zeros(0, int)
    pretrained_rows = np.flatnonzero(init_rows >= 0)
    plan = make_plan(config, sparse_texts, encoded_labels, text_counts, token_count, pretrained_rows)
    run: Any = ClassifierRun(plan, rank, sparse_texts, feature_weights, create_classifier)
    if init is not None and len(pretrained_rows):
        vector_rows = np.full(len(vocabulary), -1)
        vector_rows[pretrained_rows] = np.arange(len(pretrained_rows))
        vectors = whiten_vectors(init.vectors[init_rows[pretrained_rows]], vector_rows, sparse_texts)
        run.load_vectors(pretrained_rows, vectors)
    classifier: Any = train_model(run, hooks, offsets, plan.loss.get_untrained_loss)
    return classifier


def parse_classifier_options(arguments: dict[str, Any]) -> tuple[Config, int, Hooks]:
    """Validate the training options of `fit_classifier`. Return (config, word_ngrams, hooks)."""
    options = {name: value for name, value in arguments.items() if value is not None}
    if options.get("loss", "auto") not in ("auto", "softmax", "negative"):
        raise ValueError(
            f"loss takes 'auto', 'softmax' or 'negative', not {options['loss']!r}. For many labels, "
            "'negative' samples them. For one-vs-rest, give a list of labels for each text"
        )
    validate_integer("negative", options.get("negative"), 1, 1)
    config = Config(**{name: options[name] for name in _CONFIG_OPTIONS.split() if name in options})
    if (word_ngrams := validate_integer("word_ngrams", options.get("word_ngrams"), 2, 1)) > MAX_WORD_NGRAMS:
        raise ValueError(f"word_ngrams takes an integer from 1 to {MAX_WORD_NGRAMS}, not {word_ngrams}")
    validate_init(options.get("init"), config.freeze)
    hooks = Hooks(options.get("progress"), options.get("callback"))
    return replace(config, threads=config.threads or get_cpu_count()), word_ngrams, hooks


def _resolve_tokenizer_config(
    texts: Any, tokenizer: Tokenizer, lowercase: bool | None, init: Vectors | None
) -> TokenizerConfig:
    """A `Corpus` has its own rules, and so has an `init` that names a tokenizer. Else the defaults apply."""
    old = TokenizerConfig() if init is None else init.tokenizer_config
    if isinstance(texts, Corpus) or old.tokenizer:
        return TokenizerConfig(tokenizer, lowercase or False).merge_with(old)
    return TokenizerConfig.from_text_options(tokenizer, lowercase, None).merge_with(old)


def _open_dataset(
    texts: Any, labels: Any, column: Any, label: Any, options: ReadOptions
) -> tuple[Any, list[Any]]:
    """Return the texts, and a list that has their labels once the texts have been read."""
    label_list: list[Any] = []
    if labels is None:
        return datasets.read_labeled_texts(texts, column, label, options, label_list), label_list
    if isinstance(labels, str) and column is not None:
        raise TypeError(f"labels takes a label for each text. To name a column, use label={labels!r}")
    if label is not None:
        raise ValueError("give either labels=, a label for each text, or label=, a table's column; not both")
    label_list = datasets.list_labels(labels)
    if column is not None or datasets.is_file_source(texts):
        source = texts if isinstance(texts, list | tuple) or column is not None else [texts]
        return read_texts(source, column, options), label_list
    return texts, label_list


def read_text_corpus(texts: Any, config: TokenizerConfig, threads: int | None) -> Corpus:
    """Read raw texts, token lists or a `Corpus` under `config`, with an item for each text."""
    if isinstance(texts, Corpus):
        return Corpus.read_with_tokenizer_config(config, texts)
    first, texts = peek_first_item(iter_texts(texts))
    is_tokenized = isinstance(first, Iterable) and not isinstance(first, str | bytes)
    tokenizer = None if is_tokenized else config.tokenizer
    return Corpus.read_with_tokenizer_config(config, texts, tokenizer=tokenizer, threads=threads)


def _validate_labels(labels: list[Any], text_count: int) -> datasets.EncodedLabels:
    if len(labels) != text_count:
        raise ValueError(f"there are {text_count:,} texts but {len(labels):,} labels: give one for each text")
    encoded = datasets.encode_labels(labels)
    if len(encoded.names) < 2:
        raise ValueError(
            f"a classifier needs at least two classes, but the labels have only {encoded.names!r:.80}"
        )
    datasets.check_classes(encoded)
    datasets.warn_about_similar_labels(encoded.names)
    return encoded
