"""Lazy Adam (Kingma and Ba, 2015): a row and its moments are updated only when its gradient is nonzero.

mean   += (1 - beta1) * (gradient - mean),          and correction1 likewise toward 1
square += (1 - beta2) * (gradient ** 2 - square),   and correction2 likewise toward 1
delta   = (mean / correction1) / (sqrt(square / correction2) + epsilon) - weight_decay * row
row    += learning_rate * lr_scale * delta
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow._support.simd import LANES
from fastcbow.engines.cpu.matmul import update_rows
from fastcbow.engines.cpu.sgd import StepParams

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
# Adam's updates stay below 8 times the learning rate. Only a data race on the moments can exceed this.
_MAX_UPDATE = 10
_ONE = np.float32(1)


class Adam(NamedTuple):
    """A layer's matrix with its Adam state. It has the interface of `sgd.Sgd`."""

    matrix: np.ndarray
    lr_scales: np.ndarray
    gradient_sums: np.ndarray  # over one minibatch
    moments: np.ndarray  # per row: first moment, second moment, and a cache line for the bias corrections
    weight_decay: np.float32  # decoupled, as in AdamW
    quantization_scale: np.float32 = _ONE

    @classmethod
    def allocate(cls, matrix: np.ndarray, lr_scales: np.ndarray, weight_decay: float) -> Self:
        moments = allocate_aligned(len(matrix), 2 * matrix.shape[1] + FLOATS_PER_CACHE_LINE)
        return cls(matrix, lr_scales, allocate_aligned(*matrix.shape), moments, np.float32(weight_decay))

    @jit_method
    def update_weights(
        self, rows: Any, microbatch: int, vectors: np.ndarray, coefficients: np.ndarray, step: StepParams
    ) -> None:
        simd.disable_loop_unrolling()
        rows.for_each_block(microbatch, update_rows, (self.gradient_sums, vectors, coefficients))
        for indices in rows.get_row_indices(microbatch):
            for row in indices.flat:
                _apply_adam_step(self, row, step.learning_rate * step.lr_scale)


@inline_jit
def _apply_adam_step(adam: Adam, row: int, learning_rate: float) -> None:
    simd.disable_loop_unrolling()
    matrix, lr_scales, gradient_sums, moments, weight_decay, _ = adam
    l1_norm = simd.zero_block(0, 0, adam.matrix)
    width = matrix.shape[1]
    offset = 2 * width  # of the bias corrections
    for c in range(0, width, LANES):
        l1_norm = l1_norm + abs(simd.load_block(gradient_sums, row, c))
    simd.store_horizontal_sums(moments, row, offset + 2, l1_norm)
    if moments[row, offset + 2] == 0:
        return
    correction1 = moments[row, offset] = moments[row, offset] * _BETA1 + (1 - _BETA1)
    correction2 = moments[row, offset + 1] = moments[row, offset + 1] * _BETA2 + (1 - _BETA2)
    sqrt_correction2 = math.sqrt(correction2)
    row_learning_rate = learning_rate * lr_scales[row]
    for c in range(0, width, LANES):
        gradient = simd.load_block(gradient_sums, row, c) * (1 / learning_rate)
        # The tiny terms keep decaying moments from becoming slow denormals.
        mean = simd.load_block(moments, row, c) * _BETA1 + gradient * (1 - _BETA1) + 1e-25 - 1e-25
        square = (
            simd.load_block(moments, row, width + c) * _BETA2 + 1e-30 + gradient * gradient * (1 - _BETA2)
        )
        delta = mean * (sqrt_correction2 / correction1) / (math.sqrt(square) + _EPSILON * sqrt_correction2)
        simd.store_block(gradient_sums, row, c, 0)
        simd.store_block(moments, row, c, mean)
        simd.store_block(moments, row, width + c, square)
        delta = min(max(delta, -_MAX_UPDATE), _MAX_UPDATE) - simd.load_block(matrix, row, c) * weight_decay
        simd.fma_into(matrix, row, c, row_learning_rate, delta)
