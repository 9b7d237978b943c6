"""The output layer of a classifier: a softmax over the labels or, if multi-label, a logistic loss for each.

With many labels, a minibatch scores only some candidates: its own labels, and a uniform sample of the others
(Jean et al., 2015). A label that is a candidate with probability q then learns a logit that is too high by
-log(q), under either loss. The caller corrects its bias after training.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned
from fastcbow._support.jit import inline_jit, jit_method
from fastcbow.engines import sampling
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.dense_layers import DenseLayer
from fastcbow.engines.cpu.minibatches import Targets
from fastcbow.engines.cpu.sgd import StepParams
from fastcbow.engines.cpu.softmax import compute_cross_entropy
from fastcbow.engines.gradients import compute_logistic_loss


class LabelTable(NamedTuple):
    """Text i has the labels indices[indptr[i] : indptr[i + 1]]."""

    indptr: np.ndarray
    indices: np.ndarray
    is_multilabel: bool
    candidate_count: int  # all labels, or a multiple of BLOCK_ROWS that has room for any minibatch's own


class LabelOutput(NamedTuple):
    """The rows of `dense` are the candidates. A label's slot is its position in `permutation`."""

    dense: DenseLayer
    targets: Targets  # its rows are text indices
    labels: LabelTable
    permutation: np.ndarray  # of the labels, candidates first; shares memory with the indices of `dense`
    slots: np.ndarray  # its inverse
    lr_scales: np.ndarray  # by slot; shares memory with those of `dense`
    key: np.ndarray  # one element, which seeds this job's samples
    target_slots: np.ndarray  # [example], for the softmax
    signs: np.ndarray  # [slot, example], for the logistic loss: +1, -1, or 0 for padding
    scratch: np.ndarray

    @classmethod
    def allocate(
        cls, plan: Any, labels: LabelTable, layer: Any, inputs: Activations, targets: Targets, queue: Any
    ) -> Self:
        label_count = len(layer.lr_scales)
        batch_size = targets.rows.shape[1]
        lr_scales = layer.lr_scales.copy()
        candidates = layer._replace(lr_scales=lr_scales[: labels.candidate_count])
        dense = DenseLayer.allocate(candidates, inputs, plan.config.dim)
        permutation = np.arange(label_count, dtype=np.int32)
        if labels.candidate_count < label_count:
            dense = dense._replace(
                rows=dense.rows._replace(indices=permutation[: labels.candidate_count, None])
            )
        return cls(
            dense,
            targets,
            labels,
            permutation,
            permutation.copy(),
            lr_scales,
            np.zeros(1, np.int64),
            np.zeros(batch_size, np.int32),
            allocate_table(labels.candidate_count, batch_size),
            allocate_aligned(3, max(batch_size, FLOATS_PER_CACHE_LINE)),
        )

    def prepare_job(self, labels: LabelTable, batch_count: int, key: int) -> list[np.ndarray]:
        self.key[0] = key
        return []

    @jit_method
    def get_microbatch_count(self) -> int:
        return 1

    @jit_method
    def queue_prefetches(self, batch: int, inputs: Any, next_batch: int) -> None:
        simd.disable_loop_unrolling()
        for b in range(len(self.target_slots)):
            simd.prefetch_read(self.labels.indices, self.labels.indptr[self.targets.rows[batch, b]])
            simd.prefetch_read(self.labels.indptr, self.targets.rows[next_batch, b])

    @jit_method
    def forward(self, batch: int) -> None:
        if self.labels.candidate_count < len(self.permutation):
            _sample_candidates(self, batch)
        self.dense.forward(batch)

    @jit_method
    def compute_loss(self, batch: int, step: StepParams) -> Any:
        simd.disable_loop_unrolling()
        if self.labels.is_multilabel:
            return _compute_one_vs_rest_loss(self, batch)
        for b in range(len(self.target_slots)):
            label = self.labels.indices[self.labels.indptr[self.targets.rows[batch, b]]]
            self.target_slots[b] = self.slots[label]
        mask = self.targets.mask[batch]
        loss = compute_cross_entropy(self.dense, self.target_slots, mask, step.lr_scale, self.scratch)
        return simd.blend_lanes(1, loss, 0)

    @jit_method
    def backward(self, batch: int, step: StepParams) -> None:
        self.dense.backpropagate()
        self.dense.update_parameters(step)


@inline_jit
def _sample_candidates(output: LabelOutput, batch: int) -> None:
    """Move the labels of `batch` to the first slots, and fill the rest by a partial Fisher-Yates shuffle."""
    simd.disable_loop_unrolling()
    labels = output.labels
    filled_count = 0
    for b in range(len(output.target_slots)):
        text = output.targets.rows[batch, b]
        for k in range(labels.indptr[text], labels.indptr[text + 1]):
            if output.slots[labels.indices[k]] >= filled_count:
                _swap_slots(output, filled_count, output.slots[labels.indices[k]])
                filled_count += 1
    for slot in range(filled_count, labels.candidate_count):
        counter = batch * labels.candidate_count + slot
        _swap_slots(output, slot, slot + sampling.sample_bucket(output.slots[slot:], output.key[0], counter))


@inline_jit
def _swap_slots(output: LabelOutput, first: int, second: int) -> None:
    permutation = output.permutation
    permutation[first], permutation[second] = permutation[second], permutation[first]
    output.lr_scales[first], output.lr_scales[second] = output.lr_scales[second], output.lr_scales[first]
    output.slots[permutation[first]] = first
    output.slots[permutation[second]] = second


@inline_jit
def _compute_one_vs_rest_loss(output: LabelOutput, batch: int) -> Any:
    """Replace the logits with their gradient, and return the loss as per-lane partial sums."""
    simd.disable_loop_unrolling()
    labels = output.labels
    batch_size = len(output.target_slots)
    for b in range(batch_size):
        text = output.targets.rows[batch, b]
        mask = output.targets.mask[batch, b]
        for slot in range(labels.candidate_count):
            output.signs[slot, b] = -mask
        for k in range(labels.indptr[text], labels.indptr[text + 1]):
            output.signs[output.slots[labels.indices[k]], b] = mask
    logits = simd.view_flat(output.dense.logits)
    total_loss = simd.zero_block(0, 0, logits)
    for i in range(0, len(output.dense.rows.indices) * batch_size, simd.LANES):
        sign = simd.load_block(simd.view_flat(output.signs), 0, i)
        loss, gradient = compute_logistic_loss(simd.load_block(logits, 0, i), sign)
        simd.store_block(logits, 0, i, gradient)
        total_loss = total_loss + loss
    return total_loss
