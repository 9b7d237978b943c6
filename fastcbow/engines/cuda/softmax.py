"""CBOW with the exact softmax: three matrix products over a batch, which takes one word from each span.

The derivation is in `cpu/kernel.py`. Outside `multiply_matrices`, a thread block serves one example.
"""

import math
from typing import Any

from numba import cuda, types
from numpy import (
    float32,
    uint32,  # an unsigned index skips the check for a negative one
)

from fastcbow._support.jit import enable_disk_cache, inline_jit
from fastcbow.corpus import SENTENCE_END
from fastcbow.engines import gradients
from fastcbow.engines.cuda.spans import get_window

THREADS = 64
_SIDE, _REGISTER_TILE = (
    8,
    4,
)  # a block's threads form a square, and each keeps a square of the product in registers
TILE_SIZE = _SIDE * _REGISTER_TILE
DEPTH = 8 * TILE_SIZE  # terms that one block sums; long sums are split to keep the device busy
_STAGE = (TILE_SIZE, TILE_SIZE + 1)  # the odd width spreads a column over the memory banks


@enable_disk_cache
@cuda.jit(fastmath=True)
def gather_contexts(
    words: Any, center: int, windows: Any, ends: Any, key: int, window_options: Any, model: Any, batch: Any
) -> None:
    """Combine each example's context, and clear its scores and gradient."""
    (sides, max_radius, mean, _, _) = window_options
    (inputs, _, _, _, _, dim) = model
    context, gradient, scores = batch
    b = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    first = last = center
    if center < ends[b] and words[b, center] != SENTENCE_END:
        first, last = get_window(words[b], center, sides, max_radius, key, b * words.shape[1] + center)
    if thread == 0:
        windows[b, 0] = first
        windows[b, 1] = last
    weight = float32(1) / float32(max(last - first, 1)) if mean else float32(1)
    for c in range(thread, inputs.shape[1], THREADS):
        total = float32(0)
        for position in range(first, last + 1):
            if position != center:
                total += inputs[words[b, position], c]
        context[b, c] = float32(1) if c == dim else total * weight
        gradient[b, c] = float32(0)
    for w in range(thread, scores.shape[1], THREADS):
        scores[b, w] = float32(0)


@enable_disk_cache
@cuda.jit(fastmath=True)
def compute_loss_and_gradient(words: Any, center: int, windows: Any, scores: Any, statistics: Any) -> None:
    """Turn each example's scores into gradient, and sum its loss."""
    b = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    size = scores.shape[1]
    maxima = cuda.shared.array(THREADS, types.float32)
    totals = cuda.shared.array(THREADS, types.float32)
    is_valid = windows[b, 0] < windows[b, 1]
    target = words[b, center] if is_valid else 0
    maximum = target_score = scores[b, target]
    for w in range(thread, size, THREADS):
        maximum = max(maximum, scores[b, w])
    maxima[thread] = maximum
    cuda.syncthreads()
    for t in range(THREADS):
        maximum = max(maximum, maxima[t])
    total = float32(0)
    for w in range(thread, size, THREADS):
        scores[b, w] = gradients.compute_softmax_term(scores[b, w], maximum)
        total += scores[b, w]
    totals[thread] = total
    cuda.syncthreads()
    total = float32(0)
    for t in range(THREADS):
        total += totals[t]
    lr_scale = (
        float32(is_valid)
        * gradients.get_context_lr_scale(windows[b, 1] - windows[b, 0])
        / gradients.get_gradient_clip_divisor(maximum - target_score)
    )
    for w in range(thread, size, THREADS):
        scores[b, w] = lr_scale * (float32(w == target) - scores[b, w] / total)
    if is_valid and thread == 0:
        statistics[b, 0] += math.log(total) + maximum - target_score
        statistics[b, 1] += float32(1)


@enable_disk_cache
@cuda.jit(fastmath=True)
def decay_targets(words: Any, center: int, windows: Any, learning_rate: float, model: Any) -> None:
    """Decay each example's target, but not its bias."""
    _, output, _, lr_caps, weight_decay, dim = model
    b = cuda.blockIdx.x
    size = windows[b, 1] - windows[b, 0]
    if size > 0:
        word = words[b, center]
        decay = learning_rate * gradients.get_context_lr_scale(size) * weight_decay * lr_caps[1, word]
        for c in range(cuda.threadIdx.x, dim, THREADS):
            cuda.atomic.add(output, (word, c), -decay * output[word, c])


@enable_disk_cache
@cuda.jit(fastmath=True)
def update_inputs(
    words: Any, center: int, windows: Any, learning_rate: float, model: Any, gradient: Any
) -> None:
    """Add each example's context gradient to its context words, and decay them."""
    inputs, _, scales, lr_caps, weight_decay, dim = model
    b = cuda.blockIdx.x
    decay = gradients.get_context_lr_scale(windows[b, 1] - windows[b, 0]) * weight_decay
    for position in range(windows[b, 0], windows[b, 1] + 1):
        if position != center:
            word = words[b, position]
            step = learning_rate * scales[word] * lr_caps[0, word]
            for c in range(cuda.threadIdx.x, dim, THREADS):
                cuda.atomic.add(inputs, (word, c), step * (gradient[b, c] - decay * inputs[word, c]))


@enable_disk_cache
@cuda.jit(fastmath=True)
def multiply_matrices(
    a: Any, flip_a: bool, b: Any, flip_b: bool, shape: Any, learning_rate: float, row_rates: Any, c: Any
) -> None:
    """c[i, j] += rate * row_rates[i] * sum of a[i, k] * b[j, k], within shape = (rows, columns, terms).

    A flipped factor is stored transposed. `row_rates` may be empty.
    """
    left = cuda.shared.array(_STAGE, types.float32)
    right = cuda.shared.array(_STAGE, types.float32)
    partial_sums = cuda.local.array((_REGISTER_TILE, _REGISTER_TILE), types.float32)
    first_row = cuda.blockIdx.x * TILE_SIZE
    side = cuda.blockIdx.y * TILE_SIZE
    y = cuda.threadIdx.x // _SIDE
    x = cuda.threadIdx.x % _SIDE
    for i in range(_REGISTER_TILE):
        for j in range(_REGISTER_TILE):
            partial_sums[i, j] = 0
    for k in range(cuda.blockIdx.z * DEPTH, min((cuda.blockIdx.z + 1) * DEPTH, shape[2]), TILE_SIZE):
        _load_tile(a, flip_a, first_row, shape[0], k, shape[2], left)
        _load_tile(b, flip_b, side, shape[1], k, shape[2], right)
        cuda.syncthreads()
        for term in range(min(TILE_SIZE, shape[2] - k)):
            for i in range(_REGISTER_TILE):
                for j in range(_REGISTER_TILE):
                    partial_sums[i, j] += (
                        left[uint32(term), uint32(y + i * _SIDE)] * right[uint32(term), uint32(x + j * _SIDE)]
                    )
        cuda.syncthreads()
    for i in range(_REGISTER_TILE):
        for j in range(_REGISTER_TILE):
            row = first_row + y + i * _SIDE
            column = side + x + j * _SIDE
            if row < shape[0] and column < shape[1]:
                scale = row_rates[uint32(row)] if len(row_rates) else float32(1)
                cuda.atomic.add(c, (uint32(row), uint32(column)), partial_sums[i, j] * learning_rate * scale)


@inline_jit
def _load_tile(factor: Any, flipped: bool, first: int, rows: int, k: int, terms: int, stage: Any) -> None:
    """stage[term, i] = the factor's [first + i, k + term]. Neighboring threads read neighboring numbers."""
    for n in range(TILE_SIZE * TILE_SIZE // THREADS):
        offset = n * THREADS + cuda.threadIdx.x
        slow = uint32(offset) // uint32(TILE_SIZE)
        fast = uint32(offset) % uint32(TILE_SIZE)
        i, term = (fast, slow) if flipped else (slow, fast)
        value = float32(0)
        row = uint32(first) + i
        column = uint32(k) + term
        if row < uint32(rows) and column < uint32(terms):
            value = factor[column, row] if flipped else factor[row, column]
        stage[term, i] = value
