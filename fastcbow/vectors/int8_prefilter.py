"""An int8 copy of the matrix that provably excludes most rows from a query, at 1/4 of the memory traffic.

A unit row u is quantized to integers c with a scale s, so that u = s c + e; the unit query q likewise
to t p + f. Then u.q - (s c).(t p) = e.q + (s c).f, whose magnitude by Cauchy-Schwarz is at most
B = |e| + (1 + |e|) |f|. The k rows with the highest estimates all have cosines of at least
(the k-th estimate - B), so a row estimated more than 2 B below the k-th cannot be in the top k.
"""

import numpy as np

from fastcbow._support.jit import jit_kernel

_ROW_ALIGNMENT = 64  # rows are zero-padded to a multiple of the SIMD width
_ROUNDING_MARGIN = 1e-5  # far above the float32 rounding error of an estimate or of |e|


class Int8Prefilter:
    def __init__(self, matrix: np.ndarray, inverse_norms: np.ndarray, block_rows: int) -> None:
        row_count, dim = matrix.shape
        self.codes = np.zeros((row_count, dim + -dim % _ROW_ALIGNMENT), np.int8)
        self.scales = np.empty(row_count, np.float32)
        self.max_error = 0.0
        for start in range(0, row_count, block_rows):
            rows = slice(start, start + block_rows)
            self.scales[rows], error = _quantize_rows(
                matrix[rows] * inverse_norms[rows, None], 127, self.codes[rows]
            )
            self.max_error = max(self.max_error, error)
        # Compile before any query uses the kernel: a process forked meanwhile inherits Numba's lock.
        _compute_dot_products(
            self.codes[:0], self.scales, np.zeros(self.codes.shape[1], np.int16), self.scales[:0]
        )

    def estimate_cosines(self, query: np.ndarray) -> tuple[np.ndarray, np.float32]:
        """Return each row's estimated cosine with the unit `query`, and the margin 2 B, both divided by t."""
        width = self.codes.shape[1]
        code = np.zeros((1, width), np.int16)
        max_code = min(32767, 2**31 // (128 * width))  # so that the sums fit in int32
        (query_scale,), error = _quantize_rows(query[None], max_code, code)
        estimates = np.empty(len(self.codes), np.float32)
        _compute_dot_products(self.codes, self.scales, code[0], estimates)
        error_bound = self.max_error + (1 + self.max_error) * error + _ROUNDING_MARGIN
        return estimates, np.float32(2 * error_bound / query_scale)


def _quantize_rows(rows: np.ndarray, max_code: int, codes: np.ndarray) -> tuple[np.ndarray, float]:
    """Fill `codes` with integers up to `max_code`. Return each row's scale and the largest error norm."""
    scales = np.abs(rows).max(axis=1, keepdims=True) / max_code
    rounded = np.rint(rows / np.where(scales > 0, scales, 1))
    codes[:, : rows.shape[1]] = rounded
    errors = rows - rounded * scales
    return scales[:, 0], float(np.sqrt(np.vecdot(errors, errors).max()))


@jit_kernel
def _compute_dot_products(
    codes: np.ndarray, scales: np.ndarray, query: np.ndarray, estimates: np.ndarray
) -> None:
    """Process one row from each half per iteration: memory serves two streams faster than one."""
    half = len(codes) // 2
    for row in range(len(codes) - half):
        first = second = np.int32(0)
        for column in range(len(query)):
            # Numba would widen the sums to 64 bits, and LLVM then not use the 16-bit multiply-add.
            factor = np.int32(query[column])
            first = np.int32(first + np.int32(codes[row, column]) * factor)
            second = np.int32(second + np.int32(codes[np.uint64(row + half), column]) * factor)
        estimates[row] = np.float32(first) * scales[row]
        estimates[row + half] = np.float32(second) * scales[row + half]
