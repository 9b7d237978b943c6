"""The examples of word2vec: each token that subsampling keeps is predicted from its window."""

from typing import Any

import numpy as np

from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, round_up
from fastcbow.engines.cpu.activations import Activations, allocate_table
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.matmul import ConcatenatedContextRows, PooledContextRows
from fastcbow.engines.cpu.minibatches import (
    Contexts,
    SubsampledTokens,
    Targets,
    Window,
    build_cbow_batches,
    build_skipgram_batches,
    convert_to_coefficients,
    gather_clamped,
    subsample_job,
)
from fastcbow.engines.cpu.positional import GainOptimizer, PositionalContextRows, PositionalInputLayer
from fastcbow.engines.sampling import TrainingTokens
from fastcbow.engines.schedule import Job, Schedule
from fastcbow.planning.plan import Plan


class WindowExampleBuilder:
    """A `worker.ExampleBuilder` whose buffers are sized for the largest job."""

    def __init__(
        self, plan: Plan, tokens: TrainingTokens, schedule: Schedule, batch_size: int, layers: dict[str, Any]
    ) -> None:
        self._plan = plan
        self._tokens = tokens
        self._schedule = schedule
        config = plan.config
        input_weights = layers["input"]
        job_tokens = schedule.span_length * schedule.spans_per_job
        columns = input_weights.matrix.shape[1]
        dtype = input_weights.matrix.dtype
        max_cbow_batches = -(-job_tokens // batch_size)
        max_batch_count = max_cbow_batches * plan.max_examples_per_token
        max_slot_count = max_cbow_batches * round_up(sum(plan.sides), 2)

        left_slots = config.sides[0] if config.is_ordered else -1
        context_sizes = np.arange(round_up(sum(plan.sides) + 1), dtype=np.float32)[None]
        pooling_weights = 1 / np.maximum(context_sizes * config.is_averaged, 1)
        convert_to_coefficients(
            pooling_weights, pooling_weights.size, np.float32(1), pooling_weights.view(dtype)
        )
        self._window = Window(
            plan.sides,
            plan.max_shrunk_window,
            left_slots,
            config.combine != "concat",
            pooling_weights.view(np.uint32)[0],
        )
        words = _allocate_int32(
            job_tokens
            + schedule.spans_per_job * (sum(plan.sides) + 2)
            + plan.sides[0]
            + 2 * FLOATS_PER_CACHE_LINE
        )
        self._subsampled = SubsampledTokens(
            words, _allocate_int32(round_up(len(words))), _allocate_int32(job_tokens + batch_size, 3)
        )
        self.targets = Targets(
            allocate_table(max_batch_count, batch_size, np.int32),
            allocate_table(max_batch_count, batch_size),
            allocate_table(max_batch_count, batch_size),
        )
        indptr = np.arange(max_batch_count + 1)
        indices = _allocate_int32(max_slot_count + FLOATS_PER_CACHE_LINE, batch_size)
        first_slots = _allocate_int32(max_batch_count)
        weights, row_learning_rates = _allocate_int32(2, max_slot_count + FLOATS_PER_CACHE_LINE, batch_size)
        newest_rows = allocate_table(max_batch_count, batch_size, np.int32)
        self._contexts = Contexts(indptr, indices, weights, row_learning_rates, first_slots, newest_rows)

        is_concatenated = config.combine == "concat" or config.architecture == "skipgram"
        rows = (
            ConcatenatedContextRows(PooledContextRows(indptr, indices), first_slots)
            if is_concatenated
            else PooledContextRows(indptr, indices)
        )
        self.features = features = Activations.allocate(batch_size, config.slots * columns, dtype)
        self._input_weights = input_weights
        self.inputs: Any = InputLayer(
            input_weights, rows, weights.view(dtype), row_learning_rates.view(dtype), newest_rows, features
        )
        self._gain_optimizer = (
            GainOptimizer(layers["gains"], input_weights, max_batch_count) if "gains" in layers else None
        )
        if optimizer := self._gain_optimizer:
            positional_rows = PositionalContextRows(
                PooledContextRows(indptr, indices), first_slots, optimizer.coefficients
            )
            self.inputs = PositionalInputLayer(
                self.inputs._replace(rows=positional_rows), optimizer.gradient_sums
            )

    def build_batches(self, job: Job) -> tuple[int, list[np.ndarray]]:
        plan = self._plan
        tokens = self._tokens
        schedule = self._schedule
        subsampled = self._subsampled
        contexts = self._contexts
        targets = self.targets
        center_count, end = subsample_job(
            tokens, job.subsampling_key, job.starts, schedule.span_length, plan.sides, subsampled
        )
        lr_scales = subsampled.row_learning_rates.view(np.float32)
        input_weights = self._input_weights
        gather_clamped(input_weights.lr_scales, subsampled.words[:end], lr_scales)
        convert_to_coefficients(
            lr_scales[None],
            end,
            np.float32(job.learning_rate),
            lr_scales[None].view(input_weights.matrix.dtype),
        )
        build_batches = (
            build_skipgram_batches if plan.config.architecture == "skipgram" else build_cbow_batches
        )
        batch_count = build_batches(
            subsampled, center_count, job.sampling_key, self._window, contexts, targets
        )
        if self._gain_optimizer:
            self._gain_optimizer.prepare_job()
        return batch_count, [
            contexts.rows[: contexts.indptr[batch_count]],
            contexts.newest_rows[:batch_count],
        ]

    def finish_job(self, job: Job) -> None:
        if self._gain_optimizer:
            self._gain_optimizer.apply_gradient(job.learning_rate / self._plan.config.lr)


def _allocate_int32(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.int32)
