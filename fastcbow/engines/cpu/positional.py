"""Position-dependent weighting of the context (Mnih and Kavukcuoglu, 2013; Mikolov et al., 2018).

    context          = mean over positions p of gain[p] * input[word at p]      (elementwise)
    input[word at p] += lr * gain[p] * context's gradient
    gain[p]'s gradient = input[word at p] * context's gradient / context size

Every example uses the gains, so they are constant during a job. Their gradient is summed over a sample of
its minibatches, and applied at its end. A 16-bit coefficient lies within (-1, 1), so the kernel multiplies by
gain / MAX_GAIN, and by MAX_GAIN in a pass of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import allocate_aligned
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow._support.lanes import FIXED_POINT_DTYPE, FIXED_POINT_ONE, LANES
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.matmul import GROUP_SIZE, PooledContextRows, get_group_location
from fastcbow.engines.cpu.sgd import StepParams
from fastcbow.planning import defaults
from fastcbow.planning.defaults import MAX_GAIN, MAX_GAIN_STEP

SAMPLING_PERIOD = 8  # minibatches for each one that adds to the gains' gradient
_BATCHES_PER_SUM = 128 * SAMPLING_PERIOD  # a 16-bit sum of more could saturate
_DOUBLINGS = MAX_GAIN.bit_length() - 1


class PositionalContextRows(NamedTuple):
    """A minibatch's context words, two positions at a time, each with the rows of its gains."""

    context_rows: PooledContextRows
    first_positions: np.ndarray  # [minibatch]
    gains: np.ndarray  # divided by MAX_GAIN, with a last row for the position that pads a pair

    @jit_method
    def get_depth(self, batch: int) -> int:
        return self.context_rows.get_depth(batch)

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        indices, batch_operands = self.context_rows.get_views(batch, operands)
        for g in range(len(operands[1])):
            for j in range(0, len(indices), 2):
                position = self.first_positions[batch] + j
                with_gains = (*batch_operands, self.gains, ((position,), (position + 1,)))
                pair = simd.load_scalars(indices, j, g * GROUP_SIZE, 2, GROUP_SIZE)
                product(pair, j, g * GROUP_SIZE, get_group_location(g, 0), j == 0, (), with_gains)

    @jit_method
    def get_row_indices(self, batch: int) -> Any:
        return self.context_rows.get_row_indices(batch)

    @jit_method
    def prefetch_lists(self, batch: int, weights: np.ndarray, row_learning_rates: np.ndarray) -> None:
        self.context_rows.prefetch_lists(batch, weights, row_learning_rates)

    @jit_method
    def clear_activations(self, matrix: np.ndarray, vectors: np.ndarray) -> None: ...


class PositionalInputLayer(NamedTuple):
    """An input layer over `PositionalContextRows`, which also sums the gains' gradient."""

    inputs: InputLayer
    gradient_sums: np.ndarray  # [minibatch // _BATCHES_PER_SUM, position, column]

    @jit_method
    def get_context_size(self, batch: int) -> int:
        return self.inputs.get_context_size(batch)

    @jit_method
    def forward(self, batch: int) -> None:
        self.inputs.forward(batch)
        _multiply_by_max_gain(self.inputs.outputs.values)

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        inputs = self.inputs
        _multiply_by_max_gain(inputs.outputs.gradient)
        if batch & (SAMPLING_PERIOD - 1) == 0:
            sums = self.gradient_sums[batch // _BATCHES_PER_SUM]
            operands = inputs.layer.matrix, inputs.outputs.gradient, inputs.weights, sums
            inputs.rows.for_each_block(batch, _sum_gain_gradient, operands)
        inputs.backward(batch, step)

    @jit_method
    def enqueue_newest_row(self, queue: np.ndarray, index: int, batch: int, example: int) -> None:
        self.inputs.enqueue_newest_row(queue, index, batch, example)


class GainOptimizer:
    """One thread's SGD on the shared gains. `layer` is the input layer, whose number format it follows."""

    def __init__(self, gains: np.ndarray, layer: Any, max_batch_count: int) -> None:
        self._gains = gains
        self._is_fixed = layer.matrix.dtype == FIXED_POINT_DTYPE
        self._product_unit = float(layer.quantization_scale) ** 2 * FIXED_POINT_ONE if self._is_fixed else 1
        shape = len(gains) + 1, layer.matrix.shape[1]
        sum_count = max_batch_count // _BATCHES_PER_SUM + 1
        self.coefficients = allocate_aligned(*shape).view(layer.matrix.dtype)
        self.gradient_sums = (
            allocate_aligned(sum_count * shape[0], shape[1]).view(layer.matrix.dtype).reshape(-1, *shape)
        )

    def prepare_job(self) -> None:
        coefficients = (self._gains / MAX_GAIN).clip(-1, 1)  # a cluster's merge can pass the limit
        self._view_weights(self.coefficients)[:] = (
            np.rint(coefficients * (FIXED_POINT_ONE - 1)) if self._is_fixed else coefficients
        )

    def apply_gradient(self, lr_fraction: float) -> None:
        """Take a step, and rescale each dimension's gains to a root mean square of 1 over the positions."""
        sums = self._view_weights(self.gradient_sums)
        learning_rate = (
            lr_fraction * defaults.GAIN_LEARNING_RATE * SAMPLING_PERIOD * self._product_unit / MAX_GAIN
        )
        with np.errstate(all="ignore"):  # divergence is reported by the training loop
            step = learning_rate * sums.sum(axis=0, dtype=np.float32)
            gains = self._gains + step.clip(-MAX_GAIN_STEP, MAX_GAIN_STEP)
            gains /= np.maximum(np.sqrt(np.square(gains).mean(axis=0)), 1e-6)
        self._gains[:] = gains.clip(-MAX_GAIN, MAX_GAIN)
        self.gradient_sums[:] = 0

    def _view_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the elements of `rows` that correspond to the gains."""
        position_count, columns = self._gains.shape
        return rows.view(np.int16 if self._is_fixed else np.float32)[..., :position_count, :columns]


@inline_jit
def _multiply_by_max_gain(vectors: np.ndarray) -> None:
    simd.disable_loop_unrolling()
    for c in range(0, vectors.size, LANES):
        register = simd.load_block(simd.view_flat(vectors), 0, c)
        simd.store_block(simd.view_flat(vectors), 0, c, simd.double_register(register, _DOUBLINGS))


@inline_jit
def _sum_gain_gradient(
    rows: Any, j: int, b: int, location: Any, is_first: bool, prefetch_addresses: Any, operands: Any
) -> None:
    """sums[position j] += table[j, b] * row(j, b) * gradient[b]"""
    simd.disable_loop_unrolling()
    matrix, gradient, table, sums, _, positions = operands
    g, register_columns = location
    weights = simd.load_scalars(table, j, b, rows, register_columns[0])
    for c in range(0, matrix.shape[1], LANES):
        products = simd.multiply_by_rows(
            simd.load_block(gradient, g, simd.offset_columns(register_columns, c * GROUP_SIZE)),
            (matrix, rows),
            c,
        )
        simd.fma_into(sums, positions, c, weights, products)
