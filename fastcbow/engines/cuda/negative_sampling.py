"""CBOW and skip-gram with negative sampling. The derivation is in `cpu/kernel.py`.

A thread block walks along a span. Each thread owns every 64th column of every row, so memory is
read in whole lines and only the dot products need the block to meet. The window's input rows live in a
ring in shared memory: a row is read once as it enters, and its change is added back once as it leaves.
"""

from typing import Any

from numba import config, cuda, types
from numpy import (
    float32,
    uint32,  # an unsigned index skips the check for a negative one
    uint64,
)

from fastcbow._support.jit import enable_disk_cache, inline_jit
from fastcbow.config import MAX_CUDA_NEGATIVE
from fastcbow.corpus import SENTENCE_END
from fastcbow.engines import gradients, sampling
from fastcbow.engines.cuda.spans import get_window

THREADS = 64
_GROUP_SIZE = 6  # output rows whose loads are in flight at once
_OUTPUTS = MAX_CUDA_NEGATIVE + _GROUP_SIZE  # for the target and the negative samples, in whole groups
SAMPLE_BATCH_SIZE = (
    MAX_CUDA_NEGATIVE + 1
)  # negative samples drawn at once, since each draw has a long memory latency
_REDUCER_COUNT = 8  # threads that share the sum of one dot product
_PARTIAL_SUMS = (_GROUP_SIZE, THREADS + _REDUCER_COUNT)
_REGISTER_LIMIT = {} if config.ENABLE_CUDASIM else {"max_registers": 96}  # then fit on a multiprocessor


def count_workspace_floats(sides: tuple[int, int], width: int) -> int:
    """The floats that a block needs: the context, its gradient, the ring, and its rows as they entered."""
    return 2 * (sum(sides) + 2) * width


@enable_disk_cache
@cuda.jit(fastmath=True, **_REGISTER_LIMIT)
def train(job: Any, model: Any) -> None:
    _train_spans(cuda.shared.array(0, types.float32), job, model)


@enable_disk_cache
@cuda.jit(fastmath=True)
def train_in_global_memory(job: Any, model: Any, workspaces: Any) -> None:
    """For rings that outgrow shared memory."""
    _train_spans(workspaces[cuda.blockIdx.x], job, model)


@inline_jit
def _train_spans(memory: Any, job: Any, model: Any) -> None:
    """Train on this block's spans. statistics[span] = loss, predictions."""
    words, ends, count, key, learning_rate, statistics = job
    (sides, max_radius, mean, skipgram, outputs), network, alias_table = model
    inputs, output, scales, lr_caps, weight_decay, _ = network
    rows = cuda.shared.array(_OUTPUTS, types.uint32)
    samples = cuda.shared.array(SAMPLE_BATCH_SIZE, types.uint32)
    thread = cuda.threadIdx.x
    width = inputs.shape[1]
    slots = sides[0] + sides[1] + 1
    # the context's gradient; from a ring's row to its snapshot
    gradient = uint32(width)
    entered = uint32(slots * width)

    for span in range(cuda.blockIdx.x, count, cuda.gridDim.x):
        text = words[span]
        start = sides[0] + 1
        end = int(ends[span])
        low = get_window(text, start, sides, 0, 0, 0)[0]
        high = get_window(text, end - 1, sides, 0, 0, 0)[1] + 1 if start < end else low
        loss = float32(0)
        predictions = 0
        slot = slots - 1
        used = SAMPLE_BATCH_SIZE
        for head in range(low, high + slots):
            slot = slot + 1 if slot + 1 < slots else 0
            offset = _get_ring_offset(slot, 0, slots, width)
            if head - slots >= low and text[head - slots] != SENTENCE_END:
                leaving = uint32(text[head - slots])
                lr_scale = lr_caps[0, leaving]
                c = _get_first_column()
                while c < uint32(width):
                    cuda.atomic.add(
                        inputs, (leaving, c), (memory[offset + c] - memory[entered + offset + c]) * lr_scale
                    )
                    c += uint32(THREADS)
            if head < high and text[head] != SENTENCE_END:
                entering = uint32(text[head])
                c = _get_first_column()
                while c < uint32(width):
                    memory[offset + c] = memory[entered + offset + c] = inputs[entering, c]
                    c += uint32(THREADS)

            center = head - sides[1]
            if center < start or center >= end or text[center] == SENTENCE_END:
                continue
            counter = span * words.shape[1] + center
            first, last = get_window(text, center, sides, max_radius, key, counter)
            group_size = 1 if skipgram else last - first + 1
            for group_start in range(first, last + 1, group_size):
                size = group_size - (group_start <= center < group_start + group_size)
                if size == 0:
                    continue
                if used + outputs - 1 > SAMPLE_BATCH_SIZE:
                    used = 0
                    serial = (span * words.shape[1] * slots + predictions) * SAMPLE_BATCH_SIZE
                    for j in range(thread, SAMPLE_BATCH_SIZE, THREADS):
                        samples[j] = sampling.sample_negative(alias_table, key, serial + j)
                    cuda.syncthreads()
                for j in range(thread, outputs + _GROUP_SIZE - 1, THREADS):
                    rows[j] = samples[used + j - 1] if 0 < j < outputs else uint32(text[center])
                used += outputs - 1
                c = _get_first_column()
                while c < uint32(width):
                    memory[c] = memory[gradient + c] = float32(0)
                    c += uint32(THREADS)
                weight = float32(1) / float32(size) if mean else float32(1)
                for position in range(group_start, group_start + group_size):
                    if position != center:
                        _add_row(
                            memory,
                            uint32(0),
                            float32(1),
                            weight,
                            _get_ring_offset(slot, head - position, slots, width),
                            width,
                        )
                cuda.syncthreads()
                step = learning_rate * gradients.get_context_lr_scale(size)
                loss += _update_outputs(memory, output, rows, outputs, lr_caps, step, weight_decay)
                for position in range(group_start, group_start + group_size):
                    if position != center:
                        scale = scales[uint32(text[position])]
                        row = _get_ring_offset(slot, head - position, slots, width)
                        _add_row(
                            memory, row, float32(1) - scale * step * weight_decay, scale, gradient, width
                        )
                predictions += 1
                cuda.syncthreads()
        if thread < _GROUP_SIZE:
            cuda.atomic.add(statistics, (span, 0), loss)
        if thread == 0:
            statistics[span, 1] = float32(predictions)


@inline_jit
def _update_outputs(
    memory: Any, output: Any, rows: Any, outputs: int, lr_caps: Any, learning_rate: float, weight_decay: float
) -> Any:
    """Update the output rows and sum the context's gradient. A few threads return parts of the loss."""
    sums = cuda.shared.array(_PARTIAL_SUMS, types.float32)
    scaled_gradients = cuda.shared.array(_OUTPUTS, types.float32)
    steps = cuda.shared.array(_OUTPUTS, types.float32)
    decays = cuda.shared.array(_OUTPUTS, types.float32)
    partial_sums = cuda.local.array(_GROUP_SIZE, types.float32)
    thread: Any = uint32(cuda.threadIdx.x)
    width = output.shape[1]
    loss = float32(0)
    for first in range(uint32(0), uint32(outputs), uint32(_GROUP_SIZE)):
        step = lr_caps[
            1, rows[first + min(thread, uint64(_GROUP_SIZE - 1))]
        ]  # loaded early to hide its latency
        for j in range(_GROUP_SIZE):
            partial_sums[j] = 0
        c = _get_first_column()
        while c < uint32(width):
            for j in range(_GROUP_SIZE):
                partial_sums[j] += memory[c] * output[rows[first + uint32(j)], c]
            c += uint32(THREADS)
        for j in range(_GROUP_SIZE):
            sums[j, thread] = partial_sums[j]
        cuda.syncthreads()
        if thread < _GROUP_SIZE * _REDUCER_COUNT:
            row = thread // uint32(_REDUCER_COUNT)
            lr_scale = thread % uint32(_REDUCER_COUNT)
            total = float32(0)
            for t in range(THREADS // _REDUCER_COUNT):
                total += sums[row, uint32(t * _REDUCER_COUNT) + lr_scale]
            sums[row, uint32(THREADS) + lr_scale] = total
        cuda.syncthreads()
        if thread < _GROUP_SIZE:
            row = first + thread
            total = float32(0)
            for k in range(_REDUCER_COUNT):
                total += sums[thread, THREADS + k]
            one, gradient = gradients.compute_logistic_loss(
                total, float32(1) if row == 0 else -float32(row < uint32(outputs))
            )
            scaled_gradients[row] = learning_rate * gradient
            steps[row] = learning_rate * gradient * step
            decays[row] = learning_rate * weight_decay * step
            loss += one
        cuda.syncthreads()
        c = _get_first_column()
        while c < uint32(width):
            total = memory[uint32(width) + c]
            for j in range(_GROUP_SIZE):
                total += scaled_gradients[first + uint32(j)] * output[rows[first + uint32(j)], c]
            memory[uint32(width) + c] = total
            c += uint32(THREADS)
    for row in range(uint32(0), uint32(outputs)):
        word = rows[row]
        step = steps[row]
        decay = decays[row]
        c = _get_first_column()
        while c < uint32(width):
            cuda.atomic.add(output, (word, c), step * memory[c] - decay * output[word, c])
            c += uint32(THREADS)
    return loss


@inline_jit
def _get_first_column() -> Any:
    """Columns are iterated with `while`, for which the compiler's code is far shorter than for a `range`."""
    return uint64(cuda.threadIdx.x)


@inline_jit
def _get_ring_offset(slot: int, behind: int, slots: int, width: int) -> Any:
    """Where in a block's memory the row lies that entered this many steps before the one in `slot`."""
    return uint32((2 + slot - behind + (slots if behind > slot else 0)) * width)


@inline_jit
def _add_row(memory: Any, to: Any, retained: Any, factor: Any, source: Any, width: int) -> None:
    c = _get_first_column()
    while c < uint32(width):
        memory[to + c] = retained * memory[to + c] + factor * memory[source + c]
        c += uint32(THREADS)
