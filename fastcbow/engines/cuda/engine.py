"""Keeps the weights on the GPU, and feeds it one job's ids while it trains on the last."""

import threading
import warnings
from collections import deque
from collections.abc import Generator
from typing import Any

import numpy as np
from numba import cuda

from fastcbow._support.jit import jit_kernel
from fastcbow.engines import sampling
from fastcbow.engines.cuda import spans
from fastcbow.engines.schedule import Job, JobResult, Schedule
from fastcbow.network.weights import Weights, get_layer_shapes
from fastcbow.planning.plan import Plan

_JOB_MULTIPLY_ADDS = 2**37  # multiply-adds: a few hundredths of a second, which bounds the latency of Ctrl-C
_MAX_CONCURRENCY = 1320  # thread blocks: ten for each multiprocessor of an H100
_MAX_SPAN_LENGTH = 256  # ids
_WARNING_FILTER_LOCK = threading.Lock()


def count_required_bytes(plan: Plan, trainer: Any) -> int:
    """For the weights, the tables and the buffers, were the spans the longest."""
    concurrency = get_concurrency(plan)
    (inputs, output) = get_layer_shapes(plan.config, len(plan.counts)).values()
    slot = (
        concurrency
        * trainer.spans_per_block
        * (2 * _MAX_SPAN_LENGTH + 2 * _get_margin(plan) + sum(plan.sides) + 2)
    )
    tables = 7 * len(plan.counts)  # the row table, the lr scales and caps, and the alias table
    matrices = (inputs.rows + output.rows) * inputs.columns
    return 4 * (matrices + 2 * slot + tables + trainer.count_buffer_floats(plan, concurrency, inputs.columns))


class CudaEngine:
    def __init__(self, plan: Plan, text: sampling.TrainingTokens, trainer: Any) -> None:
        self.weights = Weights(plan.config, len(plan.counts))
        self.moments = dict[str, np.ndarray]()
        concurrency = get_concurrency(plan)
        self._is_uploaded = False
        spans_per_job = concurrency * trainer.spans_per_block
        max_span_length = min(
            _MAX_SPAN_LENGTH,
            len(text.ids) / (spans_per_job * 8),
            _JOB_MULTIPLY_ADDS / (plan.estimate_multiply_adds() * spans_per_job),
        )
        span = max(int(max_span_length), 16)
        self.schedule = Schedule(plan.config, len(text.ids), span, spans_per_job, plan.decay_amplitude)

        self._ids = text.ids
        self._margin = _get_margin(plan)
        shape = spans_per_job, min(span + 2 * self._margin, len(text.ids)), span + sum(plan.sides) + 2
        self._sides = plan.sides
        self._row_tables = (cuda.to_device(text.rows), cuda.to_device(text.keep_thresholds))
        self._matrices = [(host, cuda.device_array_like(host)) for host in self.weights.matrices.values()]
        self._trainer = trainer(plan, concurrency, *(device for _, device in self._matrices))
        self._stream = cuda.stream()
        self._slots = [_JobSlot(*shape), _JobSlot(*shape)]

    def run_epoch(self, epoch: int, start: float = 0, stop: float = 1) -> Generator[JobResult, None, None]:
        if not self._is_uploaded:
            for host, device in self._matrices:
                device.copy_to_device(host)
            cuda.synchronize()
            self._is_uploaded = True
        pending: deque[tuple[_JobSlot, Job]] = deque()
        try:
            for index, job in enumerate(self.schedule.iter_jobs(epoch, start, stop)):
                if len(pending) == len(self._slots):
                    yield _wait_for_result(*pending.popleft())
                slot = self._slots[index % len(self._slots)]
                with _WARNING_FILTER_LOCK, warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Grid size")  # small jobs have small grids
                    self._launch_job(slot, job)
                pending.append((slot, job))
            while pending:
                yield _wait_for_result(*pending.popleft())
        finally:
            self._stream.synchronize()

    def synchronize(self) -> None:
        if self._is_uploaded:
            for host, device in self._matrices:
                device.copy_to_host(host)
            self._is_uploaded = False

    def _launch_job(self, slot: "_JobSlot", job: Job) -> None:
        count = len(job.starts)
        origins = np.clip(job.starts - self._margin, 0, len(self._ids) - slot.chunks.host.shape[1])
        _copy_chunks(self._ids, origins, np.asarray(slot.chunks.host))
        slot.offsets.host[:count] = np.column_stack([origins, job.starts])
        slot.statistics.host[:] = 0
        for pair in slot.chunks, slot.offsets, slot.statistics:
            pair.device.copy_to_device(pair.host, slot.stream)
        text = (
            slot.chunks.device,
            slot.offsets.device,
            count,
            self._row_tables,
            job.subsampling_key,
            self.schedule.span_length,
        )
        spans.subsample_spans[-(-count // 32), 32, slot.stream](*text, self._sides, slot.words, slot.ends)
        slot.selected.record(slot.stream)
        slot.selected.wait(self._stream)
        self._trainer.launch_job(slot, job, self._stream)
        slot.statistics.device.copy_to_host(slot.statistics.host, self._stream)
        slot.trained.record(self._stream)


class _MirroredArray:
    """An array on the device, and a page-locked host array that can be copied while the device works."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self.host = cuda.pinned_array(shape, dtype)
        self.device = cuda.device_array(shape, dtype)


class _JobSlot:
    """The buffers of one job."""

    def __init__(self, count: int, chunk_length: int, capacity: int) -> None:
        self.chunks = _MirroredArray((count, chunk_length), np.int32)
        self.offsets = _MirroredArray((count, 2), np.int64)
        self.words = cuda.device_array((count, capacity), np.int32)
        self.ends = cuda.device_array(count, np.int32)
        self.statistics = _MirroredArray((count, 2), np.float32)
        self.stream = cuda.stream()
        self.selected = cuda.event()
        self.trained = cuda.event()


@jit_kernel
def _copy_chunks(ids: np.ndarray, origins: np.ndarray, chunks: np.ndarray) -> None:
    for i, origin in enumerate(origins):
        chunk_length = ids[origin:]
        for j in range(chunks.shape[1]):
            chunks[i, j] = chunk_length[j]


def _wait_for_result(slot: _JobSlot, job: Job) -> JobResult:
    slot.trained.synchronize()
    loss, predictions = slot.statistics.host.sum(axis=0, dtype=np.float64)
    return JobResult(float(loss), int(predictions), job.epoch_fraction)


def get_concurrency(plan: Plan) -> int:
    """Positions trained at once. They miss each other's updates, which harms a small corpus."""
    return max(min(_MAX_CONCURRENCY, plan.token_count // 500, len(plan.counts) // 4), 1)


def _get_margin(plan: Plan) -> int:
    """Ids that are copied on each side of a span, to hold its edge words' neighbors despite subsampling."""
    return 8 * max(plan.sides) + 16
