"""The output layer for negative sampling (Mikolov et al., 2013).

A minibatch's examples share their negative samples (Ji et al., 2016). A job's negatives are sampled in bulk
into NEGATIVE_LIST_COUNT lists. Minibatches use the lists round-robin, and each use advances a list by a few
new samples. So a negative's row serves about EXAMPLES_PER_NEGATIVE examples from the cache.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import uint64

from fastcbow._support import simd
from fastcbow._support.arrays import round_up
from fastcbow._support.jit import inline_jit, jit_kernel, jit_method
from fastcbow.engines import sampling
from fastcbow.engines.cpu import prefetch
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.binary_logistic import BinaryLogisticBuffers
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.matmul import (
    BLOCK_ROWS,
    GROUP_SIZE,
    compute_logits,
    get_group_location,
    sum_weighted_rows,
)
from fastcbow.engines.cpu.minibatches import Targets, set_target_lr_scales
from fastcbow.engines.cpu.prefetch import pop_address
from fastcbow.engines.cpu.sgd import StepParams

NEGATIVE_LIST_COUNT = 16
EXAMPLES_PER_NEGATIVE = 20  # at 40, English word-similarity scores drop by half a point


def get_new_negative_count(negative_count: int, batch_size: int) -> int:
    """Return the number of samples by which a list advances at each use."""
    return min(-(-negative_count * batch_size // EXAMPLES_PER_NEGATIVE), negative_count)


class NegativeLists(NamedTuple):
    """The output row indices of each minibatch: its negative samples, then its targets."""

    words: np.ndarray  # the lists, concatenated
    length: np.ndarray  # of each list, in this job
    new_negative_count: int
    targets: np.ndarray
    queue: np.ndarray

    @jit_method
    def get_offset(self, batch: int) -> int:
        list_start = (batch & (NEGATIVE_LIST_COUNT - 1)) * self.length[0]
        return list_start + batch // NEGATIVE_LIST_COUNT * self.new_negative_count

    @jit_method
    def process_last_block(self, batch: int, offset: int, product: Any, operands: Any) -> None:
        """Run `product` on one block: the negatives from `offset`, together with the targets."""
        simd.disable_loop_unrolling()
        for g in range(len(operands[1])):
            negative_rows = simd.load_scalars(self.words, self.get_offset(batch) + offset, 0, BLOCK_ROWS, 1)
            target_rows = simd.load_scalars(self.targets, batch, g * GROUP_SIZE, 1, GROUP_SIZE)
            prefetch_addresses = pop_address(self.queue), pop_address(self.queue), pop_address(self.queue)
            product(
                negative_rows + target_rows,
                offset,
                g * GROUP_SIZE,
                get_group_location(g, 0),
                offset == 0,
                prefetch_addresses,
                operands,
            )


class SingleBlockRows(NamedTuple):
    """The row set of a minibatch with at most BLOCK_ROWS negative samples."""

    negatives: NegativeLists

    @jit_method
    def get_padded_count(self) -> int:
        return BLOCK_ROWS

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        self.negatives.process_last_block(batch, 0, product, operands)

    @jit_method
    def get_row_indices(self, batch: int) -> Any:
        return MultiBlockRows(self.negatives, BLOCK_ROWS).get_row_indices(batch)


class MultiBlockRows(NamedTuple):
    """The row set of a minibatch with more than BLOCK_ROWS negative samples."""

    negatives: NegativeLists
    padded_count: int  # of negative samples, a multiple of BLOCK_ROWS

    @jit_method
    def get_padded_count(self) -> int:
        return self.padded_count

    @jit_method
    def for_each_block(self, batch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        for j in range(0, self.padded_count - BLOCK_ROWS, BLOCK_ROWS):
            block = simd.load_scalars(
                self.negatives.words, self.negatives.get_offset(batch) + j, 0, BLOCK_ROWS, 1
            )
            for g in range(len(operands[1])):
                product(
                    block,
                    j,
                    g * GROUP_SIZE,
                    get_group_location(g, 0),
                    j == 0,
                    (pop_address(self.negatives.queue),),
                    operands,
                )
        self.negatives.process_last_block(batch, self.padded_count - BLOCK_ROWS, product, operands)

    @jit_method
    def get_row_indices(self, batch: int) -> Any:
        offset = self.negatives.get_offset(batch)
        negative_rows = self.negatives.words[offset : offset + self.padded_count]
        return negative_rows, self.negatives.targets[batch : batch + 1]


class NegativeSamplingOutput(NamedTuple):
    layer: Any
    rows: Any  # `SingleBlockRows` or `MultiBlockRows`
    inputs: Activations
    targets: Targets
    negative_lr_scales: np.ndarray
    negative_count: int
    logistic: BinaryLogisticBuffers  # its rows are the negative samples, then the targets
    signs: np.ndarray  # same layout: +1 for a target, -1 for a negative sample, 0 for padding
    lr_scales: np.ndarray  # same layout

    @staticmethod
    def build_tables(plan: Any) -> tuple[Any, int]:
        """Return the tables that all threads share, and the approximate row index count per example."""
        tables = (
            sampling.build_alias_table(plan.loss.noise_distribution),
            sampling.trim_constant_tail(plan.lr_scales["output"]),
        )
        return tables, plan.config.negative // 4

    @classmethod
    def allocate(
        cls, plan: Any, tables: Any, layer: Any, inputs: Activations, targets: Targets, queue: Any
    ) -> Self:
        batch_count, batch_size = targets.rows.shape
        negative_count = plan.config.negative
        padded_count = round_up(negative_count, BLOCK_ROWS)
        new_negative_count = get_new_negative_count(negative_count, batch_size)
        words = np.zeros((batch_count * new_negative_count + NEGATIVE_LIST_COUNT * padded_count, 1), np.int32)
        negatives = NegativeLists(words, np.zeros(1, np.int64), new_negative_count, targets.rows, queue)
        rows = (
            MultiBlockRows(negatives, padded_count)
            if padded_count > BLOCK_ROWS
            else SingleBlockRows(negatives)
        )
        lr_scales = np.zeros(len(words), np.float32)
        buffers = (
            BinaryLogisticBuffers.allocate(padded_count, batch_size, layer.matrix.dtype),
            allocate_table(padded_count, batch_size),
            allocate_table(padded_count, batch_size),
        )
        return cls(layer, rows, inputs, targets, lr_scales, negative_count, *buffers)

    def prepare_job(self, tables: Any, batch_count: int, key: int) -> list[np.ndarray]:
        """Sample the negatives for `batch_count` minibatches, and return the arrays of row indices in use."""
        self.rows.negatives.length[0] = length = (
            batch_count // NEGATIVE_LIST_COUNT * self.rows.negatives.new_negative_count
            + self.rows.get_padded_count()
        )
        words = self.rows.negatives.words[: NEGATIVE_LIST_COUNT * length]
        _sample_negatives(tables[0], key, tables[1], words[:, 0], self.negative_lr_scales)
        set_target_lr_scales(tables[1], self.targets, batch_count)
        return [self.targets.rows[:batch_count], words]

    @jit_method
    def get_microbatch_count(self) -> int:
        return 1

    @jit_method
    def queue_prefetches(self, batch: int, inputs: InputLayer, next_batch: int) -> None:
        """Enqueue the rows of `next_batch` that are least likely to be cached."""
        simd.disable_loop_unrolling()
        negatives = self.rows.negatives
        matrix = self.layer.matrix
        last = self.rows.negatives.get_offset(next_batch) + self.rows.get_padded_count() - 1
        future_batch = batch + prefetch.BATCH_DISTANCE
        simd.prefetch_read(negatives.targets, future_batch * self.signs.shape[1])
        simd.prefetch_read(self.targets.mask, future_batch * self.signs.shape[1])
        simd.prefetch_read(self.targets.lr_scales, future_batch * self.signs.shape[1])
        simd.prefetch_read(
            negatives.words, negatives.get_offset(future_batch) + self.rows.get_padded_count() - 1
        )
        simd.prefetch_read(
            self.negative_lr_scales, negatives.get_offset(future_batch) + self.rows.get_padded_count() - 1
        )
        prefetch.rewind_queue(negatives.queue)
        for b in range(self.signs.shape[1]):
            inputs.enqueue_newest_row(negatives.queue, b, next_batch, b)
            prefetch.enqueue_row(
                negatives.queue, self.signs.shape[1] + b, matrix, negatives.targets[next_batch, b]
            )
        for j in range(negatives.new_negative_count):
            prefetch.enqueue_row(
                negatives.queue, 2 * self.signs.shape[1] + j, matrix, negatives.words[last - j, 0]
            )

    @jit_method
    def forward(self, batch: int) -> None:
        _set_labels_and_lr_scales(self, batch)
        self.rows.for_each_block(
            batch, compute_logits, (self.layer.matrix, self.inputs.values, self.logistic.logits)
        )

    @jit_method
    def compute_loss(self, batch: int, step: StepParams) -> Any:
        logit_count = (self.rows.get_padded_count() + 1) * self.signs.shape[1]
        return self.logistic.compute_loss_and_gradient(
            self.layer, self.signs, self.lr_scales, 0, logit_count, step
        )

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        self.rows.for_each_block(
            batch, sum_weighted_rows, (self.layer.matrix, self.inputs.gradient, self.logistic.gradient)
        )
        self.logistic.apply_gradient(self.layer, self.rows, batch, self.inputs, step)


@inline_jit
def _set_labels_and_lr_scales(output: NegativeSamplingOutput, batch: int) -> None:
    """Fill `signs` and `lr_scales` for `batch`. A store may overrun into rows that are written later."""
    simd.disable_loop_unrolling()
    batch_size = output.signs.shape[1]
    padded_count = output.rows.get_padded_count()
    offset = output.rows.negatives.get_offset(batch)
    signs = simd.view_flat(output.signs)
    lr_scales = simd.view_flat(output.lr_scales)
    targets = output.targets
    for j in range(padded_count + 1):
        for b in range(0, batch_size, simd.LANES):
            mask = simd.load_block(simd.view_flat(targets.mask), 0, batch * batch_size + b)
            table_offset = j * batch_size + b
            if j < padded_count:
                negative_mask = mask * np.float32(j < output.negative_count)
                simd.store_block(signs, 0, table_offset, -negative_mask)
                simd.store_block(
                    lr_scales, 0, table_offset, negative_mask * output.negative_lr_scales[offset + j]
                )
            else:
                simd.store_block(signs, 0, table_offset, mask)
                simd.store_block(
                    lr_scales,
                    0,
                    table_offset,
                    simd.load_block(simd.view_flat(targets.lr_scales), 0, batch * batch_size + b),
                )


@jit_kernel
def _sample_negatives(
    alias_table: np.ndarray, key: int, row_lr_scales: Any, words: Any, lr_scales: Any
) -> None:
    simd.assume_noalias()
    for start in range(0, len(words), 64):
        for i in range(start + 64, start + 128):
            simd.prefetch_read(alias_table, 2 * sampling.sample_bucket(alias_table, key, i))
        for i in range(start, min(start + 64, len(words))):
            word = words[uint64(i)] = sampling.sample_negative(alias_table, key, i)
            lr_scales[uint64(i)] = sampling.look_up_clamped(row_lr_scales, word)
