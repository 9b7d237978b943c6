"""The loss functions. Each owns its noise distribution or tree, its output layer's shape, and prediction.

An engine has a kernel for each loss that it supports. All other code uses the `Loss` interface.
"""

import math

import numpy as np

from fastcbow._support.cached import cached_property
from fastcbow.config import Config
from fastcbow.network import huffman, subsampling


class Loss:
    """`counts` are the word counts. `saved_arrays` has the `arrays` of this model or of its warm start."""

    is_dense = False  # whether every example scores every output row; such a layer has biases
    has_word_rows = True  # whether output rows are words, rather than the vocab_size - 1 tree nodes
    outputs_per_example: float  # output rows that one example scores

    def __init__(self, config: Config, counts: np.ndarray, saved_arrays: dict[str, np.ndarray]) -> None:
        self._config = config
        self._counts = counts
        self.arrays: dict[str, np.ndarray] = {}  # saved with the model, in addition to weights and counts

    def count_updates(self, target_counts: np.ndarray) -> np.ndarray:
        """Estimate each output row's update count from each word's count as a target."""
        return 2 * target_counts  # negative updates weigh about as much as positive ones

    def count_prior_examples(self, target_counts: np.ndarray, old_vocab_size: int) -> np.ndarray:
        """Return each output row's example count in a model of only the first `old_vocab_size` words."""
        return target_counts

    def get_untrained_loss(self) -> float:
        """Return an upper bound on the mean loss, in nats, of a model whose logits are all zero."""
        return math.log(2 * len(self._counts))  # a Huffman code takes at most log2(words) + 1 decisions

    def compute_log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Convert the output rows' `logits` to each word's log probability, up to a constant."""
        return logits

    def select_words(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the output rows and the `arrays` of a model that keeps only the words in `rows`."""
        return rows, {}


class Softmax(Loss):
    is_dense = True
    outputs_per_example = property(lambda self: len(self._counts))


class OneVsRest(Softmax):
    """An independent logistic loss for each output. Only a multi-label classifier uses it."""

    def get_untrained_loss(self) -> float:
        return len(self._counts) * math.log(2)


class NegativeSampling(Loss):
    """Negative sampling (Mikolov et al., 2013)."""

    outputs_per_example = property(lambda self: 1 + self._config.negative)

    @cached_property
    def noise_distribution(self) -> np.ndarray:
        """Each word's probability as a negative sample: count ** noise_exponent, or 0 if its count is 0."""
        counts = self._counts
        exponent = self._config.noise_exponent
        positive_counts = counts[counts > 0]
        reference_count = (
            positive_counts.max() if exponent > 0 else positive_counts.min()
        )  # prevents overflow
        weights = np.zeros(len(counts))
        weights[counts > 0] = (positive_counts / reference_count) ** exponent
        return weights / weights.sum()

    def count_updates(self, target_counts: np.ndarray) -> np.ndarray:
        return target_counts + self._config.negative * self.noise_distribution * target_counts.sum()

    def get_untrained_loss(self) -> float:
        return self.outputs_per_example * math.log(2)

    def compute_log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):  # a logit is the log odds against the noise distribution
            return logits + np.log(self.noise_distribution)


class Hierarchical(Loss):
    has_word_rows = False

    def __init__(self, config: Config, counts: np.ndarray, saved_arrays: dict[str, np.ndarray]) -> None:
        super().__init__(config, counts, saved_arrays)
        names = [f"tree_{field}" for field in huffman.Tree._fields]
        old_tree = (
            huffman.Tree(*map(saved_arrays.__getitem__, names)) if set(names) <= set(saved_arrays) else None
        )
        if old_tree and not (huffman.is_valid(old_tree) and len(old_tree.words) <= len(counts)):
            raise ValueError("corrupt model file: tree_words and tree_nodes are not a valid Huffman tree")
        self.tree = huffman.build_tree(
            counts * subsampling.compute_keep_probabilities(counts, config.sample), old_tree
        )
        self.arrays = dict(zip(names, self.tree, strict=True))
        self.outputs_per_example = np.log2(len(counts))

    def count_updates(self, target_counts: np.ndarray) -> np.ndarray:
        return huffman.count_node_visits(self.tree, target_counts)

    def count_prior_examples(self, target_counts: np.ndarray, old_vocab_size: int) -> np.ndarray:
        return self.count_updates(target_counts) * (np.arange(len(target_counts) - 1) < old_vocab_size - 1)

    def compute_log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        branches = -np.logaddexp(0, np.column_stack([logits, -logits])).ravel()
        log_probabilities = np.zeros(len(self._counts))
        for words, links in huffman.iter_path_levels(self.tree):
            log_probabilities[words] += branches[links]
        return log_probabilities

    def select_words(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        tree, nodes = huffman.prune_tree(self.tree, rows)
        return nodes, dict(zip(self.arrays, tree, strict=True))


LOSSES: dict[str, type[Loss]] = dict(softmax=Softmax, negative=NegativeSampling, hierarchical=Hierarchical)


def validate_loss_options(config: Config) -> None:
    if config.negative == 0 and config.loss in ("negative", "auto"):
        raise ValueError(
            "negative=0 leaves no negative samples to train on: "
            "set negative to 1 or more, or use loss='hierarchical' or loss='softmax'"
        )
