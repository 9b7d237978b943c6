"""Bit-exact conversion kernels between float32 and decimal text.

digits x 10^power, computed in float64, has a relative error below 1e-15. Wherever that entire interval rounds
to one float32, every correct parser returns the same float32. The parser leaves the other values to Python,
and the formatter never writes one.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fastcbow._support.jit import inline_jit, jit_kernel
from fastcbow.formats.rows import MAX_FLOAT_LENGTH

_MAX_EXPONENT = 70
_POWERS = np.array([float(f"1e{power}") for power in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])
_SPACE, _NEWLINE, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _E = b" \n-+.09e"


def parse_lines(lines: list[str], numbers: np.ndarray) -> list[int]:
    """Fill `numbers` from the lines that are a word and plain decimals. Return the other lines' indices."""
    encoded = [line.encode("utf-8", "replace") for line in lines]
    starts = np.cumsum([0] + [len(line) + 1 for line in encoded])
    is_parsed = np.zeros(len(lines), np.bool_)
    _parse_rows(np.frombuffer(b"\n".join([*encoded, b""]), np.uint8), starts, numbers, is_parsed)
    return np.flatnonzero(~is_parsed).tolist()


def format_floats(matrix: np.ndarray, separator: str) -> Iterator[memoryview]:
    """Return each row as a line of decimals that round-trip bit for bit."""
    if not np.isfinite(matrix).all():  # a memory-mapped file is first validated here
        raise ValueError("the vectors contain NaN or infinity: their source file is corrupt")
    text = np.empty(matrix.size * MAX_FLOAT_LENGTH, np.uint8)
    ends = np.zeros(len(matrix) + 1, np.int64)
    _format_rows(
        np.array(matrix), ord(separator), text, ends
    )  # a copy is aligned and writable: one signature
    return (text.data[start:end] for start, end in pairwise(ends.tolist()))


@inline_jit
def _round_to_float32(digits: int, power: int) -> np.float32:
    """Return the float32 nearest to digits x 10^power, or -1 if the rounding is ambiguous."""
    value = digits * _POWERS[power + _MAX_EXPONENT]
    low = np.float32(value * (1 - 1e-15))
    high = np.float32(value * (1 + 1e-15))
    return low if low == high else np.float32(-1)


@inline_jit
def _parse_digits(text: np.ndarray, offset: int, value: int) -> tuple[int, int, int]:
    """Append a run of digits to `value`. Return the end offset, the value and the count of dropped digits."""
    dropped = 0
    while _ZERO <= text[np.uint64(offset)] <= _NINE:  # an unsigned index skips the test for a negative one
        if value < 10**17:
            value = 10 * value + int(np.int64(text[np.uint64(offset)])) - _ZERO
        else:
            dropped += 1
        offset += 1
    return offset, value, dropped


@inline_jit
def _parse_float(text: np.ndarray, offset: int) -> tuple[int, np.float32]:
    """Return the end offset and the value of the float at `offset`. The end is -1 unless it is plain."""
    minus = int(text[offset] == _MINUS)
    end, digits, power = _parse_digits(text, offset + minus, 0)
    if end == offset + minus:
        return -1, np.float32(0)
    if text[end] == _POINT:
        offset = end + 1
        end, digits, dropped = _parse_digits(text, offset, digits)
        power -= end - offset - dropped
    if text[end] | 32 == _E:
        is_negative_exponent = text[end + 1] == _MINUS
        offset = end + 1 + int(is_negative_exponent or text[end + 1] == _PLUS)
        end, exponent, _ = _parse_digits(text, offset, 0)
        if end == offset:
            return -1, np.float32(0)
        power += -exponent if is_negative_exponent else exponent
    value = _round_to_float32(digits, power) if abs(power) <= _MAX_EXPONENT else np.float32(-1)
    return (end if value >= 0 else -1), value * np.float32(1 - 2 * minus)


@jit_kernel
def _parse_rows(text: np.ndarray, starts: np.ndarray, numbers: np.ndarray, is_parsed: np.ndarray) -> None:
    """Every line ends in a line break, which stops each scan."""
    for row in range(len(numbers)):
        offset = starts[row]
        column = 0
        while text[offset] != _SPACE and text[offset] != _NEWLINE:
            offset += 1
        while offset >= 0 and column < numbers.shape[1] and text[offset] == _SPACE:
            offset, numbers[row, column] = _parse_float(text, offset + 1)
            column += 1
        is_parsed[row] = (
            offset >= 0
            and column == numbers.shape[1]
            and text[offset + int(text[offset] == _SPACE)] == _NEWLINE
        )


@inline_jit
def _find_shortest_decimal(value: np.float32) -> tuple[int, int, int]:
    """Return the digits, their count and the exponent of a positive `value`. Nine digits round-trip."""
    leading_exponent = (math.frexp(value)[1] - 1) * 78913 >> 18  # 78913 / 2^18 is log10(2)
    leading_exponent += int(value >= _POWERS[leading_exponent + 1 + _MAX_EXPONENT])
    for count in range(6, 10):
        power = leading_exponent + 1 - count
        digits = int(value * _POWERS[_MAX_EXPONENT - power] + 0.5)
        if _round_to_float32(digits, power) == value:
            break
    count += int(digits >= _POWERS[count + _MAX_EXPONENT])  # rounded up to a power of ten
    while digits % 10 == 0:
        digits = digits // 10
        count = count - 1
        power = power + 1
    return digits, count, power


@inline_jit
def _write_digits(text: np.ndarray, offset: int, digits: int, integer_digits: int, decimals: int) -> int:
    """Write `integer_digits` digits, then a point and `decimals` digits if any. Return the end offset."""
    end = offset + integer_digits + decimals + int(decimals > 0)
    rest = np.uint64(digits)
    ten = np.uint64(10)
    for position in range(end - 1, offset - 1, -1):
        if position == offset + integer_digits:
            text[np.uint64(position)] = _POINT
        else:
            text[np.uint64(position)] = _ZERO + np.int64(rest % ten)
            rest //= ten
    return end


@jit_kernel
def _format_rows(matrix: np.ndarray, separator: int, text: np.ndarray, ends: np.ndarray) -> None:
    offset = 0
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            value = matrix[row, column]
            text[offset] = _MINUS
            offset += int(math.copysign(1.0, value) < 0)
            digits, count, power = _find_shortest_decimal(abs(value)) if value else (0, 1, 0)
            leading_exponent = power + count - 1
            if -4 <= leading_exponent < 7:
                while power > -1:  # 12 is written 12.0
                    digits = 10 * digits
                    power = power - 1
                offset = _write_digits(text, offset, digits, max(leading_exponent + 1, 1), -power)
            else:
                offset = _write_digits(text, offset, digits, 1, count - 1)
                text[offset] = _E
                text[offset + 1] = _MINUS if leading_exponent < 0 else _PLUS
                offset = _write_digits(text, offset + 2, abs(leading_exponent), 2, 0)
            text[offset] = separator
            offset += 1
        text[offset - 1] = _NEWLINE
        ends[row + 1] = offset
