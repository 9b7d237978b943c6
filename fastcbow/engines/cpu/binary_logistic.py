"""The binary logistic loss, shared by negative sampling and the hierarchical softmax."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support import simd
from fastcbow._support.jit import jit_method
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.matmul import decay_rows
from fastcbow.engines.cpu.sgd import StepParams
from fastcbow.engines.gradients import compute_logistic_loss


class BinaryLogisticBuffers(NamedTuple):
    """The [row, example] tables of an output layer made of binary logistic classifiers.

    They are processed as flat arrays, so that every SIMD lane is used.
    """

    logits: np.ndarray
    gradient: np.ndarray
    updates: np.ndarray  # gradient * row_learning_rates
    row_learning_rates: np.ndarray

    @classmethod
    def allocate(cls, row_count: int, batch_size: int, dtype: Any) -> Self:
        return cls(
            allocate_table(row_count, batch_size),
            *(allocate_table(row_count, batch_size, dtype) for _ in range(3)),
        )

    @jit_method
    def compute_loss_and_gradient(
        self, layer: Any, signs: Any, lr_scales: Any, start: int, size: int, step: StepParams
    ) -> Any:
        """Fill the tables from the first `size` logits, and return the loss as per-lane partial sums.

        From offset `start`, `signs` holds the labels and `lr_scales` the rows' learning rate factors.
        """
        simd.disable_loop_unrolling()
        total_loss = simd.zero_block(0, 0, self.logits)
        for i in range(0, size, simd.LANES):
            sign = simd.blend_lanes(size - i, simd.load_block(simd.view_flat(signs), 0, start + i), 0)
            loss, gradient = compute_logistic_loss(
                simd.load_block(simd.view_flat(self.logits), 0, i)
                * (layer.quantization_scale * layer.quantization_scale),
                sign,
            )
            gradient = gradient * step.lr_scale
            row_learning_rates = simd.load_block(simd.view_flat(lr_scales), 0, start + i) * step.learning_rate
            simd.store_block(simd.view_flat(self.gradient), 0, i, gradient)
            simd.store_block(simd.view_flat(self.updates), 0, i, gradient * row_learning_rates)
            simd.store_block(simd.view_flat(self.row_learning_rates), 0, i, row_learning_rates)
            total_loss = total_loss + loss
        return total_loss

    @jit_method
    def apply_gradient(
        self, layer: Any, rows: Any, microbatch: int, inputs: Activations, step: StepParams
    ) -> None:
        if step.decay:
            rows.for_each_block(
                microbatch, decay_rows, (layer.matrix, inputs.values, self.row_learning_rates, step.decay)
            )
        layer.update_weights(rows, microbatch, inputs.values, self.updates, step)
