"""Weight initialization: random, or a warm start from `init`."""

import math
from typing import Any

import numpy as np

from fastcbow._support import resources
from fastcbow._support.arrays import split_row_blocks
from fastcbow.config import Config
from fastcbow.language.rules import TokenizerConfig
from fastcbow.model import Model
from fastcbow.network.weights import Weights
from fastcbow.planning import defaults
from fastcbow.vectors import Vectors


class WarmStart:
    """A uniform view of `init`, which is a `Model`, `Vectors` or None."""

    def __init__(self, init: Vectors | None) -> None:
        self._init = init
        self.model = init if isinstance(init, Model) else None
        self.features = self.model.features if self.model else None
        self.recency = self.model.recency if self.model else None
        self.words = init.words if init else []
        self.counts = self.model.counts if self.model else np.zeros(len(self.words), np.int64)
        self.config = self.model.config if self.model else None
        self.tokenizer_config = init.tokenizer_config if init else TokenizerConfig()
        self.subwords = init.subwords if init else None

    def get_upper_layers(self, config: Config) -> dict[str, np.ndarray]:
        """Return the arrays other than the input vectors, or {} if `config` has a different architecture."""
        if self.model and _get_layout(self.model.config) == _get_layout(config):
            return self.model.arrays
        return {}

    def get_arrays(self, config: Config) -> dict[str, np.ndarray]:
        """Return every array that initializes a model with `config`."""
        return self.get_upper_layers(config) | {"vectors": self._init.vectors} if self._init else {}

    def compute_norm_scale(self, rows: np.ndarray) -> float:
        """Return the factor on the vectors during training, estimated from the `rows` of the new corpus.

        Imported vectors can have any norm. A power of two brings it near `TARGET_NORM` without rounding.
        """
        if self.model:
            return self.model.norm_scale
        if not self._init:
            return 1
        old_rows = rows[(rows >= 0) & (rows < len(self.words))]
        sample = self._init.vectors[old_rows[:10_000] if len(old_rows) else slice(10_000)].astype(np.float64)
        rms_norm = np.sqrt(np.vecdot(sample, sample).mean())
        if not rms_norm > 0:
            return 1
        return 2.0 ** int(np.clip(np.rint(np.log2(defaults.TARGET_NORM / rms_norm)), -100, 100))


def _get_layout(config: Config) -> tuple[Any, ...]:
    return config.loss, config.hidden, config.combine, config.is_ordered and config.sides


def initialize_upper_layers(weights: Weights, config: Config, subsampled_counts: np.ndarray) -> None:
    """Randomize the hidden and output weights, and set the output biases to the log unigram frequencies.

    The input vectors stay zero, so a word that occurs in no context is recognizable as untrained.
    """
    parameters = weights.get_parameters()
    output_limit = defaults.OUTPUT_INIT_SCALE / math.sqrt(parameters["output"][0].size)
    _fill_uniform(parameters["output"], output_limit, config, stream=1)
    if config.hidden:
        hidden_limit = math.sqrt(6.0 / max(config.slots * config.dim, config.hidden))
        _fill_uniform(parameters["hidden"], hidden_limit, config, stream=2)
        parameters["hidden_bias"][:] = 0.01  # an inactive ReLU would backpropagate no gradient
    if "gains" in parameters:
        parameters["gains"][:] = 1
    if "output_bias" in parameters:
        counts = np.maximum(subsampled_counts, 0.5)
        parameters["output_bias"][:] = np.log(counts / counts.mean())


def _fill_uniform(array: np.ndarray, limit: float, config: Config, stream: int) -> None:
    """Fill `array` with uniform values in [-limit, limit), with 16 random bits each."""

    def fill_block(rows: slice) -> None:
        block = array[rows]
        generator = np.random.SFC64([config.seed, rows.start, stream])
        values = generator.random_raw(block.size // 4 + 1).view(np.int16)[: block.size]
        np.multiply(values.reshape(block.shape), np.float32(limit / 2**15), out=block)

    list(resources.map_in_threads(fill_block, split_row_blocks(array), config.threads))
