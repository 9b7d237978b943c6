"""Chooses the job and minibatch sizes, allocates the weights, and dispatches jobs to threads."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from fastcbow._support.arrays import allocate_aligned
from fastcbow.engines.cpu.adam import Adam
from fastcbow.engines.cpu.fixed_point import Precision
from fastcbow.engines.cpu.hierarchical_softmax import HierarchicalSoftmaxOutput
from fastcbow.engines.cpu.hogwild import run_hogwild
from fastcbow.engines.cpu.hot_row_replicas import HotRowReplica, select_hot_rows
from fastcbow.engines.cpu.minibatches import MIN_BATCH_SIZE
from fastcbow.engines.cpu.negative_sampling import NegativeSamplingOutput
from fastcbow.engines.cpu.sgd import Sgd
from fastcbow.engines.cpu.softmax import SoftmaxOutput
from fastcbow.engines.cpu.window_examples import WindowExampleBuilder
from fastcbow.engines.cpu.worker import Worker, WorkerSetup
from fastcbow.engines.sampling import TrainingTokens
from fastcbow.engines.schedule import Job, JobResult, Schedule
from fastcbow.network.weights import Shape, Weights
from fastcbow.planning import defaults
from fastcbow.planning.plan import Plan

_MAX_JOB_MULTIPLY_ADDS = 2**32  # about 0.1 s, which bounds the latency of Ctrl-C
_MAX_JOB_ROWS = 2**21  # row indices in a job's minibatches
_MAX_CACHED_JOB_ROWS = 2**20  # a lower limit, which keeps the index lists near the L2 cache size
_MIN_JOB_TOKENS = 2**13  # the floor under that limit
_MAX_SPAN_LENGTH = 1024  # consecutive ids: longer spans are faster, but shuffle the corpus less
_TOTAL_TOKENS_PER_MERGE = 2**19  # summed over all threads, between merges of the hot-row replicas
_MIN_TOKENS_PER_MERGE = 2**15  # for each thread, at any thread count


_OUTPUT_LAYERS: dict[str, Any] = {
    "negative": NegativeSamplingOutput,
    "hierarchical": HierarchicalSoftmaxOutput,
    "softmax": SoftmaxOutput,
}


class MinibatchEngine:
    """Trains any examples. The input and output vocabularies have `input_size` and `output_size` entries."""

    def __init__(self, setup: WorkerSetup, input_size: int, output_size: int) -> None:
        plan = setup.plan
        config = plan.config
        self.schedule = setup.schedule
        self._setup = setup
        self._buffers: dict[str, tuple[np.ndarray, range]] = {}
        self.weights = Weights(config, input_size, self._allocate_layer, output_size)
        matrices = {name: self.weights.matrices[name] for name in self._buffers}
        adam_matrices = matrices.items() if config.optimizer == "adam" else ()
        self._adam_layers = {
            name: Adam.allocate(matrix, plan.lr_scales[name], config.weight_decay)
            for name, matrix in adam_matrices
        }
        self.moments = {f"adam_{name}": adam.moments for name, adam in self._adam_layers.items()}
        self._workers: dict[bool, list[Worker]] = {}  # keyed by `precision.is_quantized`
        self.precision = Precision(plan, list(matrices.values()))

    def run_epoch(self, epoch: int, start: float = 0, stop: float = 1) -> Generator[JobResult, None, None]:
        self.precision.select_format(epoch + start)
        workers = self._get_workers()
        jobs = deque(self.schedule.iter_jobs(epoch, start, stop))
        with closing(run_hogwild(workers, jobs)) as results:
            for index, result in enumerate(results):
                if index % len(workers) == 0:
                    self.precision.check_hot_rows()
                yield result
        self.precision.check_all_rows()

    def synchronize(self) -> None:
        self.precision.dequantize()

    def train_job(self, job: Job) -> JobResult:
        return self._get_workers()[0].train_job(job)

    def _get_workers(self) -> list[Worker]:
        if (is_quantized := self.precision.is_quantized) not in self._workers:
            threads = range(self.schedule.config.threads)
            self._workers[is_quantized] = [
                Worker(self._setup, *self._create_layers(thread_index)) for thread_index in threads
            ]
        return self._workers[is_quantized]

    def _allocate_layer(self, name: str, shape: Shape) -> np.ndarray:
        """Allocate a layer's buffer: its matrix, followed by each thread's replica of the hot rows."""
        if name == "gains":  # always float32, with their own optimizer
            return allocate_aligned(shape.rows, shape.columns)
        plan = self._setup.plan
        schedule = self.schedule
        hot_rows = select_hot_rows(
            plan, name, shape, schedule.span_length * schedule.spans_per_job * self._setup.jobs_per_merge
        )
        buffer = allocate_aligned(shape.rows + plan.config.threads * len(hot_rows), shape.columns)
        self._buffers[name] = buffer, hot_rows
        return buffer[: shape.rows]

    def _create_layers(self, thread_index: int) -> tuple[dict[str, Any], dict[str, HotRowReplica]]:
        layers: dict[str, Any] = dict(self.weights.matrices)
        replicas = {}
        for name, (buffer, hot_rows) in self._buffers.items():
            shape = self.weights.shapes[name]
            buffer, quantization_scale = self.precision.get_kernel_view(buffer)
            if hot_rows:
                replicas[name] = replica = HotRowReplica(
                    buffer, hot_rows.start, len(hot_rows), shape.rows + thread_index * len(hot_rows)
                )
                buffer = replica.local if shape.is_dense else buffer
            layers[name] = self._adam_layers.get(name) or Sgd(
                buffer, self._setup.plan.lr_scales[name], quantization_scale
            )
        return layers, replicas


class CpuEngine(MinibatchEngine):
    """Trains word vectors, whose examples are windows and whose two vocabularies are the same words."""

    def __init__(self, plan: Plan, tokens: TrainingTokens) -> None:
        self.batch_size = _choose_batch_size(plan)
        output_class = _OUTPUT_LAYERS[plan.config.loss]
        tables, output_rows_per_example = output_class.build_tables(plan)
        schedule, jobs_per_merge = _create_schedule(
            plan, len(tokens.ids), self.batch_size, output_rows_per_example
        )
        create_builder = partial(WindowExampleBuilder, plan, tokens, schedule, self.batch_size)
        setup = WorkerSetup(plan, schedule, create_builder, output_class, tables, jobs_per_merge)
        super().__init__(setup, len(plan.counts), len(plan.counts))


def _choose_batch_size(plan: Plan) -> int:
    """Return the number of examples in a minibatch.

    Shared rows are loaded once per minibatch, so larger is faster: up to 8 for negative sampling, and 32 for
    a dense layer. But a minibatch is one gradient step, so a large one needs a large corpus.
    """
    max_size = (
        32 if plan.loss.is_dense or plan.config.hidden else 8 if plan.loss.has_word_rows else MIN_BATCH_SIZE
    )
    size_limit = min(len(plan.counts) // 32, plan.token_count // 1000, max_size)
    return next(size for size in (32, 16, 8, MIN_BATCH_SIZE) if size <= max(size_limit, MIN_BATCH_SIZE))


def _create_schedule(
    plan: Plan, id_count: int, batch_size: int, output_rows_per_example: int
) -> tuple[Schedule, int]:
    """Return the schedule, and the number of jobs that a thread trains between replica merges."""
    threads = plan.config.threads
    rows_per_token = sum(plan.sides) + plan.max_examples_per_token * (3 + output_rows_per_example)
    merge_limit = min(
        max(_TOTAL_TOKENS_PER_MERGE / threads, _MIN_TOKENS_PER_MERGE), max(id_count / (8 * threads), 1024)
    )
    # Row count and cost assume the full window, which perhaps only a rare long sentence fills.
    slack = np.clip(sum(plan.sides) / (4 * plan.token_count / plan.sentence_count), 1, 8)
    work_limit = min(_MAX_JOB_ROWS / rows_per_token, _MAX_JOB_MULTIPLY_ADDS / plan.estimate_multiply_adds())
    tokens_per_merge = max(int(min(slack * work_limit, merge_limit, id_count)), batch_size)
    job_tokens = min(tokens_per_merge, max(_MAX_CACHED_JOB_ROWS // rows_per_token, _MIN_JOB_TOKENS))
    span_length = min(max(job_tokens // (4 * batch_size), min(job_tokens // 8, 16), 1), _MAX_SPAN_LENGTH)
    final_learning_rate = defaults.FIXED_POINT_FINAL_LR if plan.fixed_point_range else 0
    spans_per_job = -(-job_tokens // span_length)
    schedule = Schedule(
        plan.config, id_count, span_length, spans_per_job, plan.decay_amplitude, final_learning_rate
    )
    return schedule, tokens_per_merge // job_tokens
