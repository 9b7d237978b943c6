"""A column of times becomes numbers in the same order."""

from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcbow._support.arrays import stable_argsort
from fastcbow.tables.ids import MISSING_NUMBERS

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DATE_FIELDS = ["dmY", "mdY", "Ymd", "dmy", "mdy", "ymd", "dbY", "dby", "dBY", "Ybd", "bdY", "BdY"]
_DATE_PATTERNS = [separator.join(f"%{f}" for f in fields) for fields in _DATE_FIELDS for separator in "/-. "]
_DATE_PATTERNS += ["%b %d, %Y", "%B %d, %Y"]
_CLOCK_PATTERNS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


class Times(NamedTuple):
    ticks: np.ndarray
    unit: str | None  # None for plain numbers
    order: np.ndarray  # sorts the times stably, even where they are more precise than `ticks`


def parse_times(column: Any, time_format: str | None) -> Times:
    unit = time_format if time_format in TICKS_PER_SECOND else None
    if time_format and not unit and pa.types.is_integer(column.type):  # such as 20241231
        column = column.cast(pa.large_string())
    if is_text := pa.types.is_large_string(column.type):
        column = pc.utf8_trim_whitespace(column.combine_chunks())
    is_missing = pc.is_in(column, MISSING_NUMBERS) if is_text else False
    if count := pc.sum(pc.or_(pc.is_null(column, nan_is_null=True), is_missing)).as_py():
        raise ValueError(f"there is no time in {count:,} rows: fill those in or leave them out")
    order = None
    if is_text and time_format and not unit:
        column = _parse_pattern(column, time_format)
    elif is_text:
        column, order = _parse_text(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        unit = column.type.unit
        column = column.cast(pa.int64())
    elif pa.types.is_decimal(column.type) or column.type == pa.uint64():
        order = np.asarray(pc.sort_indices(column)).view(np.int64)
    elif not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
        raise TypeError(f"time= must be a column of numbers or dates, not of type {column.type}")
    is_int64 = pa.types.is_integer(column.type) and column.type != pa.uint64()
    ticks = np.asarray(column.cast(pa.int64() if is_int64 else pa.float64(), safe=False))
    return Times(ticks, unit, stable_argsort(ticks) if order is None else order)


def _parse_text(cells: Any) -> tuple[Any, np.ndarray | None]:
    """Parse numbers, ISO 8601, or dates that only one order of day, month and year fits."""
    cells = pc.replace_substring(cells, " UTC", "Z")
    dtypes = [pa.int64(), pa.uint64()]
    if pc.max(pc.binary_length(cells)).as_py() > 18:  # more digits than float64 has
        dtypes.append(pa.decimal128(38, 15))
    dtypes += [pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
    if pc.min(cells).as_py() >= "1678" and pc.max(cells).as_py() < "2262":  # PyArrow 16 ignores overflow
        dtypes += [pa.timestamp("ns"), pa.timestamp("ns", "UTC")]
    for dtype in dtypes:
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(dtype)  # a cast that fails on every row is slow
            return cells.cast(dtype), None
    with suppress(ValueError):
        _parse_iso(cells[0].as_py())
        times = list(map(_parse_iso, cells.to_pylist()))
        if len({time.tzinfo is None for time in times}) == 1:
            digits = pc.extract_regex(cells, r"[.,]\d{6}(?P<digits>\d+)").flatten()[0].fill_null("")
            table = pa.table({"time": times, "digits": pc.utf8_rtrim(digits, "0")})
            order = pc.sort_indices(table, [("time", "ascending"), ("digits", "ascending")])
            return table["time"], np.asarray(order).view(np.int64)
    parsed = {}
    for pattern in map("".join, product(_DATE_PATTERNS, _CLOCK_PATTERNS)):
        with suppress(ValueError):
            datetime.strptime(cells[0].as_py(), pattern)
            parsed[pattern] = _parse_pattern(cells, pattern)
    if parsed and all(times.equals(next(iter(parsed.values()))) for times in parsed.values()):
        return next(iter(parsed.values())), None
    choices = " or ".join(f'time_format="{pattern}"' for pattern in parsed or ["%d/%m/%Y %H:%M"])
    problem = "are ambiguous. Give" if parsed else "are not all in one known format. Give one, such as"
    raise ValueError(f"the times, such as {cells[0].as_py()!r:.80}, {problem} {choices}")


def _parse_iso(cell: str) -> datetime:
    """Parse the forms of ISO 8601 that PyArrow does not, a time of day included, to the microsecond."""
    cell = cell.replace(" +", "+").replace(" -", "-")
    return datetime.fromisoformat(f"1970-01-01T{cell}" if cell[2:6:3] == "::" else cell)


def _parse_pattern(cells: Any, pattern: str) -> Any:
    """PyArrow's strptime lacks %f and rolls 31 February over, so Python's parses the doubtful cells."""
    times = pc.strptime(cells, pattern, "us", error_is_null=True)
    is_doubtful = pc.or_(pc.less_equal(pc.day(times), 3), pc.less(pc.year(times), 1000)).fill_null(True)
    doubtful = cells.filter(is_doubtful).dictionary_encode()
    try:
        parsed = [datetime.strptime(cell, pattern) for cell in doubtful.dictionary.to_pylist()]
    except ValueError as error:
        raise ValueError(f"time_format={pattern!r} does not fit: {error!s:.200}") from None
    return pc.replace_with_mask(times, is_doubtful, pa.array(parsed, times.type).take(doubtful.indices))
