"""The SGD update, and the learning rate and weight decay of each minibatch."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support.jit import jit_method
from fastcbow.engines.cpu.matmul import update_rows

_MAX_ACCUMULATED_DECAY = 0.03  # the largest fraction of a row that one use removes, unless period is 1
_MAX_DECAY_PERIOD = 32


class StepParams(NamedTuple):
    """The hyperparameters of one minibatch."""

    learning_rate: Any
    lr_scale: Any  # multiplies the gradient
    decay: Any  # times a row's learning rate, the fraction of the row that one use removes; usually 0


class JobStepParams(NamedTuple):
    """The hyperparameters of one job. The minibatches with index % period == phase apply weight decay."""

    learning_rate: Any
    accumulated_decay: Any  # the weight decay of `period` minibatches
    period: int  # a power of two
    phase: int

    @classmethod
    def from_job(cls, learning_rate: float, weight_decay: float, key: int) -> Self:
        max_period = min(
            _MAX_ACCUMULATED_DECAY / (learning_rate * weight_decay + 1e-30),
            1 / (weight_decay + 1e-30),
            _MAX_DECAY_PERIOD,
        )
        period = 1 << max(int(max_period).bit_length() - 1, 0)
        return cls(np.float32(learning_rate), np.float32(period * weight_decay), period, key % period)

    @jit_method
    def get_batch_params(self, batch: int, lr_scale: Any) -> StepParams:
        return StepParams(
            self.learning_rate,
            lr_scale,
            lr_scale * self.accumulated_decay * np.float32(batch & (self.period - 1) == self.phase),
        )


class Sgd(NamedTuple):
    """A layer's matrix under plain SGD. `adam.Adam` has the same interface."""

    matrix: np.ndarray
    lr_scales: np.ndarray
    quantization_scale: np.float32  # the value of one stored unit of `matrix`

    @jit_method
    def update_weights(
        self, rows: Any, microbatch: int, vectors: np.ndarray, coefficients: np.ndarray, step: StepParams
    ) -> None:
        rows.for_each_block(microbatch, update_rows, (self.matrix, vectors, coefficients))
