"""Weights in 16-bit fixed point, which halves memory traffic and arithmetic.

For training, a row is quantized in place into the first half of its float32 memory. It is dequantized when
its values are needed. All arithmetic saturates, so a weight that overflows stays near the range's limit.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastcbow._support import resources
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, round_up, split_row_blocks
from fastcbow._support.jit import jit_kernel
from fastcbow._support.lanes import FIXED_POINT_DTYPE, FIXED_POINT_ONE, HAS_FIXED_POINT, LANES
from fastcbow._support.simd import prefetch_read
from fastcbow.engines.network_plan import NetworkPlan

_SAFE_SATURATION = 3 / 4  # fraction of the fixed-point range
_MAX_SATURATION = 7 / 8
_BLOCKS_PER_THREAD = 16
_HOT_ROW_SLICES = slice(96), slice(-32, None)  # frequent words come first, and a tree's root last


class FixedPointOverflowError(Exception):
    """An int16 weight exceeded 7/8 of the fixed-point range and may have saturated.

    The caller must restore the weights and retrain; the engine then uses float32 through the epoch that
    overflowed.
    """


class Precision:
    """Keeps the matrices quantized while that is safe.

    The choice depends only on the weights, so a resumed run is bitwise reproducible.
    """

    def __init__(self, plan: NetworkPlan, matrices: list[np.ndarray]) -> None:
        self._quantization_scale = np.float32(
            plan.fixed_point_range / FIXED_POINT_ONE if HAS_FIXED_POINT else 0
        )
        self.is_quantized = False
        self._blocks = [matrix[rows] for matrix in matrices for rows in split_row_blocks(matrix)]
        self._hot_blocks = [matrix[rows] for matrix in matrices for rows in _HOT_ROW_SLICES]
        self._thread_count = min(plan.config.threads, 1 + len(self._blocks) // _BLOCKS_PER_THREAD)
        self._saturation = 0.0
        self._epoch = self._overflow_epoch = -1.0  # may be fractional

    def get_kernel_view(self, buffer: np.ndarray) -> tuple[np.ndarray, np.float32]:
        """Return `buffer` in the kernels' current number format, and the value of one stored unit."""
        if self.is_quantized:
            return buffer.view(FIXED_POINT_DTYPE)[
                :, : round_up(buffer.shape[1] // 2, LANES)
            ], self._quantization_scale
        return buffer, np.float32(1)

    def select_format(self, epoch: float) -> None:
        """Before training from `epoch`, quantize if saturation is below _SAFE_SATURATION, else dequantize."""
        self._epoch = epoch
        is_allowed = self._quantization_scale and epoch > self._overflow_epoch
        if is_allowed and not self.is_quantized:
            magnitudes = self._map_blocks(
                lambda block: max(block.max(), -block.min() - self._quantization_scale)
            )
            self._saturation = np.max(magnitudes) / self._quantization_scale / FIXED_POINT_ONE
        if not (is_allowed and self._saturation < _SAFE_SATURATION):
            self.dequantize()
        elif not self.is_quantized:
            self._map_blocks(
                lambda block: _quantize_rows(
                    block, _view_int16(block), 1 / self._quantization_scale, _allocate_scratch_row(block)
                )
            )
            self.is_quantized = True

    def check_hot_rows(self) -> None:
        """Check for overflow during an epoch: a hot row could saturate and recover before its end."""
        if self.is_quantized:
            self._check_overflow(map(_measure_saturation, self._hot_blocks))

    def check_all_rows(self) -> None:
        """Check for overflow after training."""
        if self.is_quantized:
            self._check_overflow(self._map_blocks(_measure_saturation))

    def _check_overflow(self, saturations: Iterable[float]) -> None:
        self._saturation = max(saturations)
        if self._saturation > _MAX_SATURATION:
            self._overflow_epoch = self._epoch
            raise FixedPointOverflowError

    def dequantize(self) -> None:
        if self.is_quantized:
            self._map_blocks(
                lambda block: _dequantize_rows(
                    block, _view_int16(block), self._quantization_scale, _allocate_scratch_row(block)
                )
            )
            self.is_quantized = False

    def _map_blocks(self, function: Callable[[np.ndarray], Any]) -> list[Any]:
        return list(resources.map_in_threads(function, self._blocks, self._thread_count))


def _view_int16(matrix: np.ndarray) -> np.ndarray:
    return matrix.view(np.int16)


def _measure_saturation(matrix: np.ndarray) -> float:
    return _find_max_magnitude(_view_int16(matrix), matrix.shape[1]) / FIXED_POINT_ONE


def _allocate_scratch_row(matrix: np.ndarray) -> np.ndarray:
    return np.zeros(2 * round_up(matrix.shape[1] // 2), np.int16)


@jit_kernel
def _quantize_rows(
    floats: np.ndarray, quantized: np.ndarray, factor: np.float32, scratch: np.ndarray
) -> None:
    for row in range(len(floats)):
        for c in range(floats.shape[1]):
            scratch[c] = np.int16(np.int32(np.rint(floats[row, c] * factor)))
        for c in range(len(scratch)):
            quantized[row, c] = scratch[c]


@jit_kernel
def _dequantize_rows(
    floats: np.ndarray, quantized: np.ndarray, quantization_scale: np.float32, scratch: np.ndarray
) -> None:
    for row in range(len(floats)):
        for c in range(len(scratch)):
            scratch[c] = quantized[row, c]
        for c in range(floats.shape[1]):
            floats[row, c] = np.float32(scratch[c]) * quantization_scale


@jit_kernel
def _find_max_magnitude(quantized: np.ndarray, columns: int) -> int:
    magnitude = np.int16(0)
    for row in range(len(quantized)):
        for c in range(0, columns, 2 * FLOATS_PER_CACHE_LINE):
            prefetch_read(quantized, (row + 6) * quantized.shape[1] + c)
        for c in range(columns):
            magnitude = max(magnitude, np.int16(quantized[row, c] ^ quantized[row, c] >> 15))
    return int(magnitude)
