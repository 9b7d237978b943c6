"""The output layer for the full softmax."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow._support.simd import LANES
from fastcbow.engines import gradients
from fastcbow.engines.cpu.activations import Activations
from fastcbow.engines.cpu.dense_layers import DenseLayer
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.minibatches import Targets, set_target_lr_scales
from fastcbow.engines.cpu.sgd import StepParams

_PADDING_LOGIT = np.float32(-1e30)


class SoftmaxOutput(NamedTuple):
    dense: DenseLayer
    targets: Targets
    scratch: np.ndarray

    @staticmethod
    def build_tables(plan: Any) -> tuple[None, int]:
        return None, 0

    @classmethod
    def allocate(
        cls, plan: Any, tables: Any, layer: Any, inputs: Activations, targets: Targets, queue: Any
    ) -> Self:
        dense = DenseLayer.allocate(layer, inputs, plan.config.hidden or plan.config.dim)
        return cls(dense, targets, allocate_aligned(3, max(targets.rows.shape[1], FLOATS_PER_CACHE_LINE)))

    def prepare_job(self, tables: None, batch_count: int, key: int) -> list[np.ndarray]:
        set_target_lr_scales(self.dense.layer.lr_scales, self.targets, batch_count)
        return []

    @jit_method
    def get_microbatch_count(self) -> int:
        return 1

    @jit_method
    def queue_prefetches(self, batch: int, inputs: InputLayer, next_batch: int) -> None: ...

    @jit_method
    def forward(self, batch: int) -> None:
        self.dense.forward(batch)

    @jit_method
    def compute_loss(self, batch: int, step: StepParams) -> Any:
        targets = self.targets.rows[batch]
        mask = self.targets.mask[batch]
        return simd.blend_lanes(
            1, compute_cross_entropy(self.dense, targets, mask, step.lr_scale, self.scratch), 0
        )

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        simd.disable_loop_unrolling()
        self.dense.backpropagate()
        matrix = self.dense.layer.matrix
        bias_column = self.dense.bias_column
        decay = step.learning_rate * step.decay
        # Weight decay applies only to the targets' rows, excluding their biases.
        for b in range(self.targets.rows.shape[1] if decay else 0):
            row = self.targets.rows[batch, b]
            bias = matrix[row, bias_column]
            decay_factor = 1 - self.targets.lr_scales[batch, b] * decay
            for c in range(0, matrix.shape[1], LANES):
                simd.store_block(matrix, row, c, simd.load_block(matrix, row, c) * decay_factor)
            matrix[row, bias_column] = bias
        self.dense.update_parameters(step)


@inline_jit
def compute_cross_entropy(dense: DenseLayer, targets: Any, mask: Any, lr_scale: float, scratch: Any) -> float:
    """Replace `dense.logits` with their gradient, and return the loss. They are processed as a flat array.

    `scratch` has three rows of max(batch_size, FLOATS_PER_CACHE_LINE) elements.
    """
    simd.disable_loop_unrolling()
    table = dense.logits
    vocab_size = len(dense.layer.lr_scales)
    padded_row_count = len(dense.rows.indices)
    batch_size = len(targets)
    period = scratch.shape[1]
    logits = simd.view_flat(table)
    size = vocab_size * batch_size
    for i in range(size, size + period):
        logits[0, i] = _PADDING_LOGIT
    loss = 0.0

    for lane in range(0, period, LANES):
        max_logit = simd.load_block(logits, 0, lane)
        for i in range(lane, size, period):
            max_logit = max(simd.load_block(logits, 0, i), max_logit)
        simd.store_block(scratch, 0, lane, max_logit)
    for i in range(batch_size, period):  # in a small minibatch, one example spans several lanes
        scratch[0, i % batch_size] = max(scratch[0, i % batch_size], scratch[0, i])
    for i in range(batch_size, period):
        scratch[0, i] = scratch[0, i % batch_size]
    for b in range(batch_size):
        margin = scratch[0, b] - table[targets[b], b]
        loss = loss + mask[b] * margin
        scratch[2, b] = lr_scale * mask[b] / gradients.get_gradient_clip_divisor(margin)

    for lane in range(0, period, LANES):
        max_logit = simd.load_block(scratch, 0, lane)
        total = simd.zero_block(0, 0, table)
        for i in range(lane, size, period):
            term = gradients.compute_softmax_term(simd.load_block(logits, 0, i), max_logit)
            simd.store_block(logits, 0, i, term)
            total = total + term
        simd.store_block(scratch, 1, lane, total)
    for i in range(batch_size, period):
        scratch[1, i % batch_size] += scratch[1, i]
    for i in range(period):
        scratch[0, i] = -scratch[2, i % batch_size] / scratch[1, i % batch_size]

    for lane in range(0, period, LANES):
        for i in range(lane, size, period):
            simd.store_block(logits, 0, i, simd.load_block(logits, 0, i) * simd.load_block(scratch, 0, lane))
    for i in range(size, padded_row_count * batch_size):
        logits[0, i] = 0
    for b in range(batch_size):
        if mask[b]:
            table[targets[b], b] += scratch[2, b]
            loss += math.log(scratch[1, b])
    return loss
