"""Fully connected layers: the hidden layer, and the linear part of the full softmax."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import round_up
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.matmul import (
    BLOCK_ROWS,
    GROUP_SIZE,
    DenseRows,
    compute_logits,
    get_activation_index,
    sum_weighted_rows,
)
from fastcbow.engines.cpu.sgd import StepParams


class DenseLayer(NamedTuple):
    """A fully connected layer with biases."""

    layer: Any
    rows: DenseRows
    inputs: Activations
    logits: np.ndarray  # [row, example]; holds their gradient in the backward pass
    bias_column: int  # the input column that holds a constant 1

    @classmethod
    def allocate(cls, layer: Any, inputs: Activations, bias_column: int) -> Self:
        row_count = len(layer.lr_scales)
        indices = np.minimum(np.arange(round_up(row_count, BLOCK_ROWS), dtype=np.int32), row_count - 1)
        rows = DenseRows(indices[:, None].copy())
        return cls(
            layer, rows, inputs, allocate_table(row_count, len(inputs.values) * GROUP_SIZE), bias_column
        )

    @jit_method
    def forward(self, batch: int) -> None:
        _set_column(self.inputs.values, self.bias_column, 1.0)
        self.rows.for_each_block(0, compute_logits, (self.layer.matrix, self.inputs.values, self.logits))

    @jit_method
    def backpropagate(self) -> None:
        self.rows.for_each_block(0, sum_weighted_rows, (self.layer.matrix, self.inputs.gradient, self.logits))
        _set_column(self.inputs.gradient, self.bias_column, 0.0)

    @jit_method
    def update_parameters(self, step: StepParams) -> None:
        logits = self.logits
        lr_scales = self.layer.lr_scales
        for j in range(len(lr_scales)):
            for b in range(logits.shape[1]):
                logits[j, b] *= step.learning_rate * lr_scales[j]
        self.layer.update_weights(self.rows, 0, self.inputs.values, logits, step)


class HiddenLayer(NamedTuple):
    """A dense layer followed by a ReLU."""

    dense: DenseLayer
    outputs: Activations

    @jit_method
    def forward(self, batch: int) -> None:
        simd.disable_loop_unrolling()
        self.dense.forward(batch)
        logits = self.dense.logits
        for j in range(len(self.dense.layer.lr_scales)):
            for b in range(logits.shape[1]):
                self.outputs.values[get_activation_index(b, j)] = max(logits[j, b], np.float32(0))

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        simd.disable_loop_unrolling()
        logits = self.dense.logits
        unit_count = len(self.dense.layer.lr_scales)
        for j in range(unit_count + BLOCK_ROWS):
            for b in range(logits.shape[1]):
                is_active = j < unit_count and logits[j, b] > 0
                logits[j, b] = (
                    self.outputs.gradient[get_activation_index(b, j)] if is_active else np.float32(0)
                )
        self.dense.backpropagate()
        self.dense.update_parameters(step)


class IdentityLayer(NamedTuple):
    """Replaces `HiddenLayer` in a model that has none."""

    outputs: Activations

    @jit_method
    def forward(self, batch: int) -> None: ...

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None: ...


@inline_jit
def _set_column(vectors: np.ndarray, column: int, value: float) -> None:
    simd.disable_loop_unrolling()
    for b in range(len(vectors) * GROUP_SIZE):
        vectors[get_activation_index(b, column)] = value
