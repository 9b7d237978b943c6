"""Lossy storage of float32 matrices: as float16, or as int8 with a float32 scale for each row.

A matrix is a float32 array with two or more axes; a row is an index of the first axis. The int8 scheme is
symmetric: scale = max(|row|) / 127, values = round(row / scale), and the row is restored as values * scale.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from fastcbow._support.arrays import split_row_blocks

DTYPE_NAMES = ("float32", "float16", "int8")
SCALES_SUFFIX = "_scales"  # the scales of the array "x" are the array "x_scales"

_MAX_INT8 = 127
_MAX_SCALE = np.finfo(np.float32).max / 128  # any int8 value times this is finite


def validate_dtype(dtype: Any) -> str:
    """Return the name of a storage type, which may be given as a NumPy type."""
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in DTYPE_NAMES:
            return name
    raise ValueError(f"dtype must be one of {', '.join(DTYPE_NAMES)}; not {dtype!r:.80}")


def quantize_arrays(arrays: dict[str, np.ndarray], dtype: Any) -> dict[str, np.ndarray]:
    """Return `arrays` with each matrix stored as `dtype`, and followed by its scales if that is int8."""
    dtype = validate_dtype(dtype)
    stored = {}
    for name, array in arrays.items():
        if dtype == "float32" or array.dtype != np.float32 or array.ndim < 2 or not array.size:
            stored[name] = array
            continue
        maxima = _compute_row_maxima(array)
        if not np.isfinite(maxima).all():
            raise ValueError(f"array {name!r} contains NaN or infinity, so it cannot be stored as {dtype}")
        if dtype == "float16":
            _check_float16_range(name, float(maxima.max()))
            stored[name] = array.astype(np.float16)
        else:
            scales = np.minimum(maxima / _MAX_INT8, _MAX_SCALE)
            stored[name] = _round_to_int8(array, scales)
            stored[name + SCALES_SUFFIX] = scales
    return stored


def dequantize_matrix(name: str, values: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    """Return the float32 matrix of float16 `values`, or of int8 `values` and their `scales`."""
    matrix = values.astype(np.float32, order="C")
    if scales is not None:
        has_valid_type = scales.shape == values.shape[:1] and scales.dtype.str[1:] == "f4"
        if not has_valid_type or not ((scales >= 0) & (scales <= _MAX_SCALE)).all():
            raise ValueError(f"the file is corrupt: {name!r} needs a non-negative float32 scale for each row")
        np.multiply(matrix.T, scales, out=matrix.T)
    return matrix


def _compute_row_maxima(matrix: np.ndarray) -> np.ndarray:
    axes = tuple(range(1, matrix.ndim))
    return np.concatenate([np.abs(matrix[rows]).max(axes) for rows in split_row_blocks(matrix)])


def _check_float16_range(name: str, maximum: float) -> None:
    limits = np.finfo(np.float16)
    if maximum and not float(limits.smallest_normal) <= maximum <= float(limits.max):
        raise ValueError(
            f"the largest magnitude in array {name!r} is {maximum:.3g}, outside the range of float16: "
            'use dtype="int8", which scales each row'
        )


def _round_to_int8(matrix: np.ndarray, scales: np.ndarray) -> np.ndarray:
    values = np.empty(matrix.shape, np.int8)
    divisors = np.where(scales > 0, scales, 1)
    for rows in split_row_blocks(matrix):
        values[rows] = np.rint(matrix[rows].T / divisors[rows]).clip(-_MAX_INT8, _MAX_INT8).T
    return values
