"""`fit`: trains a model on the local machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastcbow import engines
from fastcbow.config import Architecture, Combine, Config, Device, LossName, Optimizer, Precision
from fastcbow.corpus import Corpus
from fastcbow.io.files import FilePath
from fastcbow.model import Model
from fastcbow.planning import defaults
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import Plan, make_plan
from fastcbow.planning.vocabulary import Vocabulary
from fastcbow.recommend.catalog import Catalog, read_catalog
from fastcbow.recommend.popularity import Recency
from fastcbow.training.catalog import add_composed_words, drop_composed_words, merge_catalogs
from fastcbow.training.initial_loss import measure_initial_loss
from fastcbow.training.loop import Hooks, train_model
from fastcbow.training.options import parse_options, suggest_option_names
from fastcbow.training.recency import estimate_recency
from fastcbow.training.run import Run
from fastcbow.vectors import Vectors


@suggest_option_names
def fit(
    tokens: Any,
    *,
    window: int | tuple[int, int] | None = None,
    dim: int | None = None,
    architecture: Architecture | None = None,
    loss: LossName | None = None,
    combine: Combine | None = None,
    hidden: int | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    min_count: int | None = None,
    sample: float | None = None,
    negative: int | None = None,
    shrink_window: bool | None = None,
    noise_exponent: float | None = None,
    max_vocab: int | None = None,
    subwords: bool | tuple[int, int] | None = None,
    features: Any = None,
    init: Vectors | None = None,
    freeze: bool | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    progress: bool | None = None,
    callback: Callable[[Model], Any] | None = None,
    checkpoint: FilePath | None = None,
) -> Model:
    """Train word2vec embeddings (Mikolov et al., 2013).

    Passing None is the same as omitting an option. Options whose default is "automatic" are chosen from the
    corpus, and `model.config` has the resolved values.

    Args:
        tokens: A list of words, an iterable of tokenized sentences, a path, a `Corpus`, or any other source
            that `Corpus` accepts.
        window: Context words on each side, or `(left, right)`. A window never crosses a sentence boundary.
            Default: 2.
        dim: Dimensionality of the word vectors. Default: 300.
        architecture: "cbow" predicts a word from its whole context, and "skipgram" from each context word.
            Default: "cbow".
        loss: "softmax" (full softmax), "negative" (negative sampling) or "hierarchical" (hierarchical
            softmax). Default: "auto", the full softmax up to 1,000 tokens and negative sampling above.
        combine: Pooling of the context vectors: "mean", "sum", "concat", or "positional", a mean with a
            learned elementwise gain for each position. Default: "mean".
        hidden: Width of a ReLU layer between the context and the output. Default: no hidden layer.
        optimizer: "sgd", with a linearly decaying learning rate, or "adam", with a constant one.
            Default: "sgd".
        epochs: Number of passes over the corpus. Default: automatic, from 5 to 200.
        lr: Initial learning rate. Default: automatic.
        weight_decay: L2 regularization applied with each update; 0 disables it. Default: automatic.
        min_count: Words with a lower count are dropped from the vocabulary. Default: automatic, from 1 to 5.
        sample: Subsampling threshold, as a fraction of all tokens. More frequent words are randomly
            dropped; 0 disables subsampling. Default: automatic.
        negative: Negative samples per example, for negative sampling. Default: 5.
        shrink_window: Sample each window's size uniformly (a dynamic window), which weights near words
            more. Default: True, except up to 1,000 tokens and with `combine="concat"`.
        noise_exponent: Negative samples are drawn in proportion to `count ** noise_exponent`. Default: 0.75.
        max_vocab: Keep at most this many words, the most frequent. Default: no limit.
        subwords: Also train character n-grams, which give out-of-vocabulary words a vector. True means
            lengths 3 to 6; or pass `(shortest, longest)`. Default: False.
        features: A mapping from each item to a list of strings, such as its brand and category; or a table
            whose first column is the item. An item's vector is composed of its own row and its features'
            rows, and every item is in the vocabulary, even one that the corpus lacks. With `init`, it adds
            to and replaces that model's features. Default: none.
        init: A `Model` or `Vectors` to warm start from. New words are appended to its vocabulary. Its
            tokenizer, `dim`, `subwords` and architecture options become the defaults.
        freeze: Keep the vectors of `init` unchanged, and train only new words. Default: False.
        seed: Random seed. With `threads=1`, training is deterministic (bitwise reproducible). Default: 0.
        threads: Maximum number of Hogwild threads. Default: every CPU available to the process.
        device: "cpu", "cuda", or "auto" for CUDA if it supports the configuration. Default: "cpu".
        precision: "auto" trains with 16-bit fixed-point weights where the configuration suits them, which is
            faster and can raise the loss by up to about 3%; "float32" never does. Default: "auto".
        progress: Show a progress bar. Default: only on a terminal or in a notebook.
        callback: Called with a copy of the model after each epoch. Returning True stops training early.
        checkpoint: A path that is written after each epoch. Repeating the same call resumes from it.

    Returns:
        The trained model.

    Raises:
        TypeError: If an option name is unknown, or `init` or `features` has the wrong type or word type.
        ValueError: If an option value is invalid, the corpus has no training examples, or `checkpoint`
            belongs to a different run.
        FloatingPointError: If training diverges.
        MemoryError: If the weights exceed the available memory.

    Examples:
        >>> model = fastcbow.fit([["we", "sail", "at", "dawn"], ["we", "ride", "at", "dusk"]], dim=8)
        >>> model.vectors.shape
        (6, 8)
        >>> model.config.loss
        'softmax'
    """
    config, init, hooks = parse_options({name: value for name, value in locals().items() if name != "tokens"})
    config = engines.resolve_machine_options(config)
    catalog = None if features is None else read_catalog(features)
    warm_start = WarmStart(init if config.freeze else drop_composed_words(init))
    corpus = Corpus.read_with_tokenizer_config(warm_start.tokenizer_config, tokens, threads=config.threads)
    corpus = corpus.match_word_type(warm_start.words)
    if catalog and catalog.items:
        catalog = catalog.match_words(corpus.words, corpus.tokenizer_config.lowercase)
        if warm_start.features:  # the catalog may have only new items, which match no word
            catalog.check_feature_names(warm_start.features.names)
        else:
            catalog.check_item_column(corpus.words)
        catalog.check_item_type(corpus.words)
    old_words = init.words if init else []
    if init and corpus.has_items and isinstance(corpus.words[0], str):
        # One non-numeric id makes all ids strings.
        warm_start.words = list(map(str, warm_start.words))
        old_words = list(map(str, old_words))
    plan, vocabulary = make_plan(config, CorpusStats.from_corpus(corpus), warm_start, engines.select_device)
    catalog = merge_catalogs(init, old_words, catalog, vocabulary.words)
    recency = estimate_recency(corpus, vocabulary, warm_start, partial(_fit_pilot, config, catalog))
    train = _prepare_training(plan, vocabulary, corpus, warm_start, catalog, recency)
    del corpus  # frees the words below min_count
    return train(hooks, complete_model=partial(add_composed_words, catalog=catalog, first_words=old_words))


def _prepare_training(
    plan: Plan, vocabulary: Vocabulary, corpus: Corpus, warm_start: WarmStart, catalog: Catalog | None,
    recency: Recency | None,
) -> Callable[..., Model]:  # fmt: skip
    """Initialize a run, and return `train_model` for it, which keeps no reference to `corpus`."""
    ids = corpus.encoded.ids
    rows = vocabulary.get_rows_of_ids(corpus.encoded.ranks)
    features = None
    if catalog:
        from fastcbow.training.features import plan_features

        features = plan_features(catalog, plan, vocabulary, warm_start, corpus)
    engine = engines.create_engine(plan, ids, rows)
    return partial(
        train_model,
        Run(plan, vocabulary, engine, warm_start, corpus.tokenizer_config, features, recency),
        corpus_fingerprint=ids,
        measure_initial_loss=partial(measure_initial_loss, plan, vocabulary, warm_start, ids, rows),
    )


def _fit_pilot(config: Config, catalog: Catalog | None, corpus: Corpus) -> Model:
    """Train a cheaper model with the options of `config`, on which popularity is validated."""
    config = defaults.get_pilot_config(config, len(corpus))
    warm_start = WarmStart(None)
    plan, vocabulary = make_plan(config, CorpusStats.from_corpus(corpus), warm_start, engines.select_device)
    model = _prepare_training(plan, vocabulary, corpus, warm_start, catalog, None)(Hooks(progress=False))
    return add_composed_words(model, catalog, [])
