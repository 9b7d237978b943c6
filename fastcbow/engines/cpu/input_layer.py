"""The input layer: embedding lookup and pooling of the context."""

from typing import Any, NamedTuple

import numpy as np

from fastcbow._support import simd
from fastcbow._support.jit import jit_method
from fastcbow.engines.cpu import prefetch
from fastcbow.engines.cpu.activations import Activations
from fastcbow.engines.cpu.matmul import decay_rows, sum_weighted_rows
from fastcbow.engines.cpu.sgd import StepParams


class InputLayer(NamedTuple):
    """The input embeddings. The arrays are those of `minibatches.Contexts`."""

    layer: Any
    rows: Any  # `PooledContextRows`, `ConcatenatedContextRows` or `PositionalContextRows`
    weights: np.ndarray
    row_learning_rates: np.ndarray
    newest_rows: np.ndarray
    outputs: Activations

    @jit_method
    def get_context_size(self, batch: int) -> int:
        return self.rows.get_depth(batch)

    @jit_method
    def forward(self, batch: int) -> None:
        self.rows.prefetch_lists(batch, self.weights, self.row_learning_rates)
        simd.prefetch_read(self.newest_rows, (batch + prefetch.BATCH_DISTANCE) * self.newest_rows.shape[1])
        self.rows.clear_activations(self.layer.matrix, self.outputs.values)
        self.rows.for_each_block(
            batch, sum_weighted_rows, (self.layer.matrix, self.outputs.values, self.weights)
        )

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        if step.decay:
            self.rows.for_each_block(
                batch,
                decay_rows,
                (self.layer.matrix, self.outputs.gradient, self.row_learning_rates, step.decay),
            )
        self.layer.update_weights(self.rows, batch, self.outputs.gradient, self.row_learning_rates, step)

    @jit_method
    def enqueue_newest_row(self, queue: np.ndarray, index: int, batch: int, example: int) -> None:
        prefetch.enqueue_row(queue, index, self.layer.matrix, self.newest_rows[batch, example])
