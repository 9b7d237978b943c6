"""The training plan: every input of an engine other than the token ids."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcbow._support import resources
from fastcbow._support.cached import cached_property
from fastcbow.config import Config
from fastcbow.network import subsampling
from fastcbow.network.losses import LOSSES, Loss
from fastcbow.network.weights import Weights, get_layer_shapes
from fastcbow.planning import defaults
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.initialization import WarmStart, initialize_upper_layers
from fastcbow.planning.vocabulary import Vocabulary, build_vocabulary

_THREAD_WORK = 2**27  # the minimum multiply-adds per epoch for each thread


@dataclass(frozen=True)
class Plan:
    config: Config
    loss: Loss
    counts: np.ndarray  # of each word, including the counts of `init`
    new_counts: np.ndarray  # in this corpus alone
    token_count: int
    sentence_count: int
    max_sentence_length: int
    prior_input_counts: np.ndarray  # the occurrences that each vector of `init` was trained on
    prior_output_counts: np.ndarray  # the same for its upper layers; empty if they are not reused
    decay_amplitude: float

    @property
    def old_vocab_size(self) -> int:
        """The number of words that come from `init`. They have the first rows."""
        return len(self.prior_input_counts)

    @property
    def sides(self) -> tuple[int, int]:
        """The window as (left, right), clipped to the longest sentence."""
        left, right = self.config.sides
        max_distance = max(self.max_sentence_length - 1, 1)
        return min(left, max_distance), min(right, max_distance)

    @property
    def max_shrunk_window(self) -> int:
        """The largest dynamic window size, or 0 if `shrink_window` is off."""
        return max(self.config.sides) if self.config.shrink_window else 0

    @property
    def max_examples_per_token(self) -> int:
        return sum(self.sides) if self.config.architecture == "skipgram" else 1

    @property
    def mean_context_size(self) -> float:
        """The approximate mean number of context words in a window."""
        sides = self.config.sides
        context_size = sum(sides) * (0.5 + 0.5 / max(sides) if self.config.shrink_window else 1)
        return min(context_size, self.token_count / self.sentence_count)

    @cached_property
    def keep_probabilities(self) -> np.ndarray:
        """The probability that subsampling keeps a token of each word."""
        return subsampling.compute_keep_probabilities(self.counts, self.config.sample)

    @cached_property
    def target_counts(self) -> np.ndarray:
        """The approximate number of examples per epoch that predict each word."""
        kept_counts = self.counts * self.keep_probabilities * (self.token_count / self.counts.sum())
        return kept_counts * (self.mean_context_size if self.config.architecture == "skipgram" else 1)

    @cached_property
    def update_counts(self) -> dict[str, np.ndarray]:
        """For each layer, the approximate number of updates per epoch of each row."""
        inputs_per_example = 1 if self.config.architecture == "skipgram" else self.mean_context_size
        return {
            "input": self.target_counts * inputs_per_example,
            "hidden": np.full(self.config.hidden or 0, self.target_counts.sum()),
            "output": self.loss.count_updates(self.target_counts),
        }

    @cached_property
    def lr_scales(self) -> dict[str, np.ndarray]:
        """For each layer, the factor on the learning rate of each row."""
        prior_targets = self.keep_probabilities * _pad_to_length(self.prior_output_counts, len(self.counts))
        prior_examples = {
            "input": self.keep_probabilities * _pad_to_length(self.prior_input_counts, len(self.counts)),
            "hidden": prior_targets.sum(),
            "output": self.loss.count_prior_examples(prior_targets, len(self.prior_output_counts)),
        }
        example_count = self.target_counts.sum()
        scales = {
            layer: defaults.compute_lr_scales(
                self.config,
                layer,
                self.counts,
                updates / example_count,
                prior_examples[layer],
                self.token_count,
            )
            for layer, updates in self.update_counts.items()
        }
        if self.config.freeze:
            scales["input"][: self.old_vocab_size] = 0
        return scales

    @property
    def new_data_fraction(self) -> np.ndarray:
        """For each word, the fraction of its occurrences that are in this corpus; 0 if it is frozen."""
        total_counts = self.new_counts + _pad_to_length(self.prior_input_counts, len(self.counts))
        return self.new_counts / np.maximum(total_counts, 1) * (self.lr_scales["input"] > 0)

    @property
    def fixed_point_range(self) -> float:
        """The largest weight that int16 must represent, or 0 if the weights stay float32."""
        if self.config.precision != "auto" or self.loss.is_dense or self.old_vocab_size:
            return 0
        return defaults.get_fixed_point_range(self.config, self.lr_scales)

    def initialize_weights(self, weights: Weights) -> None:
        initialize_upper_layers(weights, self.config, self.counts * self.keep_probabilities)

    def estimate_multiply_adds(self, context_size: int | None = None) -> float:
        """Estimate the multiply-adds per token with `context_size` context words, by default the maximum."""
        config = self.config
        context_size = context_size or sum(self.sides)
        dim = max(config.dim, 32)  # below this, overhead dominates the arithmetic
        feature_count = config.slots * dim
        output_count = self.loss.outputs_per_example
        if config.hidden:
            weight_count = config.hidden * (feature_count + output_count)
        else:
            weight_count = feature_count * output_count
        example_count = context_size if config.architecture == "skipgram" else 1
        return 2 * context_size * dim + 3 * weight_count * example_count


def make_plan(
    config: Config, stats: CorpusStats, warm_start: WarmStart, select_device: Callable[[Plan], Any]
) -> tuple[Plan, Vocabulary]:
    """Resolve every automatic option. Only `threads` and `select_device` depend on the machine."""
    if config.subwords and not isinstance(stats.words[0], str):
        raise ValueError("subwords= needs words that are strings, but the corpus has integers")
    prior_counts = defaults.estimate_prior_counts(warm_start.counts)
    config = defaults.resolve_min_count(config, stats, prior_counts)
    vocabulary = build_vocabulary(stats, config, warm_start.words, warm_start.counts)
    config = defaults.resolve_defaults(config, stats, vocabulary, prior_counts, warm_start.config)
    _check_memory(config, len(vocabulary.words), len(warm_start.words))

    upper_layers = warm_start.get_upper_layers(config)
    plan = Plan(
        config=config,
        loss=LOSSES[config.loss](config, vocabulary.counts, upper_layers),
        counts=vocabulary.counts,
        new_counts=vocabulary.counts - _pad_to_length(warm_start.counts, len(vocabulary.counts)),
        token_count=stats.token_count,
        sentence_count=stats.sentence_count,
        max_sentence_length=stats.max_sentence_length,
        prior_input_counts=prior_counts,
        prior_output_counts=warm_start.counts if upper_layers else warm_start.counts[:0],
        decay_amplitude=defaults.get_decay_amplitude(config, stats),
    )
    context_size = min(sum(config.sides), plan.token_count // plan.sentence_count)
    multiply_adds = plan.token_count * plan.estimate_multiply_adds(context_size)
    threads = max(min(config.threads, int(multiply_adds / _THREAD_WORK), plan.token_count // 2000), 1)
    return replace(plan, config=replace(config, threads=threads, device=select_device(plan))), vocabulary


def _pad_to_length(counts: np.ndarray, length: int) -> np.ndarray:
    return np.pad(counts, (0, length - len(counts)))


def _check_memory(config: Config, vocab_size: int, old_vocab_size: int) -> None:
    element_count = sum(shape.rows * shape.columns for shape in get_layer_shapes(config, vocab_size).values())
    required_bytes = element_count * (16 if config.optimizer == "adam" else 4)
    hint = "raise min_count, set max_vocab or lower dim"
    if old_vocab_size:
        hint = f"{old_vocab_size:,} come from init=, so pass fewer, as with vectors.top(n)"
    resources.check_memory(required_bytes, f"{vocab_size:,} words at dim={config.dim}", hint)
