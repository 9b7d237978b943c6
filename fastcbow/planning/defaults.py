"""The automatic hyperparameters, and every tuned constant that affects what a model learns.

Quoted scores are percentages on the data sets of docs/quality.md; for English they are analogies / word
pairs. The rules depend on the options and on `CorpusStats`, never on the machine.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastcbow.config import Config
from fastcbow.network import subsampling
from fastcbow.planning.cooccurrence import measure_signal
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.vocabulary import Vocabulary

# A corpus of at most this many tokens is too small to generalize from. It is memorized, as tutorials expect.
SMALL_CORPUS_TOKEN_COUNT = 1000

# With more context words than this, the learning rate is scaled down in proportion, or whole-session windows
# diverge. At 10, Chinese with window=300 scores 36 instead of 41.
MAX_UNSCALED_CONTEXT_SIZE = 20

# Gradient clipping. A larger loss for one output indicates an overshoot, as when one word fills a window.
# Its gradient is scaled down in proportion, or each overshoot would cause a larger one.
LOSS_CLIP_NATS = 15

# A Huffman tree node with more visits per epoch than this trains equally well on a quarter of them.
HOT_NODE_VISITS = 50_000

# Output weights are initialized uniformly within ±OUTPUT_INIT_SCALE / sqrt(fan-in). At 0.7, nowplaying scores
# 14.2 and a tenth of English 6.4 / 44.6. At 2 they score 15.2 and 6.8 / 43.4.
OUTPUT_INIT_SCALE = 1.1

# The L2 norm of a trained vector, for which the learning rates are tuned. 90% of English norms are 4 to 8.
TARGET_NORM = 5

# The final learning rate with int16 weights. Below it, small updates round to zero while large ones do not,
# and that bias raises the final loss by 1 to 4%.
FIXED_POINT_FINAL_LR = 0.005

# The gains of combine="positional": their initial learning rate, their largest update after one job, and
# their largest value, a power of two.
GAIN_LEARNING_RATE = 0.002
MAX_GAIN_STEP = 0.1
MAX_GAIN = 4

# The minimum number of times that a run propagates word updates to n-grams or features. On half of English,
# 10 and 20 rounds score 62 and 65 in analogies, but each round costs a tenth of the training time.
COMPOSITION_ROUNDS = 10

# The maximum weight decay for items, per unit of measured signal. On noisy logs with planted topics,
# neighbors are best near this value, and the vectors collapse from about 1.2.
DECAY_PER_SIGNAL = 0.6

# The lower bound of that maximum. The default learning rate needs some weight decay to be stable.
MIN_ITEM_DECAY = 0.002

# For each loss: (learning rate, weight decay multiplier). English scores 39 / 55 from lr=0.1 to 0.15, and
# diverges at 0.3. Gradients add up along a Huffman path, which halves that learning rate. Negative sampling
# decays six output rows per example; the other losses need more decay for the same regularization.
_BASE_LR_AND_DECAY = {"negative": (0.12, 1.0), "hierarchical": (0.06, 2.0), "softmax": (0.18, 4.0)}

# For each layer under negative sampling: (the count whose learning rate scale is 1, the count below which the
# scale is constant). Output scales add 0.5 to English analogies, and a constant tail shortens their table.
_LR_SCALE_COUNTS = {"input": (1000, 1), "output": (300, 100)}


def get_inherited_options(old_config: Config) -> dict[str, Any]:
    """Return the options that a warm start inherits. loss="softmax" is not: it depends on the vocabulary."""
    names = ["window", "architecture", "combine", "hidden", "noise_exponent"]
    if old_config.loss != "softmax":
        names.append("loss")
    if old_config.negative:
        names.append("negative")
    return {name: getattr(old_config, name) for name in names}


def get_pilot_config(config: Config, token_count: int) -> Config:
    """Return the options of the pilot model that validates popularity: at most half the cost of `config`."""
    epochs = min(config.epochs or math.inf, _get_default_epochs(token_count) // 2)
    return replace(config, dim=min(config.dim, 64), epochs=int(epochs), device="cpu", freeze=False)


def estimate_prior_counts(counts: np.ndarray) -> np.ndarray:
    """Return the number of occurrences that each vector of `init` has been trained on.

    Imported vectors have no counts, and are assigned 500 each. In a model warm-started from them, they are
    the leading rows, up to the last row whose count is still 0.
    """
    imported_row_count = 1 + np.flatnonzero(counts == 0).max(initial=-1)
    return counts + 500 * (np.arange(len(counts)) < imported_row_count)


def resolve_min_count(config: Config, stats: CorpusStats, prior_counts: np.ndarray) -> Config:
    """Resolve `min_count`, the one option that is needed before the vocabulary is built.

    Items are all kept. Text gets word2vec's 5 from a million tokens up, and less below. A warm start uses the
    geometric mean of the new and the total token count. With the new count alone, thirty daily updates make
    singletons a quarter of all neighbors; with the total, a one-sentence update could add no word.
    """
    effective_size = math.sqrt(stats.token_count * (stats.token_count + int(prior_counts.sum())))
    is_pruned = stats.is_text and not stats.has_id_like_words
    min_count = round(5 * math.sqrt(effective_size / 1e6)) if is_pruned else 1
    return _fill_unset_options(config, min_count=min(max(min_count, 1), 5))


def resolve_defaults(
    config: Config,
    stats: CorpusStats,
    vocabulary: Vocabulary,
    prior_counts: np.ndarray,
    old_config: Config | None,
) -> Config:
    """Resolve the remaining automatic options, given the vocabulary."""
    vocab_size = len(vocabulary.counts)
    total_token_count = stats.token_count + int(prior_counts.sum())
    is_small = total_token_count <= SMALL_CORPUS_TOKEN_COUNT
    if config.loss == "auto":  # the cost of the full softmax grows with the vocabulary
        had_softmax = old_config is not None and old_config.loss == "softmax"
        keeps_softmax = had_softmax and vocab_size <= max(2 * len(prior_counts), SMALL_CORPUS_TOKEN_COUNT)
        has_sampling_option = config.negative is not None or config.noise_exponent != Config.noise_exponent
        uses_softmax = (is_small or keeps_softmax) and not has_sampling_option
        config = replace(config, loss="softmax" if uses_softmax else "negative")
    default_epochs = _get_default_epochs(stats.token_count)
    config = _fill_unset_options(
        replace(config, negative=(config.negative or 5) if config.loss == "negative" else 0),
        epochs=default_epochs,
        sample=_get_default_sample(vocabulary.counts),
        shrink_window=not is_small and config.combine != "concat",
    )
    if config.optimizer == "adam":
        return _fill_unset_options(config, lr=0.002, weight_decay=0.0)

    base_lr, decay_multiplier = _get_base_lr_and_decay(config)
    # Extra epochs lower the learning rate. At base_lr, 4x the epochs cost a tenth of English 2 in word pairs.
    epoch_ratio = config.epochs / default_epochs
    learning_rate = base_lr / math.sqrt(max(epoch_ratio, 1))
    # Less training regularizes as weight decay does, and replaces some of it. At lr=0.025, text is left with
    # almost no decay, which is worth 1 to 2 in analogies, and a log keeps most of its decay.
    decay = _get_base_decay(config, stats, vocab_size / total_token_count)
    decay += 0.004 * math.log(epoch_ratio * (config.lr or learning_rate) / base_lr)
    if config.weight_decay is None and not is_small and not stats.is_text:
        decay = min(decay, _measure_max_decay(config, stats, vocabulary, total_token_count, old_config))
    decay = 0.0 if is_small else _round_to_two_digits(np.clip(decay_multiplier * decay, 0, 1))
    config = _fill_unset_options(config, weight_decay=decay)
    if not config.weight_decay:  # weight decay stabilizes base_lr; without it, word2vec's 0.05 is near best
        learning_rate *= 0.4
    return _fill_unset_options(config, lr=_round_to_two_digits(learning_rate))


def get_decay_amplitude(config: Config, stats: CorpusStats) -> float:
    """Return a: under SGD the weight decay falls linearly from `weight_decay` + a to `weight_decay` - a.

    Strong patterns are then learned first and weak ones late. That adds 1 to English word pairs, where a
    rising decay costs 2. Repetitive text overfits if the decay ends at 0. Items need a constant decay.
    """
    return float(np.clip(config.weight_decay - 0.001, 0, 0.008)) if stats.is_text else 0


def compute_lr_scales(
    config: Config,
    layer: str,
    counts: np.ndarray,
    updates_per_example: np.ndarray,
    prior_examples: np.ndarray | float,
    token_count: int,
) -> np.ndarray:
    """Return the factor on the learning rate for each row of `layer`.

    Rare words get few updates, so they get a larger factor, which adds 1 to English analogies and to
    nowplaying. Every example updates each hidden unit, so its factor is small. A row with several
    `updates_per_example`, as in a log of five items, moves as far as if it had one.

    In a warm start, the factor follows the ratio of new examples to `prior_examples`, however many epochs
    repeat them. Thirty daily updates then raise the English scores by a tenth; with 500 for the 50 they fall.
    """
    scales = np.ones(len(updates_per_example))
    if config.optimizer == "sgd":  # Adam adapts its own step sizes
        if layer == "hidden":
            scales *= 0.1
        elif layer == "input" or config.loss != "hierarchical":  # the rows of a Huffman tree are not words
            reference_count, min_count = _LR_SCALE_COUNTS[layer] if config.loss == "negative" else (300, 1)
            scales = (reference_count / np.maximum(counts, min_count)) ** (1 / 6)
        scales /= np.maximum(scales * updates_per_example, 1)
    return (scales / (1 + scales * prior_examples * _get_default_epochs(token_count) / 50)).astype(np.float32)


def get_fixed_point_range(config: Config, lr_scales: dict[str, np.ndarray]) -> float:
    """Return the largest int16 weight, four times the largest in English, or 0 if float32 is required.

    Every update coefficient must be below 1, yet change the least significant bit. That excludes low learning
    rates, wide windows and many negative samples, whose updates are tiny, and small vocabularies, whose hot
    rows accumulate rounding error. The features stay within the vectors' range only if they are averaged with
    no hidden layer, and int16 is faster only for rows of several SIMD registers.
    """
    is_supported = config.optimizer == "sgd" and config.is_averaged and not config.hidden
    max_learning_rate = config.lr * max(scales.max(initial=0) for scales in lr_scales.values())
    is_above_resolution = (
        config.lr >= 0.02 and sum(config.sides) <= MAX_UNSCALED_CONTEXT_SIZE and config.negative <= 25
    )
    has_suitable_shape = len(lr_scales["input"]) >= 1000 and 16 < config.dim <= 1024
    if is_supported and is_above_resolution and max_learning_rate < 1 and has_suitable_shape:
        return 2.0 ** round(math.log2(150 / math.sqrt(config.dim)))
    return 0


def _get_base_decay(config: Config, stats: CorpusStats, type_token_ratio: float) -> float:
    """Return the weight decay before the loss's multiplier. It suppresses the patterns weaker than itself.

    In text, weak patterns are syntax and fine semantics, so the decay stays at the level of sampling noise,
    which falls with the square root of the data: 0.009 on English, where 0.03 halves the analogy score.
    Among items they are spurious co-occurrences: 0.04 scores 4.0 on MovieLens and 75 on Cora, and 0.01 only
    0.9 and 67. From 0.07, strong patterns are suppressed too. A wider window weakens every pattern: at
    window=10, BlogCatalog scores 36 with 0.02, and 27 with 0.04.
    """
    if stats.is_text:
        return min(0.115 * math.sqrt(type_token_ratio), 0.05)
    context_size = min(sum(config.sides), 2 * (stats.token_count / stats.sentence_count - 1))
    return 0.04 * math.cbrt(4 / np.clip(context_size, 4, MAX_UNSCALED_CONTEXT_SIZE))


def _measure_max_decay(
    config: Config,
    stats: CorpusStats,
    vocabulary: Vocabulary,
    total_token_count: int,
    old_config: Config | None,
) -> float:
    """Return the largest weight decay that the corpus's signal supports, before the loss's multiplier.

    With `init=`, a small corpus overstates the signal of all the data, because sampling noise falls with the
    square root of the tokens per word. The old model's decay is kept where it lies between the two estimates.
    """
    counts = stats.counts * (vocabulary.rows >= 0)
    if not (stats.sketcher and counts.any()):
        return math.inf
    upper = DECAY_PER_SIGNAL * measure_signal(config, counts, stats.sketcher, MAX_UNSCALED_CONTEXT_SIZE)
    new_tokens_per_word = stats.token_count / np.count_nonzero(counts)
    density_ratio = new_tokens_per_word / (total_token_count / len(vocabulary.words))
    lower = upper * math.sqrt(min(density_ratio, 1))
    old_decay = old_config.weight_decay / _get_base_lr_and_decay(old_config)[1] if old_config else 0
    return max(min(old_decay, upper), lower, MIN_ITEM_DECAY)


def _get_base_lr_and_decay(config: Config) -> tuple[float, float]:
    """Return the learning rate and the weight decay multiplier for the architecture and loss of `config`."""
    learning_rate, decay_multiplier = _BASE_LR_AND_DECAY[config.loss]
    if config.loss == "negative":
        learning_rate *= math.sqrt(min(10 / config.negative, 1))
        decay_multiplier *= math.sqrt(6 / (1 + config.negative))
    if not config.is_averaged:  # a sum of n vectors has sqrt(n) times the norm of one
        learning_rate /= math.sqrt(min(sum(config.sides), MAX_UNSCALED_CONTEXT_SIZE))
    if config.architecture == "skipgram":  # one vector has a larger norm than a mean of several
        learning_rate *= 2 / 3
    if config.combine == "positional":  # it overfits more, and more decay adds 1 to English analogies
        decay_multiplier *= 1.3
    if config.subwords:  # n-grams regularize rare words. Less decay adds 4 to analogies, and 5 on typos
        decay_multiplier *= 0.3
    return learning_rate, decay_multiplier


def _get_default_epochs(token_count: int) -> int:
    """Return word2vec's 5 for a large corpus, and more for a smaller one, whose epochs are cheap.

    A sixth epoch adds 1 to English analogies. On a million tokens, 10 epochs add 6 to Chinese.
    """
    return min(max(round(10 * (1e6 / token_count) ** 0.4), 5 + (token_count < 3e7)), 200)


def _get_default_sample(counts: np.ndarray) -> float:
    """Return the subsampling threshold, or 0 if it would affect no word.

    It is 1e-4, gensim's best on English, raised to at least a count of 100 and the mean word frequency.
    """
    sample = max(1e-4, 100 / counts.sum(), 1 / np.count_nonzero(counts))
    has_effect = subsampling.compute_keep_probabilities(counts, sample).min() < 1
    return _round_to_two_digits(sample) if has_effect else 0.0


def _fill_unset_options(config: Config, **values: Any) -> Config:
    return replace(config, **{name: value for name, value in values.items() if getattr(config, name) is None})


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
